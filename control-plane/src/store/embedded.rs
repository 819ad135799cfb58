//! A store in this process's memory, for a cluster that is one process.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, future};
use tokio::sync::broadcast;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::BroadcastStream;

use super::{Change, Changes, Error, Lease, Listing, Store};

/// A watch that falls further behind than this breaks, as one behind a compaction does in etcd.
const WATCH_BACKLOG: usize = 1024;

#[derive(Default)]
pub struct EmbeddedStore {
    state: Arc<Mutex<State>>,
}

struct State {
    entries: BTreeMap<String, (Vec<u8>, Option<Lease>)>,
    leases: HashMap<Lease, Term>,
    last_lease: i64,
    changes: broadcast::Sender<Change>,
}

struct Term {
    ttl: Duration,
    renewed: Instant,
}

impl Default for State {
    fn default() -> Self {
        let changes = broadcast::Sender::new(WATCH_BACKLOG);
        Self { entries: BTreeMap::new(), leases: HashMap::new(), last_lease: 0, changes }
    }
}

impl State {
    fn list(&self, prefix: &str) -> Listing {
        let under_prefix =
            self.entries.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        under_prefix.map(|(key, (value, _))| (key.clone(), value.clone())).collect()
    }

    fn value(&self, key: &str) -> Option<&[u8]> {
        self.entries.get(key).map(|(value, _)| &value[..])
    }

    fn set(&mut self, key: &str, value: Option<Vec<u8>>, lease: Option<Lease>) {
        let old = match &value {
            Some(value) => self.entries.insert(key.into(), (value.clone(), lease)),
            None => self.entries.remove(key),
        };
        if old.is_some() || value.is_some() {
            // Fails only when nobody is watching.
            let _ = self.changes.send(Change { key: key.into(), value });
        }
    }

    fn revoke(&mut self, lease: Lease) {
        self.leases.remove(&lease);
        for (key, _) in self.entries.extract_if(.., |_, (_, owner)| *owner == Some(lease)) {
            let _ = self.changes.send(Change { key, value: None });
        }
    }

    /// Revokes the lease if its time is up, and otherwise says when it will be.
    fn expire(&mut self, lease: Lease) -> Option<Instant> {
        let deadline = self.leases.get(&lease).map(|term| term.renewed + term.ttl)?;
        if deadline <= Instant::now() {
            self.revoke(lease);
            return None;
        }
        Some(deadline)
    }
}

impl EmbeddedStore {
    pub(super) fn value(&self, key: &str) -> Option<Vec<u8>> {
        lock(&self.state).value(key).map(Vec::from)
    }

    pub(super) fn set(&self, key: &str, value: Option<Vec<u8>>) {
        lock(&self.state).set(key, value, None);
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no holder of the lock panics")
}

async fn expire_when_due(state: Weak<Mutex<State>>, lease: Lease) {
    while let Some(deadline) = state.upgrade().and_then(|state| lock(&state).expire(lease)) {
        sleep_until(deadline).await;
    }
}

#[async_trait]
impl Store for EmbeddedStore {
    async fn put(&self, key: &str, value: Vec<u8>, lease: Option<Lease>) -> Result<(), Error> {
        let mut state = lock(&self.state);
        if lease.is_some_and(|lease| !state.leases.contains_key(&lease)) {
            return Err(Error::LeaseLost);
        }
        state.set(key, Some(value), lease);
        Ok(())
    }

    async fn swap(&self, key: &str, old: Option<&[u8]>, new: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let mut state = lock(&self.state);
        if state.value(key) == old {
            state.set(key, Some(new.into()), None);
        }
        Ok(state.value(key).map(Vec::from))
    }

    async fn delete(&self, key: &str) -> Result<(), Error> {
        self.set(key, None);
        Ok(())
    }

    async fn list(&self, prefix: &str) -> Result<Listing, Error> {
        Ok(lock(&self.state).list(prefix))
    }

    async fn watch(&self, prefix: &str) -> Result<(Listing, Changes), Error> {
        let state = lock(&self.state);
        let listing = state.list(prefix);
        let prefix = prefix.to_owned();
        let changes = BroadcastStream::new(state.changes.subscribe())
            .map_err(|_| Error::WatchBroken)
            .try_filter(move |change| future::ready(change.key.starts_with(&prefix)));
        Ok((listing, changes.boxed()))
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        let mut state = lock(&self.state);
        state.last_lease += 1;
        let lease = Lease(state.last_lease);
        state.leases.insert(lease, Term { ttl, renewed: Instant::now() });
        tokio::spawn(expire_when_due(Arc::downgrade(&self.state), lease));
        Ok(lease)
    }

    async fn keep_alive(&self, lease: Lease) -> Result<(), Error> {
        lock(&self.state).leases.get_mut(&lease).ok_or(Error::LeaseLost)?.renewed = Instant::now();
        Ok(())
    }

    async fn revoke(&self, lease: Lease) -> Result<(), Error> {
        lock(&self.state).revoke(lease);
        Ok(())
    }
}
