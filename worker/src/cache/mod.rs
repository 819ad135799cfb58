//! One replica's pages: which tokens each holds, who is using it, and which to give up next.
//!
//! A running sequence writes straight into the tree, so whatever it has evaluated is there for others
//! from the next step on, and it leaves everything behind when it ends.

#[cfg(test)]
mod audit;
mod tree;

use std::collections::{BTreeSet, VecDeque};

use reprise_engine::{PAGE_TOKENS, PageId};
use reprise_proto::CacheEntry;
use tree::{NodeId, Parent, Tree};

pub use tree::{Namespace, common_prefix};

const _: () = assert!(PAGE_TOKENS == reprise_proto::BLOCK_TOKENS, "a full page is advertised as one block");

pub struct Cache {
    tree: Tree,
    capacity: usize,
    free: Vec<PageId>,
    /// Leaves that nobody is using, least recently used first.
    evictable: BTreeSet<(u64, NodeId)>,
    /// Pages that leases hold. All others are free or can be freed.
    held: usize,
    clock: u64,
    changes: Changes,
}

/// The longest cached prefix of some tokens. Good until the cache next changes.
pub struct Match {
    namespace: Namespace,
    whole_pages: Vec<NodeId>,
    part: Option<(NodeId, usize)>,
}

impl Match {
    pub fn tokens(&self) -> usize {
        self.whole_pages.len() * PAGE_TOKENS + self.part.map_or(0, |(_, tokens)| tokens)
    }
}

/// A running sequence's hold on its pages. It must go back to [`Cache::release`].
#[must_use]
pub struct Lease {
    namespace: Namespace,
    /// From the root on. The last is open unless it is full.
    path: Vec<NodeId>,
    /// For tokens to come.
    spare: VecDeque<PageId>,
    tokens: usize,
}

impl Lease {
    /// How many tokens have been evaluated.
    pub fn tokens(&self) -> usize {
        self.tokens
    }
}

/// To be done, in order, before the next batch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageCopy {
    pub from: PageId,
    pub to: PageId,
    pub tokens: usize,
}

/// What routers have yet to hear of.
#[derive(Default)]
pub struct Changes {
    pub added: Vec<CacheEntry>,
    pub removed: Vec<CacheEntry>,
}

impl Cache {
    pub fn new(model_id: String, pages: usize) -> Self {
        Self {
            tree: Tree::new(model_id),
            capacity: pages,
            // Taken from the back, so that memory is touched from its start.
            free: (0..pages as u32).rev().map(PageId).collect(),
            evictable: BTreeSet::new(),
            held: 0,
            clock: 0,
            changes: Changes::default(),
        }
    }

    pub fn capacity_tokens(&self) -> usize {
        self.capacity * PAGE_TOKENS
    }

    pub fn used_tokens(&self) -> usize {
        (self.capacity - self.free.len()) * PAGE_TOKENS
    }

    pub fn take_changes(&mut self) -> Changes {
        std::mem::take(&mut self.changes)
    }

    pub fn find(&self, namespace: &Namespace, tokens: &[u32]) -> Match {
        let mut found = Match { namespace: namespace.clone(), whole_pages: Vec::new(), part: None };
        for page in tokens.chunks(PAGE_TOKENS) {
            match self.tree.best_child(&parent(namespace, &found.whole_pages), page) {
                Some((node, PAGE_TOKENS)) => found.whole_pages.push(node),
                part => {
                    found.part = part;
                    break;
                }
            }
        }
        found
    }

    /// Starts a sequence at the end of `found`, with room for `tokens` tokens in all, if there is room.
    pub fn acquire(&mut self, found: Match, tokens: usize, copies: &mut Vec<PageCopy>) -> Option<Lease> {
        let shared = found.whole_pages.iter().filter(|&&node| self.tree[node].pins > 0).count();
        if self.held + tokens.div_ceil(PAGE_TOKENS) - shared > self.capacity {
            return None;
        }
        let Match { namespace, whole_pages: path, part } = found;
        path.iter().for_each(|&node| self.pin(node));
        let mut lease = Lease { namespace, tokens: path.len() * PAGE_TOKENS, path, spare: VecDeque::new() };
        if let Some((node, length)) = part {
            self.continue_page(&mut lease, node, length, copies);
        }
        assert!(self.reserve(&mut lease, tokens), "the pages were counted above");
        Some(lease)
    }

    /// Makes room for `tokens` tokens in all, evicting if need be. False if other leases hold too much.
    #[must_use]
    pub fn reserve(&mut self, lease: &mut Lease, tokens: usize) -> bool {
        let missing = tokens.div_ceil(PAGE_TOKENS).saturating_sub(lease.path.len() + lease.spare.len());
        let fits = self.held + missing <= self.capacity;
        if fits {
            lease.spare.extend((0..missing).map(|_| self.take_page()));
        }
        fits
    }

    pub fn pages(&self, lease: &Lease) -> impl Iterator<Item = PageId> {
        lease.path.iter().map(|&node| self.tree[node].page).chain(lease.spare.iter().copied())
    }

    /// Records that `tokens` have been evaluated into the lease's pages.
    pub fn commit(&mut self, lease: &mut Lease, mut tokens: &[u32]) {
        while !tokens.is_empty() {
            if lease.tokens.is_multiple_of(PAGE_TOKENS) {
                let page = lease.spare.pop_front().expect("room was reserved");
                let node = self.tree.insert(parent(&lease.namespace, &lease.path), page);
                self.tree[node].pins = 1;
                lease.path.push(node);
            }
            let last = lease.path.last_mut().expect("a page is open");
            let (now, later) = tokens.split_at(tokens.len().min(PAGE_TOKENS - lease.tokens % PAGE_TOKENS));
            self.tree.append(*last, now);
            lease.tokens += now.len();
            tokens = later;
            if self.tree[*last].is_full() {
                self.advertise_in(*last, 1 << (PAGE_TOKENS - 1));
                *last = self.close(*last);
            }
        }
    }

    /// Tells routers of an evaluated position that a later request is likely to resume from.
    pub fn advertise(&mut self, lease: &Lease, position: usize) {
        if let Some(token) = position.checked_sub(1) {
            self.advertise_in(lease.path[token / PAGE_TOKENS], 1 << (token % PAGE_TOKENS));
        }
    }

    pub fn release(&mut self, mut lease: Lease) {
        self.clock += 1;
        if let Some(last) = lease.path.last_mut().filter(|last| self.tree[**last].open) {
            *last = self.close(*last);
        }
        self.held -= lease.spare.len();
        self.free.extend(lease.spare);
        for node in lease.path {
            self.tree[node].last_used = self.clock;
            self.tree[node].pins -= 1;
            self.held -= usize::from(self.tree[node].pins == 0);
            self.offer_for_eviction(node);
        }
    }

    /// Goes on from the first `length` tokens of `node`: in place if that is where the page ends and
    /// nobody else is writing to it, and otherwise in a copy.
    fn continue_page(&mut self, lease: &mut Lease, node: NodeId, length: usize, copies: &mut Vec<PageCopy>) {
        if !self.tree[node].open && self.tree[node].tokens().len() == length {
            self.pin(node);
            self.tree[node].open = true;
            lease.path.push(node);
            lease.tokens += length;
        } else {
            // Taking a page may evict the original. Its contents last until the batch runs.
            let (from, tokens) = (self.tree[node].page, self.tree[node].tokens()[..length].to_vec());
            let to = self.take_page();
            copies.push(PageCopy { from, to, tokens: length });
            lease.spare.push_back(to);
            self.commit(lease, &tokens);
        }
    }

    /// Ends the writing of a page. Of two closed siblings neither is a prefix of the other, so one may
    /// have to absorb the other; the survivor takes over the writer's pin and is returned.
    fn close(&mut self, node: NodeId) -> NodeId {
        self.tree[node].open = false;
        for sibling in self.tree.closed_neighbours(node) {
            if self.tree[sibling].tokens().starts_with(self.tree[node].tokens()) {
                self.pin(sibling);
                self.held -= 1;
                self.absorb(sibling, node);
                return sibling;
            }
            if self.tree[node].tokens().starts_with(self.tree[sibling].tokens()) {
                self.absorb(node, sibling);
            }
        }
        node
    }

    fn absorb(&mut self, survivor: NodeId, redundant: NodeId) {
        self.advertise_in(survivor, self.tree[redundant].advertised);
        self.remove(redundant);
    }

    fn advertise_in(&mut self, node: NodeId, mask: u64) {
        let node = &mut self.tree[node];
        self.changes.added.extend(node.entries(mask & !node.advertised));
        node.advertised |= mask;
    }

    fn pin(&mut self, node: NodeId) {
        self.evictable.remove(&(self.tree[node].last_used, node));
        self.held += usize::from(self.tree[node].pins == 0);
        self.tree[node].pins += 1;
    }

    fn offer_for_eviction(&mut self, node: NodeId) {
        if self.tree[node].pins == 0 && self.tree[node].is_leaf() {
            self.evictable.insert((self.tree[node].last_used, node));
        }
    }

    fn take_page(&mut self) -> PageId {
        if self.free.is_empty() {
            let &(_, oldest) = self.evictable.first().expect("pages that no lease holds can be freed");
            self.remove(oldest);
        }
        self.held += 1;
        self.free.pop().expect("a page is free by now")
    }

    fn remove(&mut self, leaf: NodeId) {
        let node = self.tree.remove_leaf(leaf);
        self.evictable.remove(&(node.last_used, leaf));
        self.changes.removed.extend(node.entries(node.advertised));
        self.free.push(node.page);
        if let Parent::Node(parent) = node.parent {
            self.offer_for_eviction(parent);
        }
    }
}

/// The parent of whatever follows `path`.
fn parent(namespace: &Namespace, path: &[NodeId]) -> Parent {
    path.last().map_or_else(|| Parent::Root(namespace.clone()), |&node| Parent::Node(node))
}
