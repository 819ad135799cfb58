//! What lies beyond a replica's memory: its offload tiers, in host memory and on disk, and other replicas.
//!
//! All of it runs off the replica's thread, which only copies one chunk in or out between two steps.
//! Any failure here costs time and nothing else: the tokens are evaluated instead.

mod export;
mod hand_over;
mod offload;
mod restore;
mod write_behind;

use std::collections::HashSet;
use std::sync::Arc;

pub use export::{Prefix, not_cached};
pub use hand_over::hand_over;
pub use offload::{Directory, HostMemory, Identity, Level, Medium, OffloadTier};
use reprise_proto::{Client, Owner};
use tokio::sync::Semaphore;
use tonic::Status;
pub use write_behind::WriteBehind;

use crate::cache::{Footprint, Namespace};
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
    /// The nearest first.
    pub offload_tiers: Arc<[Arc<OffloadTier>]>,
    pub dialer: Dialer,
    /// Each transfer has a chunk or two in memory, so only a few run at once in either direction.
    pub restores: Arc<Semaphore>,
    pub exports: Arc<Semaphore>,
}

impl Tiers {
    /// Has memory and the offload tiers give up the state of `owners`, now and from now on.
    pub async fn purge(&self, owners: HashSet<Owner>) {
        let for_memory = owners.clone();
        let _stopped = self.mailbox.post(|replica| replica.retired.extend(for_memory)).await;
        for tier in &*self.offload_tiers {
            let owners = owners.clone();
            on(tier, move |tier| tier.purge(&owners)).await;
        }
    }

    /// Each tier's deepest position in `tokens`, the nearest tier's first.
    async fn offloaded(&self, namespace: &Namespace, tokens: &[u32]) -> Vec<(Arc<OffloadTier>, usize)> {
        let mut found = Vec::new();
        for tier in &*self.offload_tiers {
            let (namespace, tokens) = (namespace.clone(), tokens.to_vec());
            let position = on(tier, move |tier| tier.deepest(&namespace, &tokens)).await;
            found.extend(position.map(|position| (tier.clone(), position)));
        }
        found
    }
}

/// Runs `work` on a thread that may block. `None` if the process is stopping.
async fn on<R: Send + 'static>(
    tier: &Arc<OffloadTier>,
    work: impl FnOnce(&OffloadTier) -> R + Send + 'static,
) -> Option<R> {
    let tier = tier.clone();
    tokio::task::spawn_blocking(move || work(&tier)).await.ok()
}
