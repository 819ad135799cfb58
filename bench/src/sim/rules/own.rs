//! The router's real rule.

use std::time::Duration;

use ahash::AHashMap;
use reprise_control_plane::{HashedPrompt, ReplicaId};
use reprise_proto::Advertisement;
use reprise_router::routing::{Routing, Ticket};

use super::{Placement, Router};

pub struct Own {
    routing: Routing<usize>,
    ids: Vec<ReplicaId>,
    tickets: AHashMap<usize, Ticket>,
    peers: bool,
}

impl Own {
    pub fn new(workers: usize, slots: u32, peers: bool, snapshot: &Advertisement) -> Self {
        let mut routing = Routing::default();
        let ids = (0..workers).map(|worker| routing.add_replica(worker, slots, Duration::ZERO)).collect();
        let mut own = Self { routing, ids, tickets: AHashMap::new(), peers };
        (0..workers).for_each(|worker| own.advertise(worker, snapshot, Duration::ZERO));
        own
    }
}

impl Router for Own {
    fn advertise(&mut self, worker: usize, message: &Advertisement, now: Duration) {
        self.routing.advertise(self.ids[worker], message, now).expect("no advertisement is lost");
    }

    fn route(&mut self, request: usize, prompt: &HashedPrompt, now: Duration) -> Option<Placement> {
        let route = self.routing.route(prompt, |_| true, |_, _| self.peers, now)?;
        self.tickets.insert(request, route.ticket);
        Some(Placement { worker: *route.replica, source: route.source.map(|(&peer, depth)| (peer, depth)) })
    }

    fn prefilled(&mut self, request: usize) {
        self.routing.prefilled(self.tickets[&request]);
    }

    fn finish(&mut self, request: usize, now: Duration) {
        self.routing.finish(self.tickets.remove(&request).expect("the request was routed"), now);
    }
}
