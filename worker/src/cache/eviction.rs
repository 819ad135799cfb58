//! Giving up what is least likely to save time, from the owners that hold more than their share.

use std::collections::HashSet;
use std::iter::once;

use reprise_engine::{CachePool, PAGE_TOKENS, PageId};
use reprise_proto::Owner;
use slotmap::KeyData;

use super::checkpoints::Score;
use super::tree::{CheckpointId, NodeId};
use super::{Cache, Lease};

enum Victim {
    Checkpoint(CheckpointId),
    Leaf(NodeId),
}

impl Cache {
    /// For memory that has been promised to a lease.
    pub(super) fn take(&mut self, lease: &Lease, pool: CachePool) -> PageId {
        while !self.memory.fits(pool) {
            let victim = self
                .victim(self.excessive())
                .or_else(|| self.victim(once(Owner::of(&lease.namespace))))
                .or_else(|| self.victim(self.shares.owners()));
            self.evict(victim.expect("what no lease holds can be freed"));
        }
        self.memory.take(pool)
    }

    /// For memory that a checkpoint of `owner` with this score would like.
    pub(super) fn take_if_worth(&mut self, owner: Owner, pool: CachePool, score: Score) -> Option<PageId> {
        while !self.memory.fits(pool) {
            let own = || self.checkpoints.lowest(once(owner), self.clock);
            let lowest = self.checkpoints.lowest(self.excessive(), self.clock).or_else(own);
            self.evict_checkpoint(lowest.filter(|(_, lowest)| *lowest < score)?.0);
        }
        Some(self.memory.take(pool))
    }

    /// Gives up all that the `retired` have and no lease holds, and has the engine drop its contents.
    pub fn purge(&mut self, retired: &HashSet<Owner>) {
        let (used, owners) =
            (self.memory.used(), self.shares.owners().filter(|owner| retired.contains(owner)));
        for owner in Vec::from_iter(owners) {
            while let Some(victim) = self.victim(once(owner)) {
                self.evict(victim);
            }
        }
        if self.memory.used() < used {
            self.memory.discard_down_to(0);
        }
    }

    /// The bytes that some owners hold and are promised.
    pub fn kept_for(&self, counts: impl Fn(Owner) -> bool) -> usize {
        self.shares.kept_for(self.memory.budget as u64, counts) as usize
    }

    fn excessive(&self) -> impl Iterator<Item = Owner> + Clone {
        self.shares.excessive(self.memory.budget as u64)
    }

    fn victim(&self, owners: impl Iterator<Item = Owner> + Clone) -> Option<Victim> {
        if let Some((lowest, _)) = self.checkpoints.lowest(owners.clone(), self.clock) {
            return Some(Victim::Checkpoint(lowest));
        }
        // The default id is the greatest.
        let least_id = NodeId::from(KeyData::from_ffi(0));
        let oldest_of =
            |owner| self.idle_leaves.range((owner, 0, least_id)..).next().filter(|leaf| leaf.0 == owner);
        owners.filter_map(oldest_of).min_by_key(|&&(_, used, _)| used).map(|&(.., leaf)| Victim::Leaf(leaf))
    }

    fn evict(&mut self, victim: Victim) {
        match victim {
            Victim::Checkpoint(id) => self.evict_checkpoint(id),
            Victim::Leaf(leaf) => _ = self.remove_leaf(leaf).inspect(|&parent| self.let_go(parent)),
        }
    }

    /// For an item that was in the tree.
    pub(super) fn free(&mut self, owner: Owner, pool: CachePool, id: Option<PageId>) {
        self.shares.remove(owner, id.map_or(0, |_| self.footprint.bytes(pool) as u64));
        self.memory.free(pool, id);
    }

    /// Call when a node may have lost its last pin, child or checkpoint. A dense model's leaf waits its
    /// turn for eviction. Any other is of no use without a checkpoint, and nor may its parent be.
    pub(super) fn let_go(&mut self, node: NodeId) {
        let mut next = Some(node);
        while let Some(id) = next.take() {
            let node = &self.tree[id];
            if node.pins == 0 && node.is_leaf() && node.checkpoints.is_empty() {
                if self.footprint.is_dense() || node.awaits_chunk {
                    self.idle_leaves.insert((node.owner, node.last_used, id));
                } else {
                    next = self.remove_leaf(id);
                }
            }
        }
    }

    /// Returns its parent.
    pub(super) fn remove_leaf(&mut self, leaf: NodeId) -> Option<NodeId> {
        let node = self.tree.remove_leaf(leaf);
        self.idle_leaves.remove(&(node.owner, node.last_used, leaf));
        self.changes.removed.extend(node.entries(node.advertised));
        self.free(node.owner, CachePool::Pages, Some(node.page));
        node.parent.node()
    }

    fn evict_checkpoint(&mut self, id: CheckpointId) {
        let (node, position) = (self.checkpoints[id].node, self.checkpoints[id].position);
        let checkpoint = self.checkpoints.remove(&self.tree[node].place(position), id);
        self.free(checkpoint.owner, CachePool::States, checkpoint.state);
        self.changes.removed.push(self.tree[node].entry(position));
        self.tree[node].checkpoints.retain(|&other| other != id);

        let mut page = Some(node);
        for _ in self.footprint.first_window_page(position)..position.div_ceil(PAGE_TOKENS) {
            let held = page.expect("the window lies within the sequence");
            self.release_window_page(held);
            page = self.tree[held].parent.node();
        }
        self.let_go(node);
    }
}
