//! A router's view of which workers exist.

use std::collections::BTreeMap;
use std::sync::Arc;

use tracing::warn;

use crate::record::WORKERS;
use crate::store::Mirror;
use crate::{Change, Store, WorkerRecord};

pub struct Membership {
    mirror: Mirror,
    workers: BTreeMap<String, WorkerRecord>,
}

impl Membership {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { mirror: Mirror::new(store, WORKERS, "workers"), workers: BTreeMap::new() }
    }

    /// Every registered worker: at once on the first call, and then after each change.
    /// While the store is out of reach this waits, so the caller's last view stands.
    pub async fn next(&mut self) -> Vec<WorkerRecord> {
        for change in self.mirror.next().await {
            self.apply(change);
        }
        self.workers.values().cloned().collect()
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
