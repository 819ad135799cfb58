//! Pieces of text with their ids, in two generations. What is used moves to the young one, and when
//! that is full the old one is dropped.

use std::sync::Arc;

use ahash::HashMap;

/// About what the tables and the allocator add to a piece, counting a namespace of its own.
const OVERHEAD_BYTES: usize = 384;

pub struct Store {
    young: Generation,
    old: Generation,
    generation_bytes: usize,
}

#[derive(Default)]
pub struct Generation {
    namespaces: HashMap<Box<[u8]>, Pieces>,
    bytes: usize,
}

type Pieces = HashMap<Box<str>, Arc<[u32]>>;

impl Store {
    pub fn new(capacity_bytes: usize) -> Self {
        Self {
            young: Generation::default(),
            old: Generation::default(),
            generation_bytes: capacity_bytes / 2,
        }
    }

    pub fn get(&mut self, namespace: &[u8], piece: &str) -> Option<Arc<[u32]>> {
        if let Some(ids) = self.young.namespaces.get(namespace).and_then(|pieces| pieces.get(piece)) {
            return Some(ids.clone());
        }
        let ids = self.old.namespaces.get(namespace)?.get(piece)?.clone();
        self.insert(namespace, piece, ids.clone());
        Some(ids)
    }

    /// Does nothing while the young generation is full, or for a piece that would take much of it.
    pub fn insert(&mut self, namespace: &[u8], piece: &str, ids: Arc<[u32]>) {
        let bytes = namespace.len() + piece.len() + size_of_val(&*ids) + OVERHEAD_BYTES;
        if !self.is_full() && bytes <= self.largest_piece() {
            self.young.namespaces.entry(namespace.into()).or_default().insert(piece.into(), ids);
            self.young.bytes += bytes;
        }
    }

    /// Makes room if there is none, and gives what has to go.
    pub fn age(&mut self) -> Option<Generation> {
        self.is_full().then(|| std::mem::replace(&mut self.old, std::mem::take(&mut self.young)))
    }

    fn is_full(&self) -> bool {
        self.young.bytes + self.largest_piece() > self.generation_bytes
    }

    fn largest_piece(&self) -> usize {
        self.generation_bytes / 16
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CAPACITY: usize = 100_000;

    fn held_bytes(store: &Store) -> usize {
        let pieces = [&store.young, &store.old].into_iter().flat_map(|it| it.namespaces.values().flatten());
        pieces.map(|(piece, ids)| piece.len() + 4 * ids.len() + OVERHEAD_BYTES).sum()
    }

    #[test]
    fn it_stays_within_its_capacity_and_keeps_what_is_in_use() {
        let mut store = Store::new(CAPACITY);
        store.insert(b"", "in use", [1].into());
        store.insert(b"", "forgotten", [2].into());
        for index in 0..2000_u32 {
            store.insert(&index.to_le_bytes(), &format!("{index:1000}"), [index; 250].into());
            store.age();
            assert_eq!(store.get(b"", "in use").as_deref(), Some(&[1][..]));
            assert!(held_bytes(&store) <= CAPACITY);
        }
        assert!(held_bytes(&store) > CAPACITY / 3);
        assert_eq!(store.get(b"", "forgotten"), None);
    }

    #[test]
    fn one_prompt_cannot_overfill_it() {
        let mut store = Store::new(CAPACITY);
        store.insert(b"", &"a".repeat(CAPACITY), [1].into());
        assert_eq!(held_bytes(&store), 0);
        (0..2000).for_each(|index| store.insert(b"", &format!("{index:1000}"), [index].into()));
        assert!(held_bytes(&store) <= CAPACITY / 2);
    }
}
