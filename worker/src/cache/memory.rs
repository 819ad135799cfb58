//! One byte budget over the engine's three pools.

use reprise_engine::{CachePool, PageId};

use super::Footprint;

/// For the engine to do, in order, before the next batch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chore {
    Copy { pool: CachePool, from: PageId, to: PageId, tokens: usize },
    Discard(CachePool, PageId),
}

#[derive(Default)]
struct Items {
    /// Unused, but still taking memory.
    free: Vec<PageId>,
    discarded: Vec<PageId>,
    issued: u32,
}

pub struct Memory {
    footprint: Footprint,
    pub budget: usize,
    used: usize,
    /// What is used, and what is free but not discarded.
    resident: usize,
    pools: [Items; CachePool::ALL.len()],
    pub chores: Vec<Chore>,
}

impl Memory {
    pub fn new(footprint: Footprint, budget: usize) -> Self {
        Self { footprint, budget, used: 0, resident: 0, pools: Default::default(), chores: Vec::new() }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn fits(&self, pool: CachePool) -> bool {
        self.used + self.footprint.bytes(pool) <= self.budget
    }

    /// The item must fit. One that has just been freed is the first to be taken again.
    pub fn take(&mut self, pool: CachePool) -> PageId {
        assert!(self.fits(pool));
        self.used += self.footprint.bytes(pool);
        if let Some(id) = self.pools[pool as usize].free.pop() {
            return id;
        }
        self.resident += self.footprint.bytes(pool);
        self.discard_down_to(self.budget);
        let items = &mut self.pools[pool as usize];
        items.discarded.pop().unwrap_or_else(|| {
            items.issued += 1;
            PageId(items.issued - 1)
        })
    }

    /// Discards free items until no more than `bytes` are resident, or none is left.
    pub fn discard_down_to(&mut self, bytes: usize) {
        for pool in CachePool::ALL {
            let items = &mut self.pools[pool as usize];
            while self.resident > bytes
                && let Some(id) = items.free.pop()
            {
                self.resident -= self.footprint.bytes(pool);
                self.chores.push(Chore::Discard(pool, id));
                items.discarded.push(id);
            }
        }
    }

    pub fn free(&mut self, pool: CachePool, ids: impl IntoIterator<Item = PageId>) {
        for id in ids {
            self.used -= self.footprint.bytes(pool);
            self.pools[pool as usize].free.push(id);
        }
    }

    /// Panics unless `in_use` and the unused items are each item of each pool, once.
    #[cfg(test)]
    pub fn audit(&self, in_use: [Vec<PageId>; CachePool::ALL.len()]) {
        let (mut used, mut free) = (0, 0);
        for ((pool, items), mut ids) in CachePool::ALL.into_iter().zip(&self.pools).zip(in_use) {
            used += ids.len() * self.footprint.bytes(pool);
            free += items.free.len() * self.footprint.bytes(pool);
            ids.extend(items.free.iter().chain(&items.discarded));
            ids.sort();
            assert!(ids.into_iter().eq((0..items.issued).map(PageId)), "{pool:?}: one is lost or used twice");
        }
        assert_eq!((self.used, self.resident), (used, used + free));
        assert!(self.resident <= self.budget);
    }
}
