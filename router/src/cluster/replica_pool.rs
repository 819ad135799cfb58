//! One model's replicas: the routing rule behind a lock and a clock, with guards that undo their part.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use reprise_control_plane::{HashedPrompt, Id, OutOfSync, ReplicaId};
use reprise_proto::{Advertisement, Source};
use tokio::time::Instant;

use super::Target;
use super::queue::{Look, Queue, Refusal};
use crate::model::Model;
use crate::overview::ReplicaOverview;
use crate::routing::{Route, Routing, Ticket};

pub struct ReplicaPool {
    pub model: Model,
    pub(super) queue: Queue,
    routing: Mutex<Routing<Target>>,
    started: Instant,
}

impl ReplicaPool {
    pub fn new(model: Model) -> Self {
        Self { model, queue: Queue::default(), routing: Mutex::default(), started: Instant::now() }
    }

    /// Of those that take requests.
    pub fn replica_count(&self) -> usize {
        self.routing().replicas().filter(|target| !target.is_draining()).count()
    }

    /// The largest context of any worker in rotation.
    pub fn context_size(&self) -> Option<u32> {
        self.routing().replicas().map(|target| target.worker.context_size).max()
    }

    pub fn targets(&self) -> Vec<Target> {
        self.routing().replicas().cloned().collect()
    }

    /// Each replica with its worker's address.
    pub fn overview(&self) -> Vec<(String, ReplicaOverview)> {
        let describe = |(target, routed, positions): (&Target, _, _)| {
            let load = target.load();
            let overview = ReplicaOverview {
                replica: target.replica,
                draining: target.is_draining(),
                slots: target.slots(),
                running: load.running,
                waiting: load.waiting,
                routed,
                cache_used_tokens: load.cache_used_tokens,
                cache_capacity_tokens: load.cache_capacity_tokens,
                positions,
                prompt_tokens: load.prompt_tokens,
                reused_tokens: load.reused_tokens,
                figures: load.figures.unwrap_or_default(),
            };
            (target.worker.address.clone(), overview)
        };
        self.routing().census().map(describe).collect()
    }

    /// Under one lock, so that no request finds the replica before its snapshot is in.
    pub fn join(self: &Arc<Self>, target: Target, snapshot: &Advertisement) -> Result<Member, OutOfSync> {
        target.note(snapshot);
        let (mut routing, now) = (self.routing(), self.started.elapsed());
        let id = routing.add_replica(target.clone(), target.slots(), now);
        routing.advertise(id, snapshot, now).inspect_err(|_| routing.remove_replica(id))?;
        self.queue.wake();
        Ok(Member { id, pool: self.clone(), target })
    }

    /// Refuses a request that would find no place to wait, before any time goes into it.
    pub fn check_room(&self, tenant: Id) -> Result<(), Refusal> {
        self.queue.check_room(tenant)
    }

    /// Waits for a `trusted` replica that is `eligible` and has room. A request that has had its prompt
    /// evaluated on a `warm` one goes there if it can, and does not queue again.
    pub async fn assign(
        self: &Arc<Self>,
        tenant: Id,
        prompt: &HashedPrompt,
        warm: Option<&Target>,
        patience: Duration,
        trusted: impl Fn(&Target) -> bool,
        eligible: impl Fn(&Target) -> bool,
    ) -> Result<Assignment, Refusal> {
        let could = |target: &Target| !target.is_draining() && eligible(target) && trusted(target);
        let may_pull = |to: &Target, from: &Target| to.computes_like(from) && trusted(from);
        let route = |only: Option<&Target>, now| {
            let open = |target: &Target| {
                only.is_none_or(|only| target.is(only))
                    && could(target)
                    && target.paused_until(now).is_none()
                    && target.has_room_for(tenant)
            };
            let mut routing = self.routing();
            let Route { ticket, replica, cached, source } =
                routing.route(prompt, open, may_pull, self.started.elapsed())?;
            let source = source.map(|(holder, position)| holder.source(position));
            replica.enter(tenant);
            Some(Assignment { target: replica.clone(), tenant, cached, source, ticket, pool: self.clone() })
        };
        let look = || {
            // One time throughout, or a pause that ends during the look would leave nothing to wait for.
            let now = Instant::now();
            if let Some(found) = warm.and_then(|warm| route(Some(warm), now)).or_else(|| route(None, now)) {
                return Look::Found(found);
            }
            let routing = self.routing();
            let mut full = routing.replicas().filter(|target| could(target)).peekable();
            match full.peek() {
                Some(_) => Look::Full { retry_at: full.filter_map(|target| target.paused_until(now)).min() },
                None => Look::Nobody,
            }
        };
        self.queue.wait(tenant, warm.is_some(), patience, look).await
    }

    fn routing(&self) -> MutexGuard<'_, Routing<Target>> {
        self.routing.lock().expect("no holder of the lock panics")
    }
}

/// Keeps a replica in rotation until dropped.
pub struct Member {
    id: ReplicaId,
    pool: Arc<ReplicaPool>,
    target: Target,
}

impl Member {
    pub fn advertise(&self, message: &Advertisement) -> Result<(), OutOfSync> {
        let (matters, mut routing) = (self.target.note(message), self.pool.routing());
        let was_full = !routing.has_room(self.id);
        let outcome = routing.advertise(self.id, message, self.pool.started.elapsed());
        // Replicas advertise after every step, which is too often to route every lane's front again.
        if matters || was_full && routing.has_room(self.id) {
            self.pool.queue.wake();
        }
        outcome
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.pool.routing().remove_replica(self.id);
        self.pool.queue.wake();
    }
}

/// Counts a request against its replica until dropped.
pub struct Assignment {
    pub target: Target,
    /// The position that it is expected to resume from by itself.
    pub cached: usize,
    pub source: Option<Source>,
    tenant: Id,
    ticket: Ticket,
    pool: Arc<ReplicaPool>,
}

impl Assignment {
    pub fn prefilled(&self) {
        self.pool.routing().prefilled(self.ticket);
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.target.leave(self.tenant);
        self.pool.routing().finish(self.ticket, self.pool.started.elapsed());
        self.pool.queue.wake();
    }
}
