//! Copies each finished sequence to the offload tiers soon after, so that eviction never waits for a write
//! and a killed worker loses little.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tracing::{info, warn};

use super::export::Prefix;
use super::{Tiers, on};
use crate::cache::Trail;

/// Sequences that end while this many await the offload tiers are not written.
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
            let mut failing = vec![false; tiers.offload_tiers.len()];
            while let Some(order) = queue.recv().await {
                match order {
                    Order::Confirm(done) => drop(done.send(())),
                    Order::Write(trail) => write_everywhere(&tiers, &trail, &mut failing).await,
                }
            }
        });
        Self(orders)
    }

    pub fn offer(&self, trail: Trail) {
        let _full = self.0.try_send(Order::Write(trail));
    }

    /// Writes `trails` too, and returns when all that was offered is written.
    pub async fn flush(&self, trails: impl Iterator<Item = Trail>) {
        let (done, confirmed) = oneshot::channel();
        for order in trails.map(Order::Write).chain([Order::Confirm(done)]) {
            let _ = self.0.send(order).await;
        }
        let _ = confirmed.await;
    }
}

async fn write_everywhere(tiers: &Tiers, trail: &Trail, failing: &mut [bool]) {
    for (index, failing) in failing.iter_mut().enumerate() {
        let (level, outcome) =
            (tiers.offload_tiers[index].level().name(), write_trail(tiers, index, trail).await);
        match (&outcome, *failing) {
            (Err(error), false) => warn!(%error, "cannot write to the {level} cache; serving goes on"),
            (Ok(()), true) => info!("writing to the {level} cache again"),
            _ => {}
        }
        *failing = outcome.is_err();
    }
}

async fn write_trail(tiers: &Tiers, index: usize, trail: &Trail) -> std::io::Result<()> {
    let tier = &tiers.offload_tiers[index];
    for &anchor in &trail.anchors {
        let prefix =
            Prefix { namespace: trail.namespace.clone(), tokens: Arc::from(&trail.tokens[..anchor]) };
        let (cache_chunks, named) = (tiers.footprint.cache_chunks(0, anchor), prefix.clone());
        let missing = on(tier, move |tier| {
            let mut cache_chunks = tier.files(&named.namespace, &named.tokens, &cache_chunks);
            cache_chunks.iter_mut().for_each(|files| tier.keep_missing(files));
            cache_chunks
        });
        for files in missing.await.into_iter().flatten().filter(|files| !files.is_empty()) {
            // What a nearer tier has just been given need not be taken from the replica again.
            let mut bytes = None;
            if let Some(nearer) = tiers.offload_tiers[..index].last() {
                let files = files.clone();
                bytes = on(nearer, move |nearer| nearer.read(&files).ok()).await.flatten();
            }
            if bytes.is_none() {
                let items = files.iter().map(|file| file.item).collect();
                bytes = tiers.clone().read_memory(prefix.clone(), items).await.ok();
            }
            // It has been evicted already.
            let Some(bytes) = bytes else { break };
            on(tier, move |tier| tier.write(&files, &bytes)).await.transpose()?;
        }
    }
    Ok(())
}
