//! Advertises a prompt as soon as it is accepted, so that every router sends those that share it here,
//! and not only the router that sent it.

use reprise_engine::PAGE_TOKENS;
use reprise_proto::CacheEntry;

use super::Cache;
use super::tree::{Namespace, Parent};

/// It must go back to [`Cache::withdraw`], once the prompt has been evaluated or given up.
#[derive(Default)]
pub struct PendingPrefix {
    /// Those of the prompt that were cached when it was made.
    pub cached_tokens: usize,
    pub(super) entries: Vec<CacheEntry>,
}

impl Cache {
    pub fn advertise_pending(&mut self, namespace: &Namespace, tokens: &[u32]) -> PendingPrefix {
        let found = self.find(namespace, tokens);
        let whole = &found.path[..found.resumption.position / PAGE_TOKENS];
        let (depth, prefix) = self.tree.end_of(&Parent::of(namespace, whole));
        let edges = prefix.blocks(&tokens[depth..]).zip((depth as u32..).step_by(PAGE_TOKENS).skip(1));
        let entries = Vec::from_iter(edges.map(|(hash, depth)| hash.edge(depth)));
        self.changes.added.extend(&entries);
        PendingPrefix { cached_tokens: found.resumption.position, entries }
    }

    pub fn withdraw(&mut self, pending_prefix: &mut PendingPrefix) {
        self.changes.removed.extend(std::mem::take(pending_prefix).entries);
    }
}
