//! What lies beyond a replica's memory: its disk, and other replicas.
//!
//! All of it runs off the replica's thread, which only copies one parcel in or out between two steps.
//! Any failure here costs time and nothing else: the tokens are evaluated instead.

mod disk;
mod export;
mod hand_over;
mod restore;
mod write_behind;

use std::collections::HashSet;
use std::sync::Arc;

pub use disk::{Disk, Identity};
pub use export::{Prefix, not_cached};
pub use hand_over::hand_over;
use reprise_proto::{Client, Owner};
use tokio::sync::Semaphore;
use tonic::Status;
pub use write_behind::WriteBehind;

use crate::cache::Footprint;
use crate::mailbox::Mailbox;

pub const CONCURRENT_TRANSFERS: usize = 4;

/// Makes a client for the worker at an address. It must not block.
pub type Dialer = Arc<dyn Fn(&str) -> Result<Client, Status> + Send + Sync>;

/// One replica, from outside its thread.
#[derive(Clone)]
pub struct Tiers {
    pub mailbox: Mailbox,
    pub footprint: Footprint,
    pub model_id: String,
    pub numerics_id: String,
    pub disk: Option<Arc<Disk>>,
    pub dialer: Dialer,
    /// Each transfer has a parcel or two in memory, so only a few run at once in either direction.
    pub restores: Arc<Semaphore>,
    pub exports: Arc<Semaphore>,
}

impl Tiers {
    /// Has memory and disk give up the state of `owners`, now and from now on.
    pub async fn purge(&self, owners: HashSet<Owner>) {
        let for_memory = owners.clone();
        let _stopped = self.mailbox.post(|replica| replica.retired.extend(for_memory)).await;
        self.on_disk(move |disk| disk.purge(&owners)).await;
    }

    /// Runs `work` on a thread that may block. `None` without a disk tier.
    async fn on_disk<R: Send + 'static>(&self, work: impl FnOnce(&Disk) -> R + Send + 'static) -> Option<R> {
        let disk = self.disk.clone()?;
        tokio::task::spawn_blocking(move || work(&disk)).await.ok()
    }
}
