//! Which files the disk tier has, and which of them is oldest. It touches no file itself.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::SystemTime;

use reprise_control_plane::HashedPrompt;
use reprise_engine::PAGE_TOKENS;

use super::names::Name;
use crate::cache::Changes;

#[derive(Default)]
pub struct Index {
    files: HashMap<Name, (u64, SystemTime)>,
    by_age: BTreeMap<(SystemTime, u128), Name>,
    /// By the block edge that each hangs from, then by depth.
    resumable: BTreeSet<(u64, u32, u64)>,
    bytes: u64,
    pub changes: Changes,
}

impl Index {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn contains(&self, name: &Name) -> bool {
        self.files.contains_key(name)
    }

    pub fn insert(&mut self, name: Name, bytes: u64, used: SystemTime) {
        self.remove(&name);
        self.files.insert(name, (bytes, used));
        self.by_age.insert((used, name.key), name);
        self.resumable.extend(name.entry.map(|entry| (entry.blocks_hash, entry.depth, entry.hash)));
        self.changes.added.extend(name.entry);
        self.bytes += bytes;
    }

    /// False if there is no such file.
    pub fn touch(&mut self, name: &Name, now: SystemTime) -> bool {
        let Some((_, used)) = self.files.get_mut(name) else { return false };
        self.by_age.remove(&(std::mem::replace(used, now), name.key));
        self.by_age.insert((now, name.key), *name);
        true
    }

    pub fn remove(&mut self, name: &Name) {
        let Some((bytes, used)) = self.files.remove(name) else { return };
        self.by_age.remove(&(used, name.key));
        name.entry.inspect(|entry| _ = self.resumable.remove(&(entry.blocks_hash, entry.depth, entry.hash)));
        self.changes.removed.extend(name.entry);
        self.bytes -= bytes;
    }

    pub fn oldest(&self) -> Option<(SystemTime, Name)> {
        self.by_age.first_key_value().map(|(&(used, _), &name)| (used, name))
    }

    /// The positions in `prompt` that some file claims to make resumable, deepest first.
    pub fn positions(&self, prompt: &HashedPrompt) -> impl Iterator<Item = usize> {
        let length = prompt.tokens().len();
        (0..length + 1).step_by(PAGE_TOKENS).rev().flat_map(move |depth| {
            let edge = prompt.entry(depth).hash;
            let last = length.min(depth + PAGE_TOKENS - 1) as u32;
            let hanging = self.resumable.range((edge, depth as u32, 0)..=(edge, last, u64::MAX)).rev();
            let own = hanging.filter(move |&&(_, depth, hash)| prompt.entry(depth as usize).hash == hash);
            own.map(|&(_, depth, _)| depth as usize)
        })
    }
}
