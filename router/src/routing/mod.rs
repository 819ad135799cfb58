//! The routing rule: a state machine with no sockets, threads or clock.
//!
//! `cost` says what a request would cost on each replica, from what `replica` knows of their load.
//! Ties go to the replica that has lately been given the fewest new chats. Left at that, every chat
//! under one system prompt would go to the first replica that cached it, so `forks` tells such
//! prefixes from a chat's own history, and they are copied to replicas that trail in new chats.

mod cost;
mod forks;
mod replica;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use reprise_control_plane::{CacheIndex, HashedPrompt, OutOfSync, ReplicaId};
use reprise_proto::{Advertisement, CacheEntry};

use cost::{Candidate, cheapest};
use forks::{Fork, Forks};
use replica::Replica;

/// How long a replica's advertisements may lag behind the end of a request.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// Of what a replica has lately been sent, which is faded in ticks.
const HALF_LIFE: Duration = Duration::from_secs(60);
const FADE_TICK: Duration = Duration::from_secs(1);
/// The positions in a prompt that are credited from its dispatch. The replica advertises them all a step later.
const MAX_EXPECTED: usize = 32;

/// Routes among one model's replicas, each labelled with a `T`. `now` counts from any fixed start.
pub struct Routing<T> {
    index: CacheIndex,
    replicas: BTreeMap<ReplicaId, Replica<T>>,
    dispatches: HashMap<Ticket, Dispatch>,
    /// By the last entry expected of each. Once that is advertised, the replica has said all it will keep.
    unconfirmed: HashMap<(ReplicaId, CacheEntry), Ticket>,
    /// Finished requests, oldest first, with the time at which each is forgotten.
    settling: VecDeque<(Duration, Ticket)>,
    forks: Forks,
    faded_at: Duration,
    last_ticket: u64,
}

/// Names a routed request. Pass it to [`Routing::finish`] once, however the request ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(u64);

/// Where a request goes.
pub struct Route<'a, T> {
    pub ticket: Ticket,
    pub replica: &'a T,
    /// The position that it is expected to resume from by itself.
    pub cached: usize,
    /// A replica that holds more, and how much.
    pub source: Option<(&'a T, usize)>,
}

struct Dispatch {
    replica: ReplicaId,
    prompt_tokens: usize,
    /// Those still to be evaluated; `None` once they have been.
    queued: Option<usize>,
    /// Some of what the replica will advertise for this prompt.
    expected: Vec<CacheEntry>,
}

impl<T> Default for Routing<T> {
    fn default() -> Self {
        Self {
            index: CacheIndex::default(),
            replicas: BTreeMap::new(),
            dispatches: HashMap::new(),
            unconfirmed: HashMap::new(),
            settling: VecDeque::new(),
            forks: Forks::default(),
            faded_at: Duration::ZERO,
            last_ticket: 0,
        }
    }
}

impl<T> Routing<T> {
    pub fn add_replica(&mut self, label: T, slots: u32, now: Duration) -> ReplicaId {
        self.settle(now);
        // Starting from nothing, it would be given every new chat until it had caught up.
        let fewest = self.replicas.values().map(|replica| replica.chats).min_by(f64::total_cmp);
        let id = self.index.add_replica();
        self.replicas.insert(id, Replica::new(label, slots, fewest.unwrap_or(0.0)));
        id
    }

    /// Forgets the replica's entries and requests. Their tickets stay harmless.
    pub fn remove_replica(&mut self, id: ReplicaId) {
        if self.replicas.remove(&id).is_some() {
            for (_, dispatch) in self.dispatches.extract_if(|_, dispatch| dispatch.replica == id) {
                self.index.stop_expecting(id, &dispatch.expected);
            }
            self.index.remove_replica(id);
            self.unconfirmed.retain(|(replica, _), _| *replica != id);
        }
    }

    pub fn replicas(&self) -> impl ExactSizeIterator<Item = &T> {
        self.replicas.values().map(|replica| &replica.label)
    }

    /// Each replica with this router's requests there, and the positions that it has advertised.
    pub fn census(&self) -> impl Iterator<Item = (&T, u32, usize)> {
        self.replicas
            .iter()
            .map(|(&id, replica)| (&replica.label, replica.in_flight, self.index.advertised(id)))
    }

    pub fn has_room(&self, id: ReplicaId) -> bool {
        self.replicas.get(&id).is_some_and(Replica::has_room)
    }

    pub fn advertise(
        &mut self,
        id: ReplicaId,
        message: &Advertisement,
        now: Duration,
    ) -> Result<(), OutOfSync> {
        self.settle(now);
        self.replica(id).report(&message.load.unwrap_or_default());
        self.index.apply(id, message)?;
        for entry in &message.added {
            if let Some(&ticket) = self.unconfirmed.get(&(id, *entry)) {
                self.stop_expecting(ticket);
            }
        }
        Ok(())
    }

    /// Picks an eligible replica that has room, and counts the request against it from now on.
    /// `may_pull` says whether one replica can use another's state.
    pub fn route(
        &mut self,
        prompt: &HashedPrompt,
        eligible: impl Fn(&T) -> bool,
        may_pull: impl Fn(&T, &T) -> bool,
        now: Duration,
    ) -> Option<Route<'_, T>> {
        self.settle(now);
        let depths = self.index.depths(prompt);
        let eligible =
            self.replicas.iter().filter(|(_, replica)| replica.has_room() && eligible(&replica.label));
        let mut candidates = Vec::with_capacity(self.replicas.len());
        candidates.extend(eligible.map(|(&id, replica)| Candidate { id, replica, cached: depths.of(id) }));
        let warmest = candidates
            .iter()
            .min_by(|a, b| b.cached.cmp(&a.cached).then(a.replica.chats.total_cmp(&b.replica.chats)))?;

        let fork = self.forks.record(prompt, warmest.cached, now);
        let &Candidate { id: chosen, cached, .. } =
            cheapest(&candidates, warmest, prompt.tokens().len(), fork, &may_pull);
        let warmest = warmest.id;
        self.replica(warmest).chats += fork.uncounted_chats();
        self.replica(chosen).chats += f64::from(fork != Fork::Private);
        let ticket = self.dispatch(chosen, prompt, cached);
        let replica = &self.replicas[&chosen].label;
        let holders = self.replicas.iter().map(|(&id, holder)| (&holder.label, depths.of(id)));
        let sources = holders.filter(|&(holder, depth)| depth > cached && may_pull(replica, holder));
        Some(Route { ticket, replica, cached, source: sources.max_by_key(|&(_, depth)| depth) })
    }

    /// The request's prompt has been evaluated.
    pub fn prefilled(&mut self, ticket: Ticket) {
        let Some(dispatch) = self.dispatches.get_mut(&ticket) else { return };
        let (id, evaluated) = (dispatch.replica, dispatch.queued.take().unwrap_or(0));
        self.replica(id).prefilled(evaluated);
    }

    pub fn finish(&mut self, ticket: Ticket, now: Duration) {
        let Some(dispatch) = self.dispatches.get_mut(&ticket) else { return };
        let (id, prompt_tokens, unevaluated) =
            (dispatch.replica, dispatch.prompt_tokens, dispatch.queued.take());
        if unevaluated.is_some() {
            self.stop_expecting(ticket);
        }
        let replica = self.replica(id);
        replica.prefilled(unevaluated.unwrap_or(0));
        replica.finished(prompt_tokens);
        self.settling.push_back((now + SETTLE_TIME, ticket));
    }

    fn dispatch(&mut self, id: ReplicaId, prompt: &HashedPrompt, cached: usize) -> Ticket {
        let (prompt_tokens, all) = (prompt.tokens().len(), prompt.entries_after(cached));
        let expected = Vec::from_iter(
            all.chunks(all.len().div_ceil(MAX_EXPECTED).max(1)).flat_map(|run| run.last().copied()),
        );
        let uncached = prompt_tokens - cached;
        self.index.expect(id, &expected);
        self.replica(id).dispatched(prompt_tokens, uncached);
        self.last_ticket += 1;
        let ticket = Ticket(self.last_ticket);
        self.unconfirmed.extend(expected.last().map(|&last| ((id, last), ticket)));
        self.dispatches
            .insert(ticket, Dispatch { replica: id, prompt_tokens, queued: Some(uncached), expected });
        ticket
    }

    fn stop_expecting(&mut self, ticket: Ticket) {
        let Some(dispatch) = self.dispatches.get_mut(&ticket) else { return };
        let expected = std::mem::take(&mut dispatch.expected);
        if let Some(&last) = expected.last() {
            self.unconfirmed.remove(&(dispatch.replica, last));
            self.index.stop_expecting(dispatch.replica, &expected);
        }
    }

    fn settle(&mut self, now: Duration) {
        if now >= self.faded_at + FADE_TICK {
            let elapsed = now - std::mem::replace(&mut self.faded_at, now);
            let kept = (-elapsed.div_duration_f64(HALF_LIFE)).exp2();
            for replica in self.replicas.values_mut() {
                replica.chats *= kept;
                replica.written *= kept;
            }
        }
        while let Some((_, ticket)) = self.settling.pop_front_if(|(due, _)| *due <= now) {
            self.stop_expecting(ticket);
            if let Some(dispatch) = self.dispatches.remove(&ticket) {
                self.replica(dispatch.replica).settling -= 1;
            }
        }
    }

    fn replica(&mut self, id: ReplicaId) -> &mut Replica<T> {
        self.replicas.get_mut(&id).expect("the replica has been added and not removed")
    }
}
