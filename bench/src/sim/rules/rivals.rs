//! Other routers' rules, written from their descriptions.
//!
//! Each gets reprise's exact index, with credit for prompts under way, and the workers' reports of their
//! progress. That is more than some have in their own routers: only the rules are compared.

use std::time::Duration;

use ahash::AHashMap;
use reprise_control_plane::{CacheIndex, HashedPrompt, ReplicaId};
use reprise_proto::{Advertisement, BLOCK_TOKENS, CacheEntry};

use super::{Placement, Rival, Router};

pub struct RivalRouter {
    rule: Rival,
    index: CacheIndex,
    workers: Vec<View>,
    dispatches: AHashMap<usize, Dispatch>,
    /// Ties go to the first worker from here, which moves on with each request.
    turn: usize,
}

/// A worker, as far as this router's requests go.
struct View {
    id: ReplicaId,
    requests: usize,
    /// The uncached tokens of prompts that are not done, and how many of them are left.
    unfinished: usize,
    queued: usize,
    /// How many requests use each block. Only Dynamo's rule needs it.
    active_blocks: AHashMap<u64, u32>,
}

struct Dispatch {
    worker: usize,
    uncached: usize,
    expected: Vec<CacheEntry>,
    blocks: Vec<u64>,
}

impl RivalRouter {
    pub fn new(rule: Rival, workers: usize, snapshot: &Advertisement) -> Self {
        let mut index = CacheIndex::default();
        let view = |_| {
            let id = index.add_replica();
            index.apply(id, snapshot).expect("a snapshot stands alone");
            View { id, requests: 0, unfinished: 0, queued: 0, active_blocks: AHashMap::new() }
        };
        let workers = (0..workers).map(view).collect();
        Self { rule, index, workers, dispatches: AHashMap::new(), turn: 0 }
    }

    fn choose(&self, length: usize, blocks: &[u64], cached: impl Fn(&View) -> usize) -> usize {
        let prefill = |view: &View| (view.queued + length - cached(view)) as f64;
        let least_load = || self.least(|view| view.requests as f64);
        match self.rule {
            Rival::RoundRobin => self.turn,
            Rival::LeastLoad => least_load(),
            Rival::Sglang { threshold, gap, ratio } => {
                let loads = self.workers.iter().map(|view| view.requests as f64);
                let (fewest, most) = (loads.clone().fold(f64::MAX, f64::min), loads.fold(0.0, f64::max));
                let is_uneven = most - fewest > gap && most > ratio * fewest;
                let longest = self.workers.iter().map(&cached).max().unwrap_or(0);
                if is_uneven || longest as f64 <= threshold * length as f64 {
                    return least_load();
                }
                self.least(|view| if cached(view) == longest { view.requests as f64 } else { f64::MAX })
            }
            Rival::Dynamo { prefill_weight } => self.least(|view| {
                let new_blocks =
                    blocks.len() - blocks.partition_point(|block| view.active_blocks.contains_key(block));
                prefill_weight * prefill(view) / BLOCK_TOKENS as f64
                    + (view.active_blocks.len() + new_blocks) as f64
            }),
            Rival::Lmetric => self.least(|view| prefill(view) * (view.requests + 1) as f64),
        }
    }

    fn least(&self, cost: impl Fn(&View) -> f64) -> usize {
        let workers = (self.turn..self.workers.len()).chain(0..self.turn);
        let costs = workers.map(|worker| (cost(&self.workers[worker]), worker));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a worker").1
    }
}

impl Router for RivalRouter {
    fn advertise(&mut self, worker: usize, message: &Advertisement, _: Duration) {
        let view = &mut self.workers[worker];
        self.index.apply(view.id, message).expect("no advertisement is lost");
        view.queued = view.unfinished.min(message.load.unwrap_or_default().queued_prefill_tokens as usize);
    }

    fn route(&mut self, request: usize, prompt: &HashedPrompt, _: Duration) -> Option<Placement> {
        let (depths, length) = (self.index.depths(prompt), prompt.tokens().len());
        let counted = if matches!(self.rule, Rival::Dynamo { .. }) { length } else { 0 };
        let edges = (BLOCK_TOKENS..=counted).step_by(BLOCK_TOKENS);
        let blocks = Vec::from_iter(edges.map(|edge| prompt.entry(edge).hash));
        let worker = self.choose(length, &blocks, |view| depths.of(view.id));
        self.turn = (self.turn + 1) % self.workers.len();

        let view = &mut self.workers[worker];
        let cached = depths.of(view.id);
        let (uncached, expected) = (length - cached, prompt.entries_after(cached));
        view.requests += 1;
        view.unfinished += uncached;
        view.queued += uncached;
        blocks.iter().for_each(|&block| *view.active_blocks.entry(block).or_default() += 1);
        self.index.expect(view.id, &expected);
        self.dispatches.insert(request, Dispatch { worker, uncached, expected, blocks });
        let holders = self.workers.iter().map(|view| depths.of(view.id)).enumerate();
        Some(Placement {
            worker,
            source: holders.filter(|&(_, depth)| depth > cached).max_by_key(|&(_, depth)| depth),
        })
    }

    fn prefilled(&mut self, request: usize) {
        let dispatch = &self.dispatches[&request];
        let view = &mut self.workers[dispatch.worker];
        view.unfinished -= dispatch.uncached;
        view.queued = view.queued.min(view.unfinished);
        self.index.stop_expecting(view.id, &dispatch.expected);
    }

    fn finish(&mut self, request: usize, _: Duration) {
        let dispatch = self.dispatches.remove(&request).expect("the request was routed");
        let view = &mut self.workers[dispatch.worker];
        view.requests -= 1;
        for block in dispatch.blocks {
            if let Some(users @ 2..) = view.active_blocks.remove(&block) {
                view.active_blocks.insert(block, users - 1);
            }
        }
    }
}
