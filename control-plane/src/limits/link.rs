//! A router's link to the quotas in the store.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::quota::quota_key;
use crate::{Id, Store};

/// Requests that need a lease wait no longer than this for a store that has gone silent.
const WRITE_LIMIT: Duration = Duration::from_secs(2);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// Spares requests the wait for a store that is known to be down.
pub struct Link {
    pub store: Arc<dyn Store>,
    is_down: watch::Sender<bool>,
}

impl Link {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, is_down: watch::Sender::new(false) }
    }

    /// As [`Store::swap`], or `None` if the store is out of reach.
    pub async fn swap(&self, key: &str, old: Option<&[u8]>, new: &[u8]) -> Option<Option<Vec<u8>>> {
        if *self.is_down.borrow() {
            return None;
        }
        let cause = match timeout(WRITE_LIMIT, self.store.swap(key, old, new)).await {
            Ok(Ok(stored)) => return Some(stored),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {WRITE_LIMIT:?}"),
        };
        if !self.is_down.send_replace(true) {
            warn!(cause, "cannot lease limits; this router will keep to them by itself");
        }
        None
    }

    /// Notices when a store that was down is back, for ever.
    pub async fn keep_up(&self) {
        loop {
            let _ = self.is_down.subscribe().wait_for(|&is_down| is_down).await;
            sleep(PROBE_INTERVAL).await;
            if self.store.get(&quota_key(Id(0))).await.is_ok() {
                self.is_down.send_replace(false);
                info!("leasing limits again");
            }
        }
    }
}
