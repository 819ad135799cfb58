//! Moving a resumable position out of a cache, and into another.
//!
//! It travels in parcels. Each is found or stored by its tokens in one call, so a transfer holds no
//! memory between steps: if the cache has changed too much meanwhile, the transfer simply fails.

use std::cmp::Reverse;
use std::ops::Range;

use reprise_engine::{PAGE_TOKENS, PageId, Pool};

use super::ladder::{Ladder, Tier};
use super::tree::{Namespace, NodeId, Parent};
use super::{Cache, Footprint, Lease};

/// A busy replica copies one parcel of a transfer between two steps. This many take about 5 ms.
const PARCEL_BYTES: usize = 32 << 20;
/// The ends of the reply and of the prompt, and the start of the last message.
const LATEST_ANCHORS: usize = 3;

/// A page as far as the position `end`, or the state there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub pool: Pool,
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

/// Some pages on the way to a position. The last parcel also has the window and the state there.
#[derive(Clone, Debug)]
pub struct Parcel {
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
    pub fn parcels(&self, first_page: usize, position: usize) -> Vec<Parcel> {
        self.parcels_of(PARCEL_BYTES, first_page, position)
    }

    /// The same in parcels of about `bytes`.
    pub fn parcels_of(&self, bytes: usize, first_page: usize, position: usize) -> Vec<Parcel> {
        let (end_page, first_window_page) =
            (position.div_ceil(PAGE_TOKENS), self.first_window_page(position));
        let items = |pool, pages: Range<usize>| {
            pages.map(move |page| Item { pool, end: position.min((page + 1) * PAGE_TOKENS) })
        };
        let parcel = |pages: Range<usize>, is_last| Parcel {
            tokens: pages.start * PAGE_TOKENS..position.min(pages.end * PAGE_TOKENS),
            items: items(Pool::Pages, pages).collect(),
            is_last,
        };
        let last_start = first_window_page.min(end_page - 1);
        let mut last = parcel(last_start..end_page, true);
        last.items.extend(items(Pool::WindowPages, first_window_page..end_page));
        last.items.extend(self.has(Pool::States).then_some(Item { pool: Pool::States, end: position }));

        let pages = bytes.div_ceil(self.bytes(Pool::Pages));
        let starts = (first_page..last_start).step_by(pages);
        starts.map(|start| parcel(start..last_start.min(start + pages), false)).chain([last]).collect()
    }
}

impl Cache {
    /// Where the items of a parcel for the end of `tokens` are, if that position is resumable.
    pub fn locate(&self, namespace: &Namespace, tokens: &[u32], items: &[Item]) -> Option<Vec<PageId>> {
        let found =
            Some(self.find(namespace, tokens)).filter(|found| found.resumption.position == tokens.len())?;
        let ids = items.iter().map(|item| match item.pool {
            Pool::Pages => Some(self.tree[found.path[item.page()]].page),
            Pool::WindowPages => Some(self.tree[found.path[item.page()]].window?.page),
            Pool::States => self.checkpoints[found.checkpoint?].state,
        });
        ids.collect()
    }

    /// Enters a parcel for the end of `tokens` as if it had been evaluated, and returns where its items
    /// must be written, straight after the chores. `None` if earlier pages are gone or room is short.
    pub fn receive(&mut self, namespace: &Namespace, tokens: &[u32], parcel: &Parcel) -> Option<Vec<PageId>> {
        let (path, matched) = self.walk(namespace, &tokens[..parcel.tokens.start]);
        if matched < parcel.tokens.start || !self.can_start(&path, parcel.tokens.end) {
            return None;
        }
        for &node in &path {
            self.pin(node);
            self.tree[node].awaits_parcel = false;
        }
        let mut lease = Lease::new(namespace.clone(), path, Ladder::new(self.footprint, tokens, |_| false));
        assert!(self.reserve(&mut lease, parcel.tokens.end), "the pages were counted above");
        let mut ids = Vec::from(lease.spare_pages.clone());
        for item in &parcel.items[ids.len()..] {
            let id = self.take(&lease, item.pool);
            ids.push(id);
            match item.pool {
                Pool::States => lease.state = Some(id),
                _ => lease.spare_window_pages.push_back(id),
            }
        }
        self.append(&mut lease, &tokens[parcel.tokens.clone()]);
        if self.footprint.is_dense() {
            let edges = (parcel.tokens.start + PAGE_TOKENS..=parcel.tokens.end).step_by(PAGE_TOKENS);
            edges.for_each(|edge| self.mark(&lease, edge, None));
        }
        if parcel.is_last {
            self.held += self.footprint.workspace();
            lease.ladder.end_reply(lease.tokens);
            self.end_lease(lease);
        } else {
            self.tree[lease.path[lease.path.len() - 1]].awaits_parcel = true;
            self.leave(&lease.path);
        }
        Some(ids)
    }

    /// Gives up the pages of a transfer that will not be finished, unless they are of use as they are.
    pub fn abandon(&mut self, namespace: &Namespace, tokens: &[u32]) {
        let (path, _) = self.walk(namespace, tokens);
        path.iter().for_each(|&node| self.tree[node].awaits_parcel = false);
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
