//! Follows everything under a prefix, through breaks in the watch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::sleep;
use tracing::warn;

use super::{Change, Changes, Error, Store};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Mirror {
    store: Arc<dyn Store>,
    prefix: &'static str,
    /// What the records are, for the log.
    subject: &'static str,
    changes: Option<Changes>,
    keys: BTreeSet<String>,
}

impl Mirror {
    pub fn new(store: Arc<dyn Store>, prefix: &'static str, subject: &'static str) -> Self {
        Self { store, prefix, subject, changes: None, keys: BTreeSet::new() }
    }

    /// Every record on the first call, and then each change.
    ///
    /// While the store is out of reach this waits, so the caller's last view stands. After any break
    /// it lists afresh, which also finds the deletions that it missed.
    pub async fn next(&mut self) -> Vec<Change> {
        let mut warned = false;
        loop {
            match self.advance().await {
                Ok(changes) => {
                    for Change { key, value } in &changes {
                        _ = if value.is_some() {
                            self.keys.insert(key.clone())
                        } else {
                            self.keys.remove(key)
                        };
                    }
                    return changes;
                }
                Err(error) if !std::mem::replace(&mut warned, true) => {
                    warn!(%error, "cannot watch the {}; going on with those last seen", self.subject);
                }
                Err(_) => {}
            }
            self.changes = None;
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn advance(&mut self) -> Result<Vec<Change>, Error> {
        if let Some(changes) = &mut self.changes {
            return Ok(vec![changes.next().await.ok_or(Error::WatchBroken)??]);
        }
        let (listing, changes) = self.store.watch(self.prefix).await?;
        self.changes = Some(changes);
        let deleted = self.keys.iter().filter(|key| !listing.contains_key(*key));
        let mut changes = Vec::from_iter(deleted.map(|key| Change { key: key.clone(), value: None }));
        changes.extend(listing.into_iter().map(|(key, value)| Change { key, value: Some(value) }));
        Ok(changes)
    }
}
