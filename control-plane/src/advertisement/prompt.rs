//! A prompt with its blocks hashed once, outside whatever lock guards the index.

use reprise_proto::{BLOCK_TOKENS, CacheEntry, PrefixHash};

pub struct HashedPrompt {
    pub(super) tokens: Vec<u32>,
    /// The hash at each block edge, the root first.
    pub(super) edges: Vec<PrefixHash>,
}

impl HashedPrompt {
    pub fn new(root: PrefixHash, tokens: Vec<u32>) -> Self {
        let edges = std::iter::once(root).chain(root.blocks(&tokens)).collect();
        Self { tokens, edges }
    }

    pub fn followed_by(&self, more: &[u32]) -> Self {
        let (tokens, last) = ([&self.tokens, more].concat(), self.edges.len() - 1);
        let later = self.edges[last].blocks(&tokens[last * BLOCK_TOKENS..]);
        Self { edges: self.edges.iter().copied().chain(later).collect(), tokens }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    /// The deepest position worth resuming from: the last token is always evaluated, for its logits.
    pub fn last_position(&self) -> usize {
        self.tokens.len().saturating_sub(1)
    }

    /// The entry that names the first `depth` tokens.
    pub fn entry(&self, depth: usize) -> CacheEntry {
        let edge = self.edges[depth / BLOCK_TOKENS];
        match depth % BLOCK_TOKENS {
            0 => edge.edge(depth as u32),
            tail => edge.entry(depth - tail, &self.tokens[depth - tail..depth]),
        }
    }

    /// What a replica that resumes this prompt at `depth` will come to hold.
    pub fn entries_after(&self, depth: usize) -> Vec<CacheEntry> {
        let last = self.last_position();
        let edges = ((depth + 1).next_multiple_of(BLOCK_TOKENS)..last).step_by(BLOCK_TOKENS);
        edges.chain((last > depth).then_some(last)).map(|depth| self.entry(depth)).collect()
    }
}
