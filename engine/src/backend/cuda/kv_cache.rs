//! The KV cache's memory, which two pools share without gaps.
//!
//! Pages lie from its start up, and window pages or states from its end down. An item gets a *slot* when it
//! is first used. When it is discarded the pool's last item moves into that slot, so that all free memory
//! lies between the two pools, for either to take.

use bytemuck::{Pod, Zeroable};

use super::gpu::Gpu;
use super::memory::{Address, Buffer};
use crate::{CachePool, Error, PageId, Result};

/// Where the items of a pool are, for a kernel. As `Items` in `common.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Items {
    first: Address,
    stride: isize,
}

#[derive(Default)]
struct Slots {
    item_bytes: usize,
    of_items: Vec<Option<u32>>,
    owners: Vec<PageId>,
}

#[derive(Default)]
pub struct KvCache {
    memory: Buffer,
    bytes: usize,
    slots: [Slots; CachePool::ALL.len()],
}

impl KvCache {
    /// The pools share the room of the largest. All that they held is lost.
    pub fn reserve(&mut self, gpu: &Gpu, pool: CachePool, item_bytes: usize, count: usize) -> Result<()> {
        let rival = if pool == CachePool::States { CachePool::WindowPages } else { CachePool::States };
        if pool != CachePool::Pages && self.slots[rival as usize].item_bytes > 0 {
            return Err(Error::unsupported("a model with windows and recurrent layers on a GPU", "either"));
        }
        (self.memory, self.bytes) = (Buffer::default(), 0);
        gpu.require("the cache", count.saturating_mul(item_bytes) as u64)?;
        self.slots[pool as usize] = Slots { item_bytes, of_items: vec![None; count], owners: Vec::new() };
        for slots in &mut self.slots {
            slots.of_items.fill(None);
            slots.owners.clear();
        }
        // A budget that buys `count` items of a pool is less than one more.
        let room = self.slots.iter().map(|slots| (slots.of_items.len() + 1) * slots.item_bytes);
        self.bytes = room.max().unwrap_or(0).next_multiple_of(256);
        self.memory = Buffer::new(gpu, self.bytes)?;
        Ok(())
    }

    pub fn has(&self, pool: CachePool) -> bool {
        self.slots[pool as usize].item_bytes > 0
    }

    /// The part of each item that starts `offset` bytes into it.
    pub fn items(&self, pool: CachePool, offset: usize) -> Items {
        let (first, second) = (self.offset(pool, 0), self.offset(pool, 1));
        Items {
            first: self.memory.address().at::<u8>(first + offset),
            stride: second as isize - first as isize,
        }
    }

    /// It holds until the next discard.
    pub fn slot(&mut self, pool: CachePool, id: PageId) -> u32 {
        let own = &mut self.slots[pool as usize];
        if let Some(slot) = own.of_items[id.index()] {
            return slot;
        }
        let slot = own.owners.len() as u32;
        own.of_items[id.index()] = Some(slot);
        own.owners.push(id);
        let used: usize = self.slots.iter().map(|slots| slots.owners.len() * slots.item_bytes).sum();
        assert!(used <= self.bytes, "the pools together exceed the room of the largest");
        slot
    }

    pub fn copy(&mut self, gpu: &Gpu, pool: CachePool, from: PageId, to: PageId) -> Result<()> {
        let (from, to) = (self.slot(pool, from), self.slot(pool, to));
        self.copy_slot(gpu, pool, from, to)
    }

    pub fn discard(&mut self, gpu: &Gpu, pool: CachePool, id: PageId) -> Result<()> {
        let own = &mut self.slots[pool as usize];
        let Some(gap) = own.of_items[id.index()].take() else { return Ok(()) };
        own.owners.swap_remove(gap as usize);
        let Some(moved) = own.owners.get(gap as usize) else { return Ok(()) };
        own.of_items[moved.index()] = Some(gap);
        let last = own.owners.len() as u32;
        self.copy_slot(gpu, pool, last, gap)
    }

    pub fn read(&mut self, gpu: &Gpu, pool: CachePool, id: PageId, out: &mut [u8]) -> Result<()> {
        let slot = self.slot(pool, id);
        self.memory.read(gpu, self.offset(pool, slot), out)
    }

    pub fn write(&mut self, gpu: &Gpu, pool: CachePool, id: PageId, bytes: &[u8]) -> Result<()> {
        let slot = self.slot(pool, id);
        self.memory.write(gpu, self.offset(pool, slot), bytes)
    }

    fn copy_slot(&mut self, gpu: &Gpu, pool: CachePool, from: u32, to: u32) -> Result<()> {
        let (from, to) = (self.offset(pool, from), self.offset(pool, to));
        self.memory.copy_within(gpu, from, to, self.slots[pool as usize].item_bytes)
    }

    fn offset(&self, pool: CachePool, slot: u32) -> usize {
        let item_bytes = self.slots[pool as usize].item_bytes;
        let before = slot as usize * item_bytes;
        if pool == CachePool::Pages { before } else { self.bytes - before - item_bytes }
    }
}
