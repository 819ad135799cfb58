//! What lies beyond a replica's memory: its shelves, in host memory and on disk, and other replicas.
//!
//! All of it runs off the replica's thread, which only copies one parcel in or out between two steps.
//! Any failure here costs time and nothing else: the tokens are evaluated instead.

mod export;
mod hand_over;
mod restore;
mod shelf;
mod write_behind;

use std::collections::HashSet;
use std::sync::Arc;

pub use export::{Prefix, not_cached};
pub use hand_over::hand_over;
use reprise_proto::{Client, Owner};
pub use shelf::{Directory, HostMemory, Identity, Level, Medium, Shelf};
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
    pub shelves: Arc<[Arc<Shelf>]>,
    pub dialer: Dialer,
    /// Each transfer has a parcel or two in memory, so only a few run at once in either direction.
    pub restores: Arc<Semaphore>,
    pub exports: Arc<Semaphore>,
}

impl Tiers {
    /// Has memory and the shelves give up the state of `owners`, now and from now on.
    pub async fn purge(&self, owners: HashSet<Owner>) {
        let for_memory = owners.clone();
        let _stopped = self.mailbox.post(|replica| replica.retired.extend(for_memory)).await;
        for shelf in &*self.shelves {
            let owners = owners.clone();
            on(shelf, move |shelf| shelf.purge(&owners)).await;
        }
    }

    /// Each shelf's deepest position in `tokens`, the nearest shelf's first.
    async fn shelved(&self, namespace: &Namespace, tokens: &[u32]) -> Vec<(Arc<Shelf>, usize)> {
        let mut found = Vec::new();
        for shelf in &*self.shelves {
            let (namespace, tokens) = (namespace.clone(), tokens.to_vec());
            let position = on(shelf, move |shelf| shelf.deepest(&namespace, &tokens)).await;
            found.extend(position.map(|position| (shelf.clone(), position)));
        }
        found
    }
}

/// Runs `work` on a thread that may block. `None` if the process is stopping.
async fn on<R: Send + 'static>(
    shelf: &Arc<Shelf>,
    work: impl FnOnce(&Shelf) -> R + Send + 'static,
) -> Option<R> {
    let shelf = shelf.clone();
    tokio::task::spawn_blocking(move || work(&shelf)).await.ok()
}
