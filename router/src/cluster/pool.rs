//! One model's replicas: the routing rule behind a lock and a clock, with guards that undo their part.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use reprise_control_plane::{HashedPrompt, OutOfSync, ReplicaId, WorkerRecord};
use reprise_proto::{Advertisement, Client};

use crate::model::Model;
use crate::routing::{Routing, Ticket};

pub struct Pool {
    pub model: Model,
    routing: Mutex<Routing<Target>>,
    started: Instant,
}

/// A replica, and how to reach it.
#[derive(Clone)]
pub struct Target {
    pub worker: Arc<WorkerRecord>,
    pub replica: u32,
    pub client: Client,
    running: Arc<AtomicU32>,
}

impl Target {
    /// The worker must have registered this replica.
    pub fn new(worker: Arc<WorkerRecord>, replica: u32, client: Client) -> Self {
        Self { worker, replica, client, running: Arc::default() }
    }

    pub fn is(&self, other: &Self) -> bool {
        (&self.worker.address, self.replica) == (&other.worker.address, other.replica)
    }

    pub fn slots(&self) -> u32 {
        self.worker.replicas[self.replica as usize].slots
    }

    /// The slots that it last said were taken, through any router.
    pub fn running(&self) -> u32 {
        self.running.load(Relaxed)
    }
}

impl Pool {
    pub fn new(model: Model) -> Self {
        Self { model, routing: Mutex::default(), started: Instant::now() }
    }

    pub fn replica_count(&self) -> usize {
        self.routing().replicas().len()
    }

    /// The largest context of any worker in rotation.
    pub fn context_size(&self) -> Option<u32> {
        self.routing().replicas().map(|target| target.worker.context_size).max()
    }

    pub fn targets(&self) -> Vec<Target> {
        self.routing().replicas().cloned().collect()
    }

    pub fn join(self: &Arc<Self>, target: Target) -> Member {
        let (slots, running) = (target.slots(), target.running.clone());
        Member {
            id: self.routing().add_replica(target, slots, self.started.elapsed()),
            pool: self.clone(),
            running,
        }
    }

    pub fn route(
        self: &Arc<Self>,
        prompt: &HashedPrompt,
        eligible: impl Fn(&Target) -> bool,
    ) -> Option<Assignment> {
        let mut routing = self.routing();
        let (ticket, target) = routing.route(prompt, eligible, self.started.elapsed())?;
        Some(Assignment { target: target.clone(), ticket, pool: self.clone() })
    }

    fn routing(&self) -> MutexGuard<'_, Routing<Target>> {
        self.routing.lock().expect("no holder of the lock panics")
    }
}

/// Keeps a replica in rotation until dropped.
pub struct Member {
    id: ReplicaId,
    pool: Arc<Pool>,
    running: Arc<AtomicU32>,
}

impl Member {
    pub fn advertise(&self, message: &Advertisement) -> Result<(), OutOfSync> {
        self.running.store(message.load.unwrap_or_default().running, Relaxed);
        self.pool.routing().advertise(self.id, message, self.pool.started.elapsed())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.pool.routing().remove_replica(self.id);
    }
}

/// Counts a request against its replica until dropped.
pub struct Assignment {
    pub target: Target,
    ticket: Ticket,
    pool: Arc<Pool>,
}

impl Assignment {
    pub fn prefilled(&self) {
        self.pool.routing().prefilled(self.ticket);
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.pool.routing().finish(self.ticket, self.pool.started.elapsed());
    }
}
