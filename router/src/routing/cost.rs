//! What one request would cost on each replica.

use std::time::Duration;

use reprise_control_plane::{Depths, ReplicaId};

use super::forks::Fork;
use super::replica::Replica;

/// The share of a prompt that is worth evaluating again to even out a lag of one chat.
const COPY_SHARE_PER_CHAT: f64 = 0.5;

/// One replica, as one request sees it.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub id: ReplicaId,
    pub cached: usize,
    pub chats: f64,
    requests: u32,
    backlog: f64,
    speed: Option<f64>,
}

impl Candidate {
    pub fn new<T>(id: ReplicaId, replica: &Replica<T>, depths: &Depths, now: Duration) -> Self {
        Self {
            id,
            cached: depths.of(id),
            chats: replica.chats.at(now),
            requests: replica.requests(),
            backlog: replica.backlog(),
            speed: replica.speed,
        }
    }
}

pub fn cheapest<'a>(
    candidates: &'a [Candidate],
    warmest: &Candidate,
    length: usize,
    fork: Fork,
) -> &'a Candidate {
    let fastest = candidates.iter().filter_map(|candidate| candidate.speed).fold(0.0, f64::max);
    let cost = |candidate: &Candidate| {
        let worth_copying = (warmest.chats - candidate.chats) * COPY_SHARE_PER_CHAT * length as f64;
        let copy = fork != Fork::Private && worth_copying >= (warmest.cached - candidate.cached) as f64;
        let uncached = length - if copy { warmest.cached } else { candidate.cached };
        // Speed scales only the backlog. It is noisy, and must not decide between idle replicas.
        let backlog = candidate.backlog * candidate.speed.map_or(1.0, |speed| fastest / speed);
        (backlog + uncached as f64) * f64::from(candidate.requests + 1)
    };
    let costed = candidates.iter().map(|candidate| (cost(candidate), candidate));
    let best =
        costed.min_by(|(a_cost, a), (b_cost, b)| a_cost.total_cmp(b_cost).then(a.chats.total_cmp(&b.chats)));
    best.expect("the warmest is a candidate").1
}
