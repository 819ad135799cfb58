//! Writing pages into the tree, and keeping count of who needs them.

use reprise_engine::{CachePool, PAGE_TOKENS};

use super::tree::{NodeId, Parent, WindowPage};
use super::{Cache, Chore, Lease};

impl Cache {
    /// Goes on from the first `length` tokens of `node`, which the caller holds: in place if that is
    /// where the page ends and nobody else is writing to it, and otherwise in a copy.
    pub(super) fn continue_page(&mut self, lease: &mut Lease, node: NodeId, length: usize) {
        if !self.tree[node].open && self.tree[node].tokens().len() == length {
            self.tree[node].open = true;
            lease.path.push(node);
            lease.tokens += length;
            return;
        }
        self.add_spare_page(lease);
        self.reserve_window(lease, lease.tokens + length);
        let original = &self.tree[node];
        let window_pages =
            original.window.map(|window| (CachePool::WindowPages, window.page, lease.spare_window_pages[0]));
        for (pool, from, to) in
            window_pages.into_iter().chain([(CachePool::Pages, original.page, lease.spare_pages[0])])
        {
            self.memory.chores.push(Chore::Copy { pool, from, to, tokens: length });
        }
        let tokens = original.tokens()[..length].to_vec();
        self.append(lease, &tokens);
        if self.footprint.has(CachePool::WindowPages) {
            self.release_window_page(node);
        }
        self.unpin(node);
    }

    /// Enters `tokens`, which are in the lease's pages, into the tree.
    pub(super) fn append(&mut self, lease: &mut Lease, mut tokens: &[u32]) {
        while !tokens.is_empty() {
            if lease.tokens.is_multiple_of(PAGE_TOKENS) {
                self.open_page(lease);
            }
            let last = lease.path.last_mut().expect("a page is open");
            let (now, later) = tokens.split_at(tokens.len().min(PAGE_TOKENS - lease.tokens % PAGE_TOKENS));
            self.tree.append(*last, now);
            lease.tokens += now.len();
            tokens = later;
            if self.tree[*last].is_full() {
                *last = self.close(*last);
            }
        }
    }

    fn open_page(&mut self, lease: &mut Lease) {
        let page = lease.spare_pages.pop_front().expect("a page was reserved");
        let id = self.tree.insert(Parent::of(&lease.namespace, &lease.path), page);
        let node = &mut self.tree[id];
        node.pins = 1;
        node.window =
            lease.spare_window_pages.pop_front().map(|page| WindowPage { page, tokens: 0, users: 1 });
        let window_bytes = node.window.map_or(0, |_| self.footprint.bytes(CachePool::WindowPages));
        self.shares.add(node.owner, (self.footprint.bytes(CachePool::Pages) + window_bytes) as u64);
        lease.path.push(id);
    }

    /// Ends the writing of a page. Of two closed siblings neither is a prefix of the other, so one may
    /// have to absorb the other; the survivor takes over the writer's pin and is returned.
    pub(super) fn close(&mut self, node: NodeId) -> NodeId {
        self.tree[node].open = false;
        for sibling in self.tree.closed_neighbours(node) {
            if self.tree[sibling].tokens().starts_with(self.tree[node].tokens()) {
                self.pin(sibling);
                self.held -= self.footprint.bytes(CachePool::Pages);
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
        self.advertise(survivor, self.tree[redundant].advertised);
        for id in std::mem::take(&mut self.tree[redundant].checkpoints) {
            self.checkpoints.move_to(id, survivor);
            self.tree[survivor].checkpoints.push(id);
        }
        if let Some(other) = self.tree[redundant].window.take() {
            let own = self.tree[survivor].window;
            let users = other.users + own.map_or(0, |own| own.users);
            let kept = own.filter(|own| own.tokens >= other.tokens).unwrap_or(other);
            self.free(
                self.tree[survivor].owner,
                CachePool::WindowPages,
                own.map(|own| if own.page == kept.page { other.page } else { own.page }),
            );
            self.tree[survivor].window = Some(WindowPage { users, ..kept });
        }
        self.remove_leaf(redundant);
    }

    pub(super) fn pin(&mut self, id: NodeId) {
        let node = &mut self.tree[id];
        if node.pins == 0 {
            self.idle_leaves.remove(&(node.owner, node.last_used, id));
            self.held += self.footprint.bytes(CachePool::Pages);
        }
        node.pins += 1;
    }

    pub(super) fn unpin(&mut self, id: NodeId) {
        self.tree[id].pins -= 1;
        if self.tree[id].pins == 0 {
            self.held -= self.footprint.bytes(CachePool::Pages);
            self.let_go(id);
        }
    }

    /// Keeps the window pages that a token at `position` needs. `path` ends with the token before it.
    pub(super) fn hold_window(&mut self, path: &[NodeId], position: usize) {
        for &node in path.iter().skip(self.footprint.first_window_page(position)) {
            self.tree[node].window.as_mut().expect("the position is resumable").users += 1;
        }
    }

    pub(super) fn release_window_page(&mut self, node: NodeId) {
        let window = &mut self.tree[node].window;
        window.as_mut().expect("the page was held").users -= 1;
        let unused = window.take_if(|window| window.users == 0).map(|window| window.page);
        self.free(self.tree[node].owner, CachePool::WindowPages, unused);
    }
}
