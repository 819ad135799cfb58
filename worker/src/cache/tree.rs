//! The radix tree over tokens. Each node is one page, and only a full page has children.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use reprise_engine::{PAGE_TOKENS, PageId};
use reprise_proto::{CacheEntry, Owner, PrefixHash};
use slotmap::SlotMap;

slotmap::new_key_type! { pub struct NodeId; pub struct CheckpointId; }

/// Each namespace has a root of its own, and nothing is matched across roots.
pub type Namespace = Arc<[u8]>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parent {
    Root(Namespace),
    Node(NodeId),
}

/// Of a checkpoint: its page's parent, and that page's tokens up to its position.
pub type Place = (Parent, Vec<u32>);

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
    pub awaits_chunk: bool,
    pub last_used: u64,
    /// Bit `n` is set if the position after the page's token `n` is advertised with no checkpoint there.
    pub advertised: u64,
    tokens: Vec<u32>,
    /// The hash at its end, once it is full.
    hash: PrefixHash,
    /// By tokens, then id: the child that shares most with some tokens lies next to where they would go.
    children: Vec<NodeId>,
}

impl Node {
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn is_full(&self) -> bool {
        self.tokens.len() == PAGE_TOKENS
    }

    pub fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    /// The position after its last token.
    pub fn end(&self) -> usize {
        self.depth + self.tokens.len()
    }

    pub fn place(&self, position: usize) -> Place {
        (self.parent.clone(), self.tokens[..position - self.depth].to_vec())
    }

    pub fn entry(&self, position: usize) -> CacheEntry {
        if position == self.depth + PAGE_TOKENS {
            return self.hash.edge(position as u32);
        }
        self.prefix.entry(self.depth, &self.tokens[..position - self.depth])
    }

    /// The positions in `mask`, which is read like [`Node::advertised`].
    pub fn positions(&self, mask: u64) -> impl Iterator<Item = usize> {
        let tokens = mask.trailing_zeros() as usize..self.tokens.len();
        tokens.filter(move |token| mask >> token & 1 == 1).map(|token| self.depth + token + 1)
    }

    pub fn entries(&self, mask: u64) -> impl Iterator<Item = CacheEntry> {
        self.positions(mask).map(|position| self.entry(position))
    }
}

pub struct Tree {
    model_id: String,
    nodes: SlotMap<NodeId, Node>,
    /// The first pages in each namespace that has any, ordered like a node's children.
    roots: BTreeMap<Namespace, Vec<NodeId>>,
}

impl Tree {
    pub fn new(model_id: String) -> Self {
        Self { model_id, nodes: SlotMap::default(), roots: BTreeMap::new() }
    }

    /// The tokens before any child of `parent`, as a count and as a hash.
    pub fn end_of(&self, parent: &Parent) -> (usize, PrefixHash) {
        match parent {
            Parent::Root(namespace) => (0, PrefixHash::root(&self.model_id, namespace)),
            Parent::Node(parent) => (self.nodes[*parent].end(), self.nodes[*parent].hash),
        }
    }

    /// Adds an empty, open node.
    pub fn insert(&mut self, parent: Parent, page: PageId) -> NodeId {
        let (depth, prefix) = self.end_of(&parent);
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
            awaits_chunk: false,
            last_used: 0,
            advertised: 0,
            tokens,
            hash: prefix,
            children: Vec::new(),
        };
        let id = self.nodes.insert(node);
        self.link(id);
        id
    }

    pub fn append(&mut self, id: NodeId, tokens: &[u32]) {
        let has_siblings = self.children(&self.nodes[id].parent).len() > 1;
        if has_siblings {
            self.unlink(id);
        }
        let node = &mut self.nodes[id];
        node.tokens.extend_from_slice(tokens);
        node.window.iter_mut().for_each(|window| window.tokens += tokens.len());
        if node.is_full() {
            node.hash = node.prefix.extend(&node.tokens);
        }
        if has_siblings {
            self.link(id);
        }
    }

    pub fn remove_leaf(&mut self, id: NodeId) -> Node {
        self.unlink(id);
        let node = self.nodes.remove(id).expect("the node is in the tree");
        if let Parent::Root(namespace) = &node.parent
            && self.roots[namespace].is_empty()
        {
            self.roots.remove(namespace);
        }
        node
    }

    /// The child of `parent` that shares the longest prefix with `tokens`, and that prefix's length.
    pub fn best_child(&self, parent: &Parent, tokens: &[u32]) -> Option<(NodeId, usize)> {
        let children = self.children(parent);
        if let [only] = children
            && self.nodes[*only].tokens == tokens
            && !tokens.is_empty()
        {
            // Most steps of a walk.
            return Some((*only, tokens.len()));
        }
        let (before, after) = children.split_at(self.rank(children, tokens, NodeId::default()));
        let shared = |&id: &NodeId| (id, common_prefix(&self.nodes[id].tokens, tokens));
        let best =
            after.first().into_iter().chain(before.last()).map(shared).max_by_key(|&(_, length)| length);
        best.filter(|&(_, length)| length > 0)
    }

    /// The nearest closed siblings of `id` in token order, one on either side.
    pub fn closed_neighbours(&self, id: NodeId) -> impl Iterator<Item = NodeId> + use<> {
        let (siblings, own) = (self.children(&self.nodes[id].parent), self.own_rank(id));
        let closed = |sibling: &NodeId| !self.nodes[*sibling].open;
        let before = siblings[..own].iter().copied().rfind(closed);
        before.into_iter().chain(siblings[own + 1..].iter().copied().find(closed))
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

    fn children(&self, parent: &Parent) -> &[NodeId] {
        match parent {
            Parent::Root(namespace) => self.roots.get(namespace).map_or(&[], Vec::as_slice),
            Parent::Node(node) => &self.nodes[*node].children,
        }
    }

    fn siblings_mut(&mut self, id: NodeId) -> &mut Vec<NodeId> {
        match self.nodes[id].parent.clone() {
            Parent::Root(namespace) => self.roots.entry(namespace).or_default(),
            Parent::Node(node) => &mut self.nodes[node].children,
        }
    }

    /// How many of `siblings` come before a node `id` with these `tokens`.
    fn rank(&self, siblings: &[NodeId], tokens: &[u32], id: NodeId) -> usize {
        siblings.partition_point(|&other| other != id && (self.nodes[other].tokens(), other) < (tokens, id))
    }

    fn own_rank(&self, id: NodeId) -> usize {
        self.rank(self.children(&self.nodes[id].parent), &self.nodes[id].tokens, id)
    }

    fn link(&mut self, id: NodeId) {
        let rank = self.own_rank(id);
        self.siblings_mut(id).insert(rank, id);
    }

    fn unlink(&mut self, id: NodeId) {
        let rank = self.own_rank(id);
        self.siblings_mut(id).remove(rank);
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
