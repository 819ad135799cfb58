//! Names for token prefixes that routers and workers compute alike.

use crate::CacheEntry;

/// Prefixes are hashed in blocks of this many tokens.
pub const BLOCK_TOKENS: usize = 64;

/// The chained hash of a prefix, keyed by model and namespace.
///
/// It only guides routing. Workers compare the tokens themselves, so a collision costs time alone. But a
/// tenant who could forge another's hash would learn where that prefix is routed, so it is a cryptographic one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PrefixHash(pub u64);

impl PrefixHash {
    /// The hash of the empty prefix.
    pub fn root(model_id: &str, namespace: &[u8]) -> Self {
        let key = blake3::derive_key("reprise prefix root", model_id.as_bytes());
        Self::truncate(blake3::keyed_hash(&key, namespace))
    }

    /// Continues the chain from a block edge over one block, or over a tail shorter than a block.
    pub fn extend(self, tokens: &[u32]) -> Self {
        let (mut key, mut bytes) = ([0; blake3::KEY_LEN], [0; 4 * BLOCK_TOKENS]);
        key[..8].copy_from_slice(&self.0.to_le_bytes());
        for (slot, token) in bytes.as_chunks_mut().0.iter_mut().zip(tokens) {
            *slot = token.to_le_bytes();
        }
        Self::truncate(blake3::keyed_hash(&key, &bytes[..4 * tokens.len()]))
    }

    /// The hash after each whole block of `tokens`.
    pub fn blocks(self, tokens: &[u32]) -> impl Iterator<Item = Self> {
        tokens.as_chunks::<BLOCK_TOKENS>().0.iter().scan(self, |hash, block| {
            *hash = hash.extend(block);
            Some(*hash)
        })
    }

    /// The entry for the end of this prefix, which is `depth` tokens of whole blocks.
    pub fn edge(self, depth: u32) -> CacheEntry {
        CacheEntry { blocks_hash: self.0, depth, hash: self.0 }
    }

    /// The entry for the position `tokens` past this prefix, which is `depth` tokens of whole blocks.
    /// `tokens` is a block or a tail, and not empty.
    pub fn entry(self, depth: usize, tokens: &[u32]) -> CacheEntry {
        let hash = self.extend(tokens);
        let blocks = if tokens.len() == BLOCK_TOKENS { hash } else { self };
        CacheEntry { blocks_hash: blocks.0, depth: (depth + tokens.len()) as u32, hash: hash.0 }
    }

    fn truncate(hash: blake3::Hash) -> Self {
        Self(u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a BLAKE3 hash has 32 bytes")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_and_namespaces_have_their_own_roots() {
        assert_ne!(PrefixHash::root("a", b"x"), PrefixHash::root("b", b"x"));
        assert_ne!(PrefixHash::root("a", b"x"), PrefixHash::root("a", b"y"));
        assert_ne!(PrefixHash::root("ab", b""), PrefixHash::root("a", b"b"));
    }

    #[test]
    fn a_changed_token_changes_its_block_and_all_later_ones() {
        let root = PrefixHash::root("model", b"");
        let mut tokens: Vec<u32> = (0..200).collect();
        let before: Vec<_> = root.blocks(&tokens).collect();
        tokens[70] += 1;
        let same: Vec<_> = root.blocks(&tokens).zip(before).map(|(now, then)| now == then).collect();
        assert_eq!(same, [true, false, false]);
    }

    #[test]
    fn a_tail_hangs_from_its_block_edge_and_its_length_counts() {
        let root = PrefixHash::root("model", b"");
        let block = root.entry(0, &[7; BLOCK_TOKENS]);
        let edge = PrefixHash(block.hash);
        assert_eq!((block.blocks_hash, block.depth), (block.hash, 64));
        let tail = edge.entry(64, &[0, 0]);
        assert_eq!((tail.blocks_hash, tail.depth), (block.hash, 66));
        assert_ne!(tail.hash, edge.entry(64, &[0]).hash);
    }
}
