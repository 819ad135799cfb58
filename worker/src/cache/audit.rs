//! Recounts everything that the cache keeps a running total of.

use std::collections::{BTreeSet, HashMap};

use super::tree::Parent;
use super::*;

impl Cache {
    /// Panics unless every page and state is in exactly one place and every count is right.
    pub fn audit(&self, leases: &[&Lease]) {
        let nodes = || self.tree.nodes().map(|(_, node)| node);
        let spare: Vec<_> = leases.iter().flat_map(|lease| lease.spare_pages.iter().copied()).collect();
        let states = self.checkpoints.iter().map(|(_, checkpoint)| checkpoint.state);
        self.memory.audit([
            nodes().map(|node| node.page).chain(spare.iter().copied()).collect(),
            nodes().filter_map(|node| node.window).map(|window| window.page).collect(),
            states.chain(leases.iter().map(|lease| lease.state)).flatten().collect(),
        ]);

        let pins = count(leases.iter().flat_map(|lease| lease.path.iter().copied()));
        let pages = (pins.len() + spare.len()) * self.footprint.bytes(CachePool::Pages);
        assert_eq!(self.held, pages + leases.len() * self.footprint.workspace() + self.footprint.headroom());

        let children = count(nodes().filter_map(|node| node.parent.node()));
        let mut idle_leaves = BTreeSet::new();
        for (id, node) in self.tree.nodes() {
            assert_eq!(node.pins, pins.get(&id).copied().unwrap_or(0));
            assert_eq!(node.open, node.pins > 0 && !node.is_full());
            assert!(!node.open || node.pins == 1, "two sequences write to one page");
            assert_eq!(node.is_leaf(), !children.contains_key(&id));
            assert!(node.checkpoints.iter().all(|&checkpoint| self.checkpoints[checkpoint].node == id));
            if node.pins == 0 && node.is_leaf() && node.checkpoints.is_empty() {
                assert!(self.footprint.is_dense() || node.awaits_chunk, "a page is kept for no checkpoint");
                idle_leaves.insert((node.owner, node.last_used, id));
            }
        }
        assert_eq!(self.idle_leaves, idle_leaves);
        self.audit_shares();
        self.audit_siblings();
        self.audit_windows(leases);
    }

    /// What routers should believe once they have heard every change.
    pub fn advertised<'a>(
        &self,
        prefixes: impl Iterator<Item = &'a PendingPrefix>,
    ) -> HashMap<CacheEntry, u32> {
        let checkpoints = self
            .checkpoints
            .iter()
            .map(|(_, checkpoint)| self.tree[checkpoint.node].entry(checkpoint.position));
        let pages = self.tree.nodes().flat_map(|(_, node)| node.entries(node.advertised));
        count(
            pages
                .chain(checkpoints)
                .chain(prefixes.flat_map(|pending_prefix| pending_prefix.entries.iter().copied())),
        )
    }

    fn audit_shares(&self) {
        let (mut shares, bytes) = (Shares::default(), |pool| self.footprint.bytes(pool) as u64);
        for (_, node) in self.tree.nodes() {
            shares.add(
                node.owner,
                bytes(CachePool::Pages) + node.window.map_or(0, |_| bytes(CachePool::WindowPages)),
            );
        }
        for (_, checkpoint) in self.checkpoints.iter() {
            shares.add(
                self.tree[checkpoint.node].owner,
                checkpoint.state.map_or(0, |_| bytes(CachePool::States)),
            );
        }
        assert_eq!((&self.shares, self.spared), (&shares, 0));
    }

    fn audit_siblings(&self) {
        let closed = self.tree.nodes().filter(|(_, node)| !node.open);
        let mut closed: Vec<(&Parent, &[u32])> =
            closed.map(|(_, node)| (&node.parent, node.tokens())).collect();
        closed.sort();
        for [(parent, tokens), (next_parent, next)] in closed.array_windows() {
            assert!(parent != next_parent || !next.starts_with(tokens), "tokens are stored twice");
        }
    }

    fn audit_windows(&self, leases: &[&Lease]) {
        let checkpoints = self
            .checkpoints
            .iter()
            .map(|(_, checkpoint)| (self.tree.path_to(checkpoint.node), checkpoint.position));
        let mut held = Vec::new();
        for (path, position) in
            checkpoints.chain(leases.iter().map(|lease| (lease.path.clone(), lease.tokens)))
        {
            assert!(self.has_window(&path, position));
            held.extend(path.into_iter().skip(self.footprint.first_window_page(position)));
        }
        let users = self.tree.nodes().filter_map(|(id, node)| Some((id, node.window?.users)));
        assert_eq!(users.collect::<HashMap<_, _>>(), count(held.into_iter()));
    }
}

fn count<T: Eq + std::hash::Hash>(items: impl Iterator<Item = T>) -> HashMap<T, u32> {
    let mut counts = HashMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
