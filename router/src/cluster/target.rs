//! A replica in rotation, and how to reach it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use reprise_control_plane::{Id, WorkerRecord};
use reprise_proto::{Advertisement, Client, Load, MAX_WAITING, Source};
use tokio::sync::watch;
use tokio::time::Instant;

/// How long a replica that has refused a request is left alone.
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);

/// One unbroken spell of hearing from a worker. It ends when its sender is dropped.
pub type Contact = watch::Receiver<()>;

#[derive(Clone)]
pub struct Target {
    pub worker: Arc<WorkerRecord>,
    pub replica: u32,
    pub client: Client,
    contact: Contact,
    heard: Arc<Mutex<Heard>>,
}

#[derive(Default)]
struct Heard {
    load: Load,
    draining: bool,
    refused_at: Option<Instant>,
    /// This router's requests there, in all and by tenant.
    routed: u32,
    tenants: HashMap<Id, u32>,
}

impl Target {
    /// The worker must have registered this replica.
    pub fn new(worker: Arc<WorkerRecord>, replica: u32, client: Client, contact: Contact) -> Self {
        Self { worker, replica, client, contact, heard: Arc::default() }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.shares_worker(other) && self.replica == other.replica
    }

    /// A worker that has been out of rotation since, or has restarted, counts as another.
    pub fn shares_worker(&self, other: &Self) -> bool {
        self.contact.same_channel(&other.contact)
    }

    pub fn computes_like(&self, other: &Self) -> bool {
        self.worker.numerics_id == other.worker.numerics_id
    }

    pub fn source(&self, position: usize) -> Source {
        Source { address: self.worker.address.clone(), replica: self.replica, position: position as u32 }
    }

    pub fn slots(&self) -> u32 {
        self.worker.replicas[self.replica as usize].slots
    }

    /// As it last said, through any router.
    pub fn load(&self) -> Load {
        self.heard().load
    }

    pub fn is_draining(&self) -> bool {
        self.heard().draining
    }

    /// If it is being left alone after a refusal.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        self.heard().refused_at.map(|at| at + REFUSAL_PAUSE).filter(|&end| now < end)
    }

    /// A tenant may have fewer requests waiting there than it leaves places free. So however many
    /// routers it floods, another's request gets in at once, and the replica's scheduler decides.
    pub fn has_room_for(&self, tenant: Id) -> bool {
        let heard = self.heard();
        let waiting = heard.routed.max(heard.load.running + heard.load.waiting).saturating_sub(self.slots());
        heard.tenants.get(&tenant).map_or(0, |&own| own.min(waiting)) + waiting < MAX_WAITING
    }

    pub fn enter(&self, tenant: Id) {
        let mut heard = self.heard();
        heard.routed += 1;
        *heard.tenants.entry(tenant).or_default() += 1;
    }

    pub fn leave(&self, tenant: Id) {
        let mut heard = self.heard();
        heard.routed -= 1;
        heard.tenants.entry(tenant).and_modify(|own| *own -= 1);
        heard.tenants.retain(|_, own| *own > 0);
    }

    pub fn note_refusal(&self) {
        self.heard().refused_at = Some(Instant::now());
    }

    /// Returns whether it matters to a waiting request: the load has fallen, or a drain has begun or ended.
    pub fn note(&self, message: &Advertisement) -> bool {
        let (mut heard, load) = (self.heard(), message.load.unwrap_or_default());
        let matters = load.running + load.waiting < heard.load.running + heard.load.waiting
            || message.draining != heard.draining;
        (heard.load, heard.draining) = (load, message.draining);
        matters
    }

    /// Returns once the worker is out of rotation.
    pub async fn lost(&mut self) {
        let _closed = self.contact.changed().await;
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().expect("no holder of the lock panics")
    }
}
