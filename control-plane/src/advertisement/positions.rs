//! From a position to the replicas that hold it.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use ahash::AHashMap;
use reprise_proto::{BLOCK_TOKENS, CacheEntry};
use smallvec::SmallVec;

use super::HashedPrompt;

/// A replica's number in one index. Numbers are small, and used again once given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ReplicaId(pub(super) usize);

impl ReplicaId {
    fn word_and_bit(self) -> (usize, u64) {
        (self.0 / 64, 1 << (self.0 % 64))
    }
}

/// How many of a prompt's tokens each replica can skip.
pub struct Depths(Vec<u32>);

impl Depths {
    pub fn of(&self, replica: ReplicaId) -> usize {
        self.0[replica.0] as usize
    }
}

/// The non-zero words of a bit set, with their numbers. A chat's own blocks take one word, and a
/// system prompt held by a thousand replicas sixteen. A replica that holds an entry twice, as advertised
/// and as expected, is in two words of the same number.
type Holders = SmallVec<(usize, u64), 1>;

#[derive(Default)]
pub(super) struct Positions {
    holders: AHashMap<u64, Holders>,
    /// For each block edge, how many tails of each length hang from it: the lengths worth hashing.
    tails: AHashMap<u64, BTreeMap<usize, u32>>,
}

impl Positions {
    pub fn insert(&mut self, replica: ReplicaId, entry: &CacheEntry) {
        let (word, bit) = replica.word_and_bit();
        let holders = self.holders.entry(entry.hash).or_default();
        match holders.iter_mut().find(|(number, bits)| *number == word && *bits & bit == 0) {
            Some((_, bits)) => *bits |= bit,
            None => holders.push((word, bit)),
        }
        if let Some(length) = tail_length(entry) {
            *self.tails.entry(entry.blocks_hash).or_default().entry(length).or_default() += 1;
        }
    }

    /// Undoes one insertion.
    pub fn remove(&mut self, replica: ReplicaId, entry: &CacheEntry) {
        let (word, bit) = replica.word_and_bit();
        let Entry::Occupied(mut holders) = self.holders.entry(entry.hash) else { return };
        let mut words = holders.get_mut().iter_mut();
        let Some((_, bits)) = words.rfind(|(number, bits)| *number == word && *bits & bit != 0) else {
            return;
        };
        *bits &= !bit;
        holders.get_mut().retain(|(_, bits)| *bits != 0);
        if holders.get().is_empty() {
            holders.remove();
        }
        if let Some(length) = tail_length(entry) {
            let lengths = self.tails.entry(entry.blocks_hash).or_default();
            lengths.entry(length).and_modify(|count| *count -= 1);
            lengths.retain(|_, count| *count > 0);
            if lengths.is_empty() {
                self.tails.remove(&entry.blocks_hash);
            }
        }
    }

    /// Goes from the deepest position up and settles each replica at its first hit, so the time is
    /// the prompt's blocks plus the replicas, not their product.
    pub fn depths(&self, prompt: &HashedPrompt, replicas: usize) -> Depths {
        let mut depths = vec![0; replicas];
        let mut settled = vec![0_u64; replicas.div_ceil(64)];
        let mut unsettled = replicas;
        for entry in self.candidates(prompt) {
            for &(word, bits) in self.holders.get(&entry.hash).into_iter().flatten() {
                let mut fresh = bits & !settled[word];
                settled[word] |= bits;
                while fresh != 0 {
                    depths[word * 64 + fresh.trailing_zeros() as usize] = entry.depth;
                    fresh &= fresh - 1;
                    unsettled -= 1;
                }
            }
            if unsettled == 0 {
                break;
            }
        }
        Depths(depths)
    }

    /// The prompt's block edges and the tails that might hang from them, deepest first.
    fn candidates(&self, prompt: &HashedPrompt) -> impl Iterator<Item = CacheEntry> {
        let last = prompt.last_position();
        (0..last + 1).step_by(BLOCK_TOKENS).rev().flat_map(move |depth| {
            let edge = prompt.entry(depth);
            let lengths = self.tails.get(&edge.hash).into_iter();
            let lengths = lengths.flat_map(move |lengths| lengths.range(..=last - depth).rev());
            lengths.map(move |(length, _)| prompt.entry(depth + length)).chain([edge])
        })
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty() && self.tails.is_empty()
    }
}

fn tail_length(entry: &CacheEntry) -> Option<usize> {
    Some(entry.depth as usize % BLOCK_TOKENS).filter(|&length| length > 0)
}
