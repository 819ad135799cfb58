//! Moving a resumable position out of a cache, and into another.
//!
//! It travels in chunks. Each is found or stored by its tokens in one call, so a transfer holds no
//! memory between steps: if the cache has changed too much meanwhile, the transfer simply fails.

use std::cmp::Reverse;
use std::ops::Range;

use reprise_engine::{CachePool, PAGE_TOKENS, PageId};

use super::ladder::{Ladder, Tier};
use super::tree::{Namespace, NodeId, Parent};
use super::{Cache, Footprint, Lease};

/// A busy replica copies one chunk of a transfer between two steps. This many take about 5 ms.
const CHUNK_BYTES: usize = 32 << 20;
/// The ends of the reply and of the prompt, and the start of the last message.
const LATEST_ANCHORS: usize = 3;

/// A page as far as the position `end`, or the state there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub pool: CachePool,
    pub end: usize,
}

impl Item {
    pub fn page(self) -> usize {
        (self.end - 1) / PAGE_TOKENS
    }

    pub fn tokens_in_page(self) -> usize {
        self.end - self.page() * PAGE_TOKENS
    }
}

/// Some pages on the way to a position. The last chunk also has the window and the state there.
#[derive(Clone, Debug)]
pub struct CacheChunk {
    pub items: Vec<Item>,
    tokens: Range<usize>,
    is_last: bool,
}

/// A cached sequence, and the positions in it that are worth having elsewhere, ascending.
#[derive(Clone)]
pub struct Trail {
    pub namespace: Namespace,
    pub tokens: Vec<u32>,
    pub anchors: Vec<usize>,
}

impl Footprint {
    /// What a cache that has the pages before `first_page` needs in order to resume at `position`.
    pub fn cache_chunks(&self, first_page: usize, position: usize) -> Vec<CacheChunk> {
        self.chunks_of(CHUNK_BYTES, first_page, position)
    }

    /// The same in chunks of about `bytes`.
    pub fn chunks_of(&self, bytes: usize, first_page: usize, position: usize) -> Vec<CacheChunk> {
        let (end_page, first_window_page) =
            (position.div_ceil(PAGE_TOKENS), self.first_window_page(position));
        let items = |pool, pages: Range<usize>| {
            pages.map(move |page| Item { pool, end: position.min((page + 1) * PAGE_TOKENS) })
        };
        let cache_chunk = |pages: Range<usize>, is_last| CacheChunk {
            tokens: pages.start * PAGE_TOKENS..position.min(pages.end * PAGE_TOKENS),
            items: items(CachePool::Pages, pages).collect(),
            is_last,
        };
        let last_start = first_window_page.min(end_page - 1);
        let mut last = cache_chunk(last_start..end_page, true);
        last.items.extend(items(CachePool::WindowPages, first_window_page..end_page));
        last.items
            .extend(self.has(CachePool::States).then_some(Item { pool: CachePool::States, end: position }));

        let pages = bytes.div_ceil(self.bytes(CachePool::Pages));
        let starts = (first_page..last_start).step_by(pages);
        starts.map(|start| cache_chunk(start..last_start.min(start + pages), false)).chain([last]).collect()
    }
}

impl Cache {
    /// Where the items of a chunk for the end of `tokens` are, if that position is resumable.
    pub fn locate(&self, namespace: &Namespace, tokens: &[u32], items: &[Item]) -> Option<Vec<PageId>> {
        let found =
            Some(self.find(namespace, tokens)).filter(|found| found.resumption.position == tokens.len())?;
        let ids = items.iter().map(|item| match item.pool {
            CachePool::Pages => Some(self.tree[found.path[item.page()]].page),
            CachePool::WindowPages => Some(self.tree[found.path[item.page()]].window?.page),
            CachePool::States => self.checkpoints[found.checkpoint?].state,
        });
        ids.collect()
    }

    /// Enters a chunk for the end of `tokens` as if it had been evaluated, and returns where its items
    /// must be written, straight after the chores. `None` if earlier pages are gone or room is short.
    pub fn receive(
        &mut self,
        namespace: &Namespace,
        tokens: &[u32],
        cache_chunk: &CacheChunk,
    ) -> Option<Vec<PageId>> {
        let (path, matched) = self.walk(namespace, &tokens[..cache_chunk.tokens.start]);
        if matched < cache_chunk.tokens.start || !self.can_start(&path, cache_chunk.tokens.end) {
            return None;
        }
        for &node in &path {
            self.pin(node);
            self.tree[node].awaits_chunk = false;
        }
        let mut lease = Lease::new(namespace.clone(), path, Ladder::new(self.footprint, tokens, |_| false));
        assert!(self.reserve(&mut lease, cache_chunk.tokens.end), "the pages were counted above");
        let mut ids = Vec::from(lease.spare_pages.clone());
        for item in &cache_chunk.items[ids.len()..] {
            let id = self.take(&lease, item.pool);
            ids.push(id);
            match item.pool {
                CachePool::States => lease.state = Some(id),
                _ => lease.spare_window_pages.push_back(id),
            }
        }
        self.append(&mut lease, &tokens[cache_chunk.tokens.clone()]);
        if self.footprint.is_dense() {
            let edges =
                (cache_chunk.tokens.start + PAGE_TOKENS..=cache_chunk.tokens.end).step_by(PAGE_TOKENS);
            edges.for_each(|edge| self.mark(&lease, edge, None));
        }
        if cache_chunk.is_last {
            self.held += self.footprint.workspace();
            lease.ladder.end_reply(lease.tokens);
            self.end_lease(lease);
        } else {
            self.tree[lease.path[lease.path.len() - 1]].awaits_chunk = true;
            self.leave(&lease.path);
        }
        Some(ids)
    }

    /// Gives up the pages of a transfer that will not be finished, unless they are of use as they are.
    pub fn abandon(&mut self, namespace: &Namespace, tokens: &[u32]) {
        let (path, _) = self.walk(namespace, tokens);
        path.iter().for_each(|&node| self.tree[node].awaits_chunk = false);
        path.last().inspect(|&&last| self.let_go(last));
    }

    /// The sequences that have ended since the last call.
    pub fn take_trails(&mut self) -> impl Iterator<Item = Trail> {
        let (endings, cache) = (std::mem::take(&mut self.endings), &*self);
        endings.into_iter().filter(|&node| cache.tree.contains(node)).map(|node| cache.trail(node))
    }

    /// Every cached sequence, most recently used first.
    pub fn all_trails(&self) -> impl Iterator<Item = Trail> {
        let mut leaves: Vec<_> = self.tree.nodes().filter(|(_, node)| node.is_leaf()).collect();
        leaves.sort_by_key(|(_, node)| Reverse(node.last_used));
        leaves.into_iter().map(|(leaf, _)| self.trail(leaf))
    }

    fn trail(&self, last: NodeId) -> Trail {
        let nodes: Vec<_> = self.tree.path_to(last).into_iter().map(|node| &self.tree[node]).collect();
        let Parent::Root(namespace) = nodes[0].parent.clone() else {
            unreachable!("a path starts at a root")
        };
        let tokens: Vec<_> = nodes.iter().flat_map(|node| node.tokens()).copied().collect();

        let checkpoints = nodes.iter().flat_map(|node| &node.checkpoints).map(|&id| &self.checkpoints[id]);
        let checkpoints = checkpoints.filter(|checkpoint| checkpoint.appraisal.tier == Tier::Anchor);
        let mut anchors: Vec<_> =
            checkpoints.map(|checkpoint| (checkpoint.position, checkpoint.appraisal.shared)).collect();
        if self.footprint.is_dense() {
            let tails = nodes
                .iter()
                .flat_map(|node| node.positions(node.advertised))
                .filter(|tail| tail % PAGE_TOKENS > 0);
            anchors.extend(
                tails
                    .filter(|&tail| tail < tokens.len())
                    .chain([tokens.len()])
                    .map(|position| (position, false)),
            );
        }
        anchors.sort_unstable();
        let first_late = anchors.len().saturating_sub(LATEST_ANCHORS);
        let kept = anchors.iter().enumerate().filter(|&(index, &(_, shared))| shared || index >= first_late);
        Trail { namespace, tokens, anchors: kept.map(|(_, &(position, _))| position).collect() }
    }
}
