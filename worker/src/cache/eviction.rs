//! Giving up what is least likely to save time.

use reprise_engine::{PAGE_TOKENS, PageId, Pool};

use super::Cache;
use super::checkpoints::{CheckpointId, Score};
use super::tree::NodeId;

impl Cache {
    /// For memory that has been promised to a lease.
    pub(super) fn take(&mut self, pool: Pool) -> PageId {
        while !self.memory.fits(pool) {
            if let Some((lowest, _)) = self.checkpoints.lowest(self.clock) {
                self.evict_checkpoint(lowest);
            } else {
                let &(_, oldest) = self.idle_leaves.first().expect("what no lease holds can be freed");
                self.remove_leaf(oldest).inspect(|&parent| self.let_go(parent));
            }
        }
        self.memory.take(pool)
    }

    /// For memory that a checkpoint with this score would like.
    pub(super) fn take_if_worth(&mut self, pool: Pool, score: Score) -> Option<PageId> {
        while !self.memory.fits(pool) {
            let (lowest, _) = self.checkpoints.lowest(self.clock).filter(|(_, lowest)| *lowest < score)?;
            self.evict_checkpoint(lowest);
        }
        Some(self.memory.take(pool))
    }

    /// Call when a node may have lost its last pin, child or checkpoint. A dense model's leaf waits its
    /// turn for eviction. Any other is of no use without a checkpoint, and nor may its parent be.
    pub(super) fn let_go(&mut self, node: NodeId) {
        let mut next = Some(node);
        while let Some(id) = next.take() {
            let node = &self.tree[id];
            if node.pins == 0 && node.is_leaf() && node.checkpoints.is_empty() {
                if self.footprint.is_dense() || node.awaits_parcel {
                    self.idle_leaves.insert((node.last_used, id));
                } else {
                    next = self.remove_leaf(id);
                }
            }
        }
    }

    /// Returns its parent.
    pub(super) fn remove_leaf(&mut self, leaf: NodeId) -> Option<NodeId> {
        let node = self.tree.remove_leaf(leaf);
        self.idle_leaves.remove(&(node.last_used, leaf));
        self.changes.removed.extend(node.entries(node.advertised));
        self.memory.free(Pool::Pages, [node.page]);
        node.parent.node()
    }

    fn evict_checkpoint(&mut self, id: CheckpointId) {
        let (node, position) = (self.checkpoints[id].node, self.checkpoints[id].position);
        let checkpoint = self.checkpoints.remove(&self.tree[node].place(position), id);
        self.memory.free(Pool::States, checkpoint.state);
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
