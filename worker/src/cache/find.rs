//! How far some tokens match what is cached, and how much of that can be resumed from.

use reprise_engine::{CachePool, PAGE_TOKENS};
use reprise_proto::Miss;

use super::Cache;
use super::tree::{CheckpointId, Namespace, NodeId, Parent};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resumption {
    pub matched: usize,
    pub position: usize,
    /// Why the position falls short of the match.
    pub miss: Option<Miss>,
}

/// Good until the cache next changes.
pub struct Found {
    pub resumption: Resumption,
    pub(super) namespace: Namespace,
    /// The pages that hold the tokens before the position. The last may hold more.
    pub(super) path: Vec<NodeId>,
    pub(super) checkpoint: Option<CheckpointId>,
    /// Whether what is cached goes on past the match in another way.
    pub(super) branches: bool,
}

impl Cache {
    pub fn find(&self, namespace: &Namespace, tokens: &[u32]) -> Found {
        let (mut path, matched) = self.walk(namespace, tokens);
        let branches =
            path.last().is_some_and(|&last| self.tree[last].end() > matched || !self.tree[last].is_leaf());

        let (mut position, mut checkpoint) = (matched, None);
        if self.footprint.has(CachePool::States) || !self.has_window(&path, matched) {
            checkpoint = self.deepest_checkpoint(&path, &tokens[..matched]);
            position = checkpoint.map_or(0, |id| self.checkpoints[id].position);
            path.truncate(position.saturating_sub(1) / PAGE_TOKENS);
            path.extend(checkpoint.map(|id| self.checkpoints[id].node));
        }
        let cause =
            if self.footprint.has(CachePool::States) { Miss::NoCheckpoint } else { Miss::WindowEvicted };
        let resumption = Resumption { matched, position, miss: (position < matched).then_some(cause) };
        Found { resumption, namespace: namespace.clone(), path, checkpoint, branches }
    }

    /// The pages that agree with `tokens` for longest, and for how many tokens.
    pub(super) fn walk(&self, namespace: &Namespace, tokens: &[u32]) -> (Vec<NodeId>, usize) {
        let (mut path, mut matched) = (Vec::new(), 0);
        for page in tokens.chunks(PAGE_TOKENS) {
            let Some((node, shared)) = self.tree.best_child(&Parent::of(namespace, &path), page) else {
                break;
            };
            path.push(node);
            matched += shared;
            if shared < PAGE_TOKENS {
                break;
            }
        }
        (path, matched)
    }

    /// Whether the window pages that a token at `position` needs are all there.
    pub(super) fn has_window(&self, path: &[NodeId], position: usize) -> bool {
        path.iter().skip(self.footprint.first_window_page(position)).all(|&node| {
            let node = &self.tree[node];
            node.window.is_some_and(|window| node.depth + window.tokens >= position.min(node.end()))
        })
    }

    fn deepest_checkpoint(&self, path: &[NodeId], tokens: &[u32]) -> Option<CheckpointId> {
        let mut pages = path.iter().zip(tokens.chunks(PAGE_TOKENS)).rev();
        pages.find_map(|(&node, tokens)| self.checkpoints.deepest(&self.tree[node].parent, tokens))
    }
}
