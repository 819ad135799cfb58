//! The worker's end of the advertisement protocol.

use std::collections::hash_map::Entry;

use ahash::{AHashMap, AHashSet};
use reprise_proto::{Advertisement, CacheEntry, Load};

use super::Digest;

/// Turns one replica's cache changes into numbered messages.
pub struct Publisher {
    replica: u32,
    sequence: u64,
    /// Two pages may name the same entry, which lasts until both are gone.
    references: AHashMap<CacheEntry, u32>,
    digest: Digest,
    load: Load,
}

impl Publisher {
    pub fn new(replica: u32) -> Self {
        Self {
            replica,
            sequence: 0,
            references: AHashMap::default(),
            digest: Digest::default(),
            load: Load::default(),
        }
    }

    /// A delta, or a heartbeat if the set is as before. Additions count before removals.
    pub fn update(
        &mut self,
        mut added: Vec<CacheEntry>,
        mut removed: Vec<CacheEntry>,
        load: Load,
    ) -> Advertisement {
        added.retain(|entry| self.reference(*entry));
        removed.retain(|entry| self.release(*entry));
        let fleeting: AHashSet<_> =
            added.extract_if(.., |entry| !self.references.contains_key(entry)).collect();
        removed.retain(|entry| !fleeting.contains(entry));

        added.iter().chain(&removed).for_each(|entry| self.digest.toggle(entry));
        if !(added.is_empty() && removed.is_empty()) {
            self.sequence += 1;
        }
        self.load = load;
        Advertisement { added, removed, ..self.heartbeat() }
    }

    /// The whole set. The next [`update`](Self::update) follows on from it.
    pub fn snapshot(&self) -> Advertisement {
        Advertisement { snapshot: true, added: self.references.keys().copied().collect(), ..self.heartbeat() }
    }

    fn heartbeat(&self) -> Advertisement {
        Advertisement {
            replica: self.replica,
            sequence: self.sequence,
            digest: self.digest.0,
            load: Some(self.load),
            ..Advertisement::default()
        }
    }

    /// Whether this was the first reference.
    fn reference(&mut self, entry: CacheEntry) -> bool {
        let count = self.references.entry(entry).or_default();
        *count += 1;
        *count == 1
    }

    /// Whether this was the last reference.
    fn release(&mut self, entry: CacheEntry) -> bool {
        let Entry::Occupied(mut count) = self.references.entry(entry) else { return false };
        *count.get_mut() -= 1;
        let last = *count.get() == 0;
        if last {
            count.remove();
        }
        last
    }
}
