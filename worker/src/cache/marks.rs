//! Making positions resumable, and telling routers of them.

use std::cmp::Reverse;

use reprise_engine::{CachePool, PAGE_TOKENS, PageId};
use reprise_proto::Owner;

use super::checkpoints::{Checkpoint, Score};
use super::tree::NodeId;
use super::{Cache, Lease};

impl Cache {
    /// Chooses the positions to mark on the way to `end`. A state is saved only if there is room for it,
    /// or if it is worth more than what would have to go.
    pub(super) fn plan_marks(&mut self, lease: &mut Lease, end: usize) {
        lease.planned.extend(lease.ladder.positions(lease.tokens + 1..=end).map(|position| (position, None)));
        if lease.planned.is_empty() {
            return;
        }
        self.reappraise(lease, end);
        if self.footprint.has(CachePool::States) {
            let appraise = |position| lease.ladder.appraise(position, end);
            lease.planned.sort_by_key(|&(position, _)| {
                Reverse((appraise(position).worth, appraise(position).spacing))
            });
            lease.planned.retain_mut(|(position, state)| {
                let score = Score::new(&appraise(*position), self.clock, self.clock);
                *state = self.take_if_worth(Owner::of(&lease.namespace), CachePool::States, score);
                state.is_some()
            });
        }
    }

    /// Makes an evaluated position known as resumable. `state` is the recurrent state there, and the
    /// lease still holds the window behind it.
    pub(super) fn mark(&mut self, lease: &Lease, position: usize, state: Option<PageId>) {
        let path = &lease.path[..position.div_ceil(PAGE_TOKENS)];
        let Some(&node) = path.last() else { return self.memory.free(CachePool::States, state) };
        if self.footprint.is_dense() {
            return self.advertise(node, 1 << ((position - 1) % PAGE_TOKENS));
        }
        let (place, appraisal) =
            (self.tree[node].place(position), lease.ladder.appraise(position, lease.tokens));
        if let Some(existing) = self.checkpoints.at(&place) {
            self.checkpoints.reappraise(existing, appraisal, self.clock);
            return self.memory.free(CachePool::States, state);
        }
        self.hold_window(path, position);
        let owner = self.tree[node].owner;
        self.shares.add(owner, state.map_or(0, |_| self.footprint.bytes(CachePool::States) as u64));
        let checkpoint = Checkpoint { owner, node, position, state, appraisal, last_used: self.clock };
        let id = self.checkpoints.insert(place, checkpoint);
        self.tree[node].checkpoints.push(id);
        self.changes.added.push(self.tree[node].entry(position));
    }

    /// Moves the ladder along with a sequence that has `length` tokens.
    pub(super) fn reappraise(&mut self, lease: &Lease, length: usize) {
        for &id in lease.path.iter().flat_map(|&node| &self.tree[node].checkpoints) {
            let appraisal = lease.ladder.appraise(self.checkpoints[id].position, length);
            self.checkpoints.reappraise(id, appraisal, self.clock);
        }
    }

    pub(super) fn advertise(&mut self, node: NodeId, mask: u64) {
        let node = &mut self.tree[node];
        self.changes.added.extend(node.entries(mask & !node.advertised));
        node.advertised |= mask;
    }
}
