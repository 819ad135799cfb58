//! What the files of an offload tier are called. A name is a hash of everything that decides the contents.

use std::fmt;
use std::str::FromStr;

use reprise_control_plane::HashedPrompt;
use reprise_engine::PAGE_TOKENS;
use reprise_proto::{CacheEntry, Owner, PrefixHash};

use crate::cache::Item;

/// Raise this with any change to what a file holds.
const FORMAT_VERSION: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// So that a listing is enough to purge an owner, or to tell what it holds.
    pub owner: Owner,
    pub key: u128,
    /// The position that this file makes resumable, so that a listing is enough to advertise it.
    pub entry: Option<CacheEntry>,
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}-{:032x}", self.owner.0, self.key)?;
        self.entry
            .iter()
            .try_for_each(|entry| write!(out, "-{:x}-{:x}-{:x}", entry.blocks_hash, entry.depth, entry.hash))
    }
}

impl FromStr for Name {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let fields: Result<Vec<_>, _> =
            text.split('-').map(|field| u128::from_str_radix(field, 16)).collect();
        let name = match fields.as_deref() {
            Ok(&[owner, key]) => Self { owner: Owner(owner as u64), key, entry: None },
            Ok(&[owner, key, blocks_hash, depth, hash]) => Self {
                owner: Owner(owner as u64),
                key,
                entry: Some(CacheEntry {
                    blocks_hash: blocks_hash as u64,
                    depth: depth as u32,
                    hash: hash as u64,
                }),
            },
            _ => return Err(()),
        };
        (name.to_string() == text).then_some(name).ok_or(())
    }
}

/// Whose state an offload tier holds.
#[derive(Clone)]
pub struct Identity {
    model_id: String,
    key: [u8; 32],
    is_dense: bool,
}

impl Identity {
    pub fn new(model_id: &str, numerics_id: &str, is_dense: bool) -> Self {
        let key = blake3::derive_key(
            "reprise disk tier",
            format!("{FORMAT_VERSION} {model_id} {numerics_id}").as_bytes(),
        );
        Self { model_id: model_id.into(), key, is_dense }
    }

    /// Tells directories apart.
    pub fn label(&self) -> String {
        blake3::hash(&self.key).to_hex()[..16].into()
    }

    pub fn names(&self, namespace: &[u8], tokens: &[u32]) -> Names {
        let mut edges = vec![blake3::keyed_hash(&self.key, namespace)];
        for page in tokens.as_chunks::<PAGE_TOKENS>().0 {
            edges.push(blake3::keyed_hash(edges[edges.len() - 1].as_bytes(), bytemuck::cast_slice(page)));
        }
        let prompt = HashedPrompt::new(PrefixHash::root(&self.model_id, namespace), tokens.to_vec());
        Names { owner: Owner::of(namespace), prompt, edges, is_dense: self.is_dense }
    }
}

/// The names along one sequence. They rest on a cryptographic hash, unlike what is advertised.
pub struct Names {
    pub prompt: HashedPrompt,
    owner: Owner,
    edges: Vec<blake3::Hash>,
    is_dense: bool,
}

impl Names {
    /// `completes` says that the item is the last of those that its position needs.
    pub fn of(&self, item: Item, completes: bool) -> Name {
        let resumable = completes || self.is_dense;
        let tokens = &self.prompt.tokens()[item.end - item.tokens_in_page()..item.end];
        let mut hasher = blake3::Hasher::new_keyed(self.edges[item.page()].as_bytes());
        hasher.update(bytemuck::cast_slice(tokens)).update(&[item.pool as u8, resumable.into()]);
        let key = u128::from_le_bytes(
            *hasher.finalize().as_bytes().first_chunk().expect("a BLAKE3 hash has 32 bytes"),
        );
        Name { owner: self.owner, key, entry: resumable.then(|| self.prompt.entry(item.end)) }
    }
}
