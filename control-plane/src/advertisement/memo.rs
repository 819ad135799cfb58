//! Spares a chat's next turn from hashing its history again.
//!
//! A run of blocks is found by the hash before it, which is its namespace's own, and a quick hash of its tokens.
//! A collision could thus mislead only the routing of one namespace.

use std::sync::Mutex;

use ahash::{AHashMap, RandomState};
use reprise_proto::{BLOCK_TOKENS, PrefixHash};

use super::HashedPrompt;

const RUN_BLOCKS: usize = 16;
/// Of 32 million tokens, in 10 MB. Past that all are forgotten, which costs each chat one slower turn.
const MAX_RUNS: usize = 1 << 15;

#[derive(Default)]
pub struct HashMemo {
    quick: RandomState,
    runs: Mutex<AHashMap<(PrefixHash, u64), [PrefixHash; RUN_BLOCKS]>>,
}

impl HashMemo {
    /// The same as [`HashedPrompt::new`].
    pub fn hash(&self, root: PrefixHash, tokens: Vec<u32>) -> HashedPrompt {
        let (runs, rest) = tokens.as_chunks::<{ RUN_BLOCKS * BLOCK_TOKENS }>();
        let mut edges = vec![root];
        for run in runs {
            edges.extend(self.edges(edges[edges.len() - 1], run));
        }
        edges.extend(edges[edges.len() - 1].blocks(rest));
        HashedPrompt { tokens, edges }
    }

    fn edges(&self, before: PrefixHash, run: &[u32]) -> [PrefixHash; RUN_BLOCKS] {
        let runs = || self.runs.lock().expect("no holder of the lock panics");
        let key = (before, self.quick.hash_one(run));
        if let Some(&known) = runs().get(&key) {
            return known;
        }
        let edges = Vec::from_iter(before.blocks(run)).try_into().expect("a run is whole blocks");
        let mut runs = runs();
        if runs.len() >= MAX_RUNS {
            runs.clear();
        }
        *runs.entry(key).or_insert(edges)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_edited_and_foreign_prompts_get_the_hashes_that_they_would_without_it() {
        let memo = HashMemo::default();
        let [own, other] = [b"a", b"b"].map(|namespace| PrefixHash::root("model", namespace));
        let chat = Vec::from_iter(0..3500);
        let edited = [&chat[..1500], &[7], &chat[1501..]].concat();
        let prompts =
            [(own, &chat[..70]), (own, &chat[..2048]), (own, &chat), (own, &edited), (other, &chat)];
        for (root, tokens) in prompts {
            assert_eq!(
                memo.hash(root, tokens.to_vec()).edges,
                HashedPrompt::new(root, tokens.to_vec()).edges
            );
        }
        assert_eq!(memo.runs.lock().unwrap().len(), 3 + 2 + 3);
    }
}
