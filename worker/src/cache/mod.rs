//! One replica's KV cache, which is also its prefix cache: pages in a radix tree, and checkpoints among them.
//!
//! A running sequence writes straight into the tree, so whatever it has evaluated is there for others
//! from the next step on, and it leaves everything behind when it ends.
//!
//! A dense model resumes wherever its pages reach. Window and recurrent layers cannot be rolled back,
//! so those models resume at checkpoints, and their pages are kept only for a checkpoint's sake.

#[cfg(test)]
mod audit;
mod checkpoints;
mod eviction;
mod find;
mod footprint;
mod ladder;
mod lease;
mod marks;
mod memory;
mod offer;
mod pages;
mod pending;
mod shares;
mod transfer;
mod tree;

use std::collections::{BTreeSet, HashSet};

use checkpoints::Checkpoints;
pub use find::Resumption;
pub use footprint::Footprint;
pub use lease::Lease;
pub use memory::Chore;
use memory::Memory;
pub use offer::Speeds;
pub use pending::PendingPrefix;
use reprise_engine::{CachePool, PAGE_TOKENS};
use reprise_proto::{CacheEntry, Owner};
pub use shares::Shares;
pub use transfer::{CacheChunk, Item, Trail};
pub use tree::{Namespace, common_prefix};
use tree::{NodeId, Tree};

const _: () = assert!(PAGE_TOKENS == reprise_proto::BLOCK_TOKENS, "a full page is advertised as one block");

pub struct Cache {
    footprint: Footprint,
    control_tokens: HashSet<u32>,
    memory: Memory,
    tree: Tree,
    checkpoints: Checkpoints,
    /// Leaves that nobody is using and no checkpoint keeps, by owner, and least recently used first.
    idle_leaves: BTreeSet<(Owner, u64, NodeId)>,
    /// The bytes of each owner's pages and checkpoints.
    shares: Shares,
    /// Bytes that leases may not be promised just now.
    pub(crate) spared: usize,
    /// The bytes promised to leases. All others are free or can be freed.
    held: usize,
    /// Counts the sequences that have started.
    clock: u64,
    changes: Changes,
    /// Where sequences have ended since [`Cache::take_trails`].
    endings: Vec<NodeId>,
}

/// What routers have yet to hear of.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<CacheEntry>,
    pub removed: Vec<CacheEntry>,
}

impl Cache {
    /// `control_tokens` show where messages start.
    pub fn new(model_id: String, control_tokens: HashSet<u32>, footprint: Footprint, budget: usize) -> Self {
        Self {
            footprint,
            control_tokens,
            memory: Memory::new(footprint, budget),
            tree: Tree::new(model_id),
            checkpoints: Checkpoints::default(),
            idle_leaves: BTreeSet::new(),
            shares: Shares::default(),
            spared: 0,
            held: footprint.headroom(),
            clock: 0,
            changes: Changes::default(),
            endings: Vec::new(),
        }
    }

    /// The budget, counted in tokens of pages.
    pub fn capacity_tokens(&self) -> usize {
        self.memory.budget / self.footprint.bytes(CachePool::Pages) * PAGE_TOKENS
    }

    pub fn used_tokens(&self) -> usize {
        self.memory.used() / self.footprint.bytes(CachePool::Pages) * PAGE_TOKENS
    }

    /// Used, and the budget.
    pub fn bytes(&self) -> (u64, u64) {
        (self.memory.used() as u64, self.memory.budget as u64)
    }

    /// What running sequences have been promised, which cannot be evicted.
    pub fn held_tokens(&self) -> usize {
        self.held / self.footprint.bytes(CachePool::Pages) * PAGE_TOKENS
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub fn take_chores(&mut self) -> impl Iterator<Item = Chore> {
        self.memory.chores.drain(..)
    }
}
