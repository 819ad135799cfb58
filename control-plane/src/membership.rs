//! A router's view of which workers exist.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::sleep;
use tracing::warn;

use crate::record::WORKERS;
use crate::{Change, Changes, Error, Store, WorkerRecord};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Membership {
    store: Arc<dyn Store>,
    changes: Option<Changes>,
    workers: BTreeMap<String, WorkerRecord>,
}

impl Membership {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, changes: None, workers: BTreeMap::new() }
    }

    /// Every registered worker: at once on the first call, and then after each change.
    ///
    /// While the store is out of reach this waits, so the caller's last view stands. After any break
    /// it lists afresh, which also finds the deletions that it missed.
    pub async fn next(&mut self) -> Vec<WorkerRecord> {
        let mut warned = false;
        while let Err(error) = self.advance().await {
            if !std::mem::replace(&mut warned, true) {
                warn!(%error, "cannot watch the workers; going on with those last seen");
            }
            self.changes = None;
            sleep(RETRY_INTERVAL).await;
        }
        self.workers.values().cloned().collect()
    }

    async fn advance(&mut self) -> Result<(), Error> {
        if let Some(changes) = &mut self.changes {
            let change = changes.next().await.ok_or(Error::WatchBroken)??;
            self.apply(change);
        } else {
            let (listing, changes) = self.store.watch(WORKERS).await?;
            self.changes = Some(changes);
            self.workers.clear();
            for (key, value) in listing {
                self.apply(Change { key, value: Some(value) });
            }
        }
        Ok(())
    }

    fn apply(&mut self, Change { key, value }: Change) {
        self.workers.remove(&key);
        match value.map(|value| serde_json::from_slice(&value)) {
            Some(Ok(record)) => _ = self.workers.insert(key, record),
            Some(Err(error)) => warn!(?key, %error, "ignoring an unreadable worker record"),
            None => {}
        }
    }
}
