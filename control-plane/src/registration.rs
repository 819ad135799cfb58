//! Keeps a worker's record in the store for as long as the worker lives.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::record::WORKERS;
use crate::{Error, Lease, Store, WorkerRecord};

const LEASE_TTL: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const LEAVE_LIMIT: Duration = Duration::from_secs(2);

/// Dropping it leaves too, without waiting for the store.
pub struct Registration {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Registration {
    /// A worker restarted on its old address replaces its old record at once. One that shares only
    /// a name with another serves beside it: the store cannot tell a live namesake from one that
    /// has just crashed, and refusing would hold up every restart for the length of a lease.
    pub async fn start(store: Arc<dyn Store>, record: WorkerRecord) -> Result<Self, Error> {
        warn_of_namesakes(&*store, &record).await?;
        let lease = register(&*store, &record).await?;
        let (stop, stopped) = oneshot::channel();
        Ok(Self { stop, task: tokio::spawn(hold(store, record, lease, stopped)) })
    }

    /// Removes the record. If the store cannot be reached, the lease is left to expire.
    pub async fn leave(self) {
        drop(self.stop);
        if timeout(LEAVE_LIMIT, self.task).await.is_err() {
            warn!("leaving without an answer from the store; the lease will expire");
        }
    }
}

async fn warn_of_namesakes(store: &dyn Store, record: &WorkerRecord) -> Result<(), Error> {
    let listing = store.list(WORKERS).await?;
    let others = listing.values().filter_map(|value| serde_json::from_slice::<WorkerRecord>(value).ok());
    for other in others.filter(|other| other.name == record.name && other.address != record.address) {
        warn!(name = record.name, address = other.address, "another worker is registered under this name");
    }
    Ok(())
}

async fn register(store: &dyn Store, record: &WorkerRecord) -> Result<Lease, Error> {
    let lease = store.grant(LEASE_TTL).await?;
    let value = serde_json::to_vec(record).expect("a record is plain data");
    store.put(&record.key(), value, Some(lease)).await?;
    Ok(lease)
}

async fn hold(
    store: Arc<dyn Store>,
    record: WorkerRecord,
    mut lease: Lease,
    mut stop: oneshot::Receiver<()>,
) {
    let mut failing = false;
    while timeout(RENEW_INTERVAL, &mut stop).await.is_err() {
        let renewed = renew(&*store, &record, &mut lease).await;
        if let (Err(error), false) = (&renewed, failing) {
            warn!(%error, "cannot renew the worker's lease; still trying");
        }
        failing = renewed.is_err();
    }
    if let Err(error) = store.revoke(lease).await {
        warn!(%error, "cannot revoke the worker's lease; it will expire");
    }
}

async fn renew(store: &dyn Store, record: &WorkerRecord, lease: &mut Lease) -> Result<(), Error> {
    match store.keep_alive(*lease).await {
        Err(Error::LeaseLost) => {
            *lease = register(store, record).await?;
            info!("the worker's lease had lapsed; registered again");
            Ok(())
        }
        renewed => renewed,
    }
}
