//! The disk tier without files: the same items, given up in the same order, advertised alike.

use std::collections::VecDeque;

use ahash::AHashMap;
use reprise_control_plane::HashedPrompt;
use reprise_engine::PAGE_TOKENS;
use reprise_proto::CacheEntry;
use reprise_worker::cache::{Changes, Footprint};

/// A page, or the checkpoint at a position.
type Name = (u64, bool);

struct File {
    used: u64,
    bytes: usize,
    /// The position that it makes resumable.
    entry: Option<CacheEntry>,
}

pub struct Disk {
    footprint: Footprint,
    limit: usize,
    bytes: usize,
    files: AHashMap<Name, File>,
    /// Oldest first. A use that has been outdone by a later one is skipped when its turn comes.
    uses: VecDeque<(u64, Name)>,
    clock: u64,
    /// By block edge, the depths of resumable positions between it and the next.
    tails: AHashMap<u64, Vec<u32>>,
    pub changes: Changes,
}

impl Disk {
    pub fn new(footprint: Footprint, limit: usize) -> Self {
        let (files, uses, tails, changes) = Default::default();
        Self { footprint, limit, bytes: 0, files, uses, clock: 0, tails, changes }
    }

    /// The deepest resumable position in `prompt` up to `limit`, or 0.
    pub fn deepest(&self, prompt: &HashedPrompt, limit: usize) -> usize {
        let has = |&depth: &usize| {
            depth <= limit && self.files.contains_key(&(prompt.entry(depth).hash, !self.footprint.is_dense()))
        };
        let deepest = (0..limit + 1).step_by(PAGE_TOKENS).rev().find_map(|edge| {
            let tails = self.tails.get(&prompt.entry(edge).hash).into_iter().flatten();
            tails.map(|&depth| depth as usize).chain([edge]).filter(has).max()
        });
        deepest.unwrap_or(0)
    }

    /// Stores a sequence from its end back, so that a page outlives what depends on it. Returns the
    /// bytes that were new.
    pub fn write(&mut self, sequence: &HashedPrompt, anchors: &[usize]) -> usize {
        let (is_dense, before) = (self.footprint.is_dense(), self.bytes);
        let page_bytes = self.footprint.bytes(reprise_engine::CachePool::Pages);
        for &anchor in anchors {
            let entry = sequence.entry(anchor);
            let bytes = page_bytes + self.footprint.checkpoint_bytes();
            self.store((entry.hash, !is_dense), bytes, Some(entry));
        }
        for edge in (PAGE_TOKENS..anchors.last().copied().unwrap_or(0)).step_by(PAGE_TOKENS).rev() {
            let entry = sequence.entry(edge);
            self.store((entry.hash, false), page_bytes, is_dense.then_some(entry));
        }
        let written = self.bytes - before;
        self.shrink();
        written
    }

    fn store(&mut self, name: Name, bytes: usize, entry: Option<CacheEntry>) {
        self.clock += 1;
        self.uses.push_back((self.clock, name));
        if self.files.insert(name, File { used: self.clock, bytes, entry }).is_none() {
            self.bytes += bytes;
            self.changes.added.extend(entry);
            if let Some(tail) = entry.filter(is_tail) {
                self.tails.entry(tail.blocks_hash).or_default().push(tail.depth);
            }
        }
    }

    fn shrink(&mut self) {
        while self.bytes > self.limit
            && let Some((used, name)) = self.uses.pop_front()
        {
            if self.files[&name].used == used
                && let Some(File { bytes, entry, .. }) = self.files.remove(&name)
            {
                self.bytes -= bytes;
                self.changes.removed.extend(entry);
                entry.filter(is_tail).inspect(|tail| self.forget_tail(tail));
            }
        }
        if self.uses.len() > 4 * self.files.len() {
            self.uses.retain(|(used, name)| self.files[name].used == *used);
        }
    }

    fn forget_tail(&mut self, tail: &CacheEntry) {
        let depths = self.tails.entry(tail.blocks_hash).or_default();
        depths.iter().position(|&depth| depth == tail.depth).map(|index| depths.swap_remove(index));
        if depths.is_empty() {
            self.tails.remove(&tail.blocks_hash);
        }
    }
}

fn is_tail(entry: &CacheEntry) -> bool {
    entry.hash != entry.blocks_hash
}
