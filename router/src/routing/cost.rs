//! What one request would cost on each replica: (work + wait + eviction) × (requests there + 1), in prompt
//! tokens. The weights were tuned with `reprise bench sim`.

use reprise_control_plane::ReplicaId;

use super::forks::Fork;
use super::replica::Replica;

/// The share of a prompt that is worth evaluating again to even out a lag of one chat.
const COPY_SHARE_PER_CHAT: f64 = 0.5;
/// What a token that another replica holds costs besides, on a busy cluster with a full cache: time
/// that other requests need, and room that other chats need.
const DUPLICATE_WEIGHT: f64 = 64.0;
/// Likewise for each token that the replica has lately taken in. The more of those, the younger is what
/// it must evict.
const CHURN_WEIGHT: f64 = 0.06;
/// Pulling a token, as a share of evaluating it.
const PULL_SHARE: f64 = 0.25;
/// The wait for running requests to give up a token of cache.
const OVERFLOW_WEIGHT: f64 = 4.0;
/// Roughly how long a request holds its slot: a reply of 200 at a tenth of the speed.
const SLOT_TURN_TOKENS: f64 = 2000.0;

/// One replica, as one request sees it.
pub struct Candidate<'a, T> {
    pub id: ReplicaId,
    pub replica: &'a Replica<T>,
    pub cached: usize,
}

pub fn cheapest<'a, T>(
    candidates: &'a [Candidate<'a, T>],
    warmest: &Candidate<'_, T>,
    length: usize,
    fork: Fork,
    may_pull: impl Fn(&T, &T) -> bool,
) -> &'a Candidate<'a, T> {
    let (mut quickest, mut busy) = (f64::MAX, 0.0);
    for Candidate { replica, .. } in candidates {
        quickest = replica.pace.filter(|&pace| pace < quickest).unwrap_or(quickest);
        // The share of its time that a queue with this many in it is at work.
        busy += f64::from(replica.requests()) / f64::from(replica.requests() + 1);
    }
    let (busy, top_speed) = (busy / candidates.len() as f64, quickest.recip());
    let chats = |candidate: &Candidate<'_, T>| {
        candidate.replica.chats + if candidate.id == warmest.id { fork.uncounted_chats() } else { 0.0 }
    };
    let cost = |candidate @ &Candidate { replica, cached, .. }: &Candidate<'_, T>| {
        let lacking = (warmest.cached - cached) as f64;
        let worth_copying = (chats(warmest) - chats(candidate)) * COPY_SHARE_PER_CHAT * length as f64;
        let is_copied = fork != Fork::Private && worth_copying >= lacking;
        let is_pulled = lacking > 0.0 && replica.pulls && may_pull(&replica.label, &warmest.replica.label);
        let pressure = busy * replica.fullness;
        let weight = f64::from(!is_copied) + DUPLICATE_WEIGHT * pressure;
        let work =
            (length - warmest.cached) as f64 + lacking * weight * if is_pulled { PULL_SHARE } else { 1.0 };
        // Speed scales only the wait. It is noisy, and must not decide between idle replicas.
        let wait = wait(replica, length) * replica.pace.map_or(1.0, |pace| pace * top_speed);
        (work + wait + CHURN_WEIGHT * pressure * replica.written) * f64::from(replica.requests() + 1)
    };
    let (mut least, mut best) = (f64::INFINITY, &candidates[0]);
    for candidate in candidates {
        let cost = cost(candidate);
        if cost < least || cost == least && chats(candidate) < chats(best) {
            (least, best) = (cost, candidate);
        }
    }
    best
}

/// For others' prompts, for a slot, and for room in the cache.
fn wait<T>(replica: &Replica<T>, length: usize) -> f64 {
    let turns = replica
        .requests()
        .checked_sub(replica.slots)
        .map_or(0.0, |ahead| f64::from(ahead + 1) / f64::from(replica.slots));
    let overflow = (replica.claimed() + length).saturating_sub(replica.capacity);
    replica.queued() as f64 + turns * SLOT_TURN_TOKENS + overflow as f64 * OVERFLOW_WEIGHT
}
