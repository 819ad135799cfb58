//! Recounts everything that the cache keeps a running total of.

use std::collections::{BTreeSet, HashMap};

use super::*;

impl Cache {
    /// Panics unless every page is in exactly one place and every count is right.
    pub fn audit(&self, leases: &[&Lease]) {
        let spare: Vec<_> = leases.iter().flat_map(|lease| &lease.spare).copied().collect();
        let mut pages: Vec<_> = self.tree.nodes().map(|(_, node)| node.page).collect();
        pages.extend(self.free.iter().chain(&spare));
        pages.sort();
        assert!(
            pages.into_iter().eq((0..self.capacity as u32).map(PageId)),
            "a page is lost or counted twice"
        );

        let mut pins = HashMap::new();
        leases.iter().flat_map(|lease| &lease.path).for_each(|node| *pins.entry(*node).or_insert(0) += 1);
        assert_eq!(self.held, pins.len() + spare.len());

        let mut evictable = BTreeSet::new();
        for (id, node) in self.tree.nodes() {
            assert_eq!(node.pins, pins.get(&id).copied().unwrap_or(0));
            assert_eq!(node.open, node.pins > 0 && !node.is_full());
            assert!(!node.open || node.pins == 1, "two sequences write to one page");
            assert_eq!(node.is_leaf(), self.tree.nodes().all(|(_, other)| other.parent != Parent::Node(id)));
            if node.pins == 0 && node.is_leaf() {
                evictable.insert((node.last_used, id));
            }
            for (_, other) in self.tree.nodes().filter(|&(other, _)| other != id) {
                let rivals = other.parent == node.parent && !other.open && !node.open;
                assert!(!(rivals && other.tokens().starts_with(node.tokens())), "tokens are stored twice");
            }
        }
        assert_eq!(self.evictable, evictable);
    }

    /// What routers should believe once they have heard every change.
    pub fn advertised(&self) -> Vec<CacheEntry> {
        self.tree.nodes().flat_map(|(_, node)| node.entries(node.advertised)).collect()
    }
}
