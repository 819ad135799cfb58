//! The radix tree over tokens. Each node is one page, and only a full page has children.

use std::collections::BTreeSet;
use std::ops::{Bound, Index, IndexMut};
use std::sync::Arc;

use reprise_engine::{PAGE_TOKENS, PageId};
use reprise_proto::{CacheEntry, Owner, PrefixHash};
use slotmap::SlotMap;

use super::checkpoints::{CheckpointId, Place};

slotmap::new_key_type! { pub struct NodeId; }

/// Each namespace has a root of its own, and nothing is matched across roots.
pub type Namespace = Arc<[u8]>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parent {
    Root(Namespace),
    Node(NodeId),
}

impl Parent {
    /// The parent of whatever follows `path`.
    pub fn of(namespace: &Namespace, path: &[NodeId]) -> Self {
        path.last().map_or_else(|| Self::Root(namespace.clone()), |&node| Self::Node(node))
    }

    pub fn node(&self) -> Option<NodeId> {
        if let Self::Node(node) = self { Some(*node) } else { None }
    }
}

/// The window layers' keys and values for the first `tokens` tokens of a node.
#[derive(Clone, Copy)]
pub struct WindowPage {
    pub page: PageId,
    pub tokens: usize,
    /// The leases and checkpoints whose windows reach into it. It goes with the last of them.
    pub users: u32,
}

pub struct Node {
    pub parent: Parent,
    pub owner: Owner,
    pub page: PageId,
    pub window: Option<WindowPage>,
    pub checkpoints: Vec<CheckpointId>,
    /// The tokens before this page, as a count and as a hash.
    pub depth: usize,
    pub prefix: PrefixHash,
    /// The running sequences that read this page.
    pub pins: u32,
    /// Whether a running sequence is appending to it. What is already there never changes.
    pub open: bool,
    /// Whether the rest of a transfer is to follow it, with the checkpoint that will make it useful.
    pub awaits_parcel: bool,
    pub last_used: u64,
    /// Bit `n` is set if the position after the page's token `n` is advertised with no checkpoint there.
    pub advertised: u64,
    tokens: Vec<u32>,
    children: u32,
}

impl Node {
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn is_full(&self) -> bool {
        self.tokens.len() == PAGE_TOKENS
    }

    pub fn is_leaf(&self) -> bool {
        self.children == 0
    }

    /// The position after its last token.
    pub fn end(&self) -> usize {
        self.depth + self.tokens.len()
    }

    pub fn place(&self, position: usize) -> Place {
        (self.parent.clone(), self.tokens[..position - self.depth].to_vec())
    }

    pub fn entry(&self, position: usize) -> CacheEntry {
        self.prefix.entry(self.depth, &self.tokens[..position - self.depth])
    }

    /// The positions in `mask`, which is read like [`Node::advertised`].
    pub fn positions(&self, mask: u64) -> impl Iterator<Item = usize> {
        (0..self.tokens.len()).filter(move |token| mask >> token & 1 == 1).map(|token| self.depth + token + 1)
    }

    pub fn entries(&self, mask: u64) -> impl Iterator<Item = CacheEntry> {
        self.positions(mask).map(|position| self.entry(position))
    }
}

pub struct Tree {
    model_id: String,
    nodes: SlotMap<NodeId, Node>,
    /// In this order, the child that shares most with some tokens lies next to where they would go.
    edges: BTreeSet<Edge>,
}

type Edge = (Parent, Vec<u32>, NodeId);

impl Tree {
    pub fn new(model_id: String) -> Self {
        Self { model_id, nodes: SlotMap::default(), edges: BTreeSet::new() }
    }

    /// Adds an empty, open node.
    pub fn insert(&mut self, parent: Parent, page: PageId) -> NodeId {
        let (depth, prefix) = match &parent {
            Parent::Root(namespace) => (0, PrefixHash::root(&self.model_id, namespace)),
            Parent::Node(parent) => {
                let parent = &mut self.nodes[*parent];
                parent.children += 1;
                (parent.depth + PAGE_TOKENS, parent.prefix.extend(&parent.tokens))
            }
        };
        let owner = match &parent {
            Parent::Root(namespace) => Owner::of(namespace),
            Parent::Node(parent) => self.nodes[*parent].owner,
        };
        let tokens = Vec::with_capacity(PAGE_TOKENS);
        let node = Node {
            parent,
            owner,
            page,
            window: None,
            checkpoints: Vec::new(),
            depth,
            prefix,
            pins: 0,
            open: true,
            awaits_parcel: false,
            last_used: 0,
            advertised: 0,
            tokens,
            children: 0,
        };
        let id = self.nodes.insert(node);
        self.edges.insert(self.edge(id));
        id
    }

    pub fn append(&mut self, id: NodeId, tokens: &[u32]) {
        self.edges.remove(&self.edge(id));
        let node = &mut self.nodes[id];
        node.tokens.extend_from_slice(tokens);
        node.window.iter_mut().for_each(|window| window.tokens += tokens.len());
        self.edges.insert(self.edge(id));
    }

    pub fn remove_leaf(&mut self, id: NodeId) -> Node {
        self.edges.remove(&self.edge(id));
        let node = self.nodes.remove(id).expect("the node is in the tree");
        if let Some(parent) = node.parent.node() {
            self.nodes[parent].children -= 1;
        }
        node
    }

    /// The child of `parent` that shares the longest prefix with `tokens`, and that prefix's length.
    pub fn best_child(&self, parent: &Parent, tokens: &[u32]) -> Option<(NodeId, usize)> {
        let (mut before, mut after) = self.around((parent.clone(), tokens.to_vec(), NodeId::default()));
        let shared = |id: NodeId| (id, common_prefix(&self.nodes[id].tokens, tokens));
        let best =
            after.next().into_iter().chain(before.next()).map(shared).max_by_key(|&(_, length)| length);
        best.filter(|&(_, length)| length > 0)
    }

    /// The nearest closed siblings of `id` in token order, one on either side.
    pub fn closed_neighbours(&self, id: NodeId) -> impl Iterator<Item = NodeId> + use<> {
        let (mut before, mut after) = self.around(self.edge(id));
        let closed = |sibling: &NodeId| !self.nodes[*sibling].open;
        before.find(closed).into_iter().chain(after.find(closed))
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.nodes.contains_key(id)
    }

    /// From the root to `id`.
    pub fn path_to(&self, id: NodeId) -> Vec<NodeId> {
        let mut path = Vec::from_iter(std::iter::successors(Some(id), |&id| self.nodes[id].parent.node()));
        path.reverse();
        path
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter()
    }

    fn edge(&self, id: NodeId) -> Edge {
        (self.nodes[id].parent.clone(), self.nodes[id].tokens.clone(), id)
    }

    /// The siblings before `edge`, nearest first, and those after it.
    fn around(&self, edge: Edge) -> (impl Iterator<Item = NodeId>, impl Iterator<Item = NodeId>) {
        let parent = edge.0.clone();
        let sibling = move |(other, _, id): &Edge| (*other == parent).then_some(*id);
        let before = self.edges.range(..&edge).rev().map_while(sibling.clone());
        (before, self.edges.range((Bound::Excluded(&edge), Bound::Unbounded)).map_while(sibling))
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl IndexMut<NodeId> for Tree {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id]
    }
}

pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}
