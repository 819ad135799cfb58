//! Copies each finished sequence to disk soon after, so that eviction never waits for a write and a
//! killed worker loses little.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};

use super::Tiers;
use super::export::Prefix;
use crate::cache::Trail;

/// Sequences that end while this many await the disk are not written.
const BACKLOG: usize = 256;

enum Order {
    Write(Trail),
    Confirm(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct WriteBehind(mpsc::Sender<Order>);

impl WriteBehind {
    pub fn start(tiers: Tiers) -> Self {
        let (orders, mut queue) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            let mut failing = false;
            while let Some(order) = queue.recv().await {
                match order {
                    Order::Confirm(done) => drop(done.send(())),
                    Order::Write(trail) => {
                        let outcome = write_trail(&tiers, trail).await;
                        match (&outcome, failing) {
                            (Err(error), false) => {
                                warn!(%error, "cannot write to the disk cache; serving goes on")
                            }
                            (Ok(()), true) => info!("writing to the disk cache again"),
                            _ => {}
                        }
                        failing = outcome.is_err();
                    }
                }
            }
        });
        Self(orders)
    }

    pub fn offer(&self, trail: Trail) {
        let _full = self.0.try_send(Order::Write(trail));
    }

    /// Writes `trails` too, and returns when all that was offered is on disk.
    pub async fn flush(&self, trails: impl Iterator<Item = Trail>) {
        let (done, confirmed) = oneshot::channel();
        for order in trails.map(Order::Write).chain([Order::Confirm(done)]) {
            let _ = self.0.send(order).await;
        }
        let _ = confirmed.await;
    }
}

async fn write_trail(tiers: &Tiers, trail: Trail) -> std::io::Result<()> {
    for &anchor in &trail.anchors {
        let prefix =
            Prefix { namespace: trail.namespace.clone(), tokens: Arc::from(&trail.tokens[..anchor]) };
        let (parcels, named) = (tiers.footprint.parcels(0, anchor), prefix.clone());
        let missing = tiers.on_disk(move |disk| {
            let mut parcels = disk.files(&named.namespace, &named.tokens, &parcels);
            parcels.iter_mut().for_each(|files| disk.keep_missing(files));
            parcels
        });
        for files in missing.await.into_iter().flatten().filter(|files| !files.is_empty()) {
            let items = files.iter().map(|file| file.item).collect();
            // It has been evicted already.
            let Ok(bytes) = tiers.clone().read_memory(prefix.clone(), items).await else { break };
            tiers.on_disk(move |disk| disk.write(&files, &bytes)).await.transpose()?;
        }
    }
    Ok(())
}
