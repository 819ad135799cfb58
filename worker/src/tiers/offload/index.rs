//! Which files an offload tier has, and which of them is next to go. It touches no file itself.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::SystemTime;

use reprise_control_plane::HashedPrompt;
use reprise_engine::PAGE_TOKENS;
use reprise_proto::Owner;

use super::names::Name;
use crate::cache::{Changes, Shares};

#[derive(Default)]
pub struct Index {
    files: HashMap<Name, (u64, SystemTime)>,
    by_age: BTreeMap<(Owner, SystemTime, u128), Name>,
    shares: Shares,
    /// Owners of whom nothing may be kept.
    pub retired: HashSet<Owner>,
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
        self.by_age.insert((name.owner, used, name.key), name);
        self.resumable.extend(name.entry.map(|entry| (entry.blocks_hash, entry.depth, entry.hash)));
        self.changes.added.extend(name.entry);
        self.shares.add(name.owner, bytes);
        self.bytes += bytes;
    }

    /// False if there is no such file.
    pub fn touch(&mut self, name: &Name, now: SystemTime) -> bool {
        let Some((_, used)) = self.files.get_mut(name) else { return false };
        self.by_age.remove(&(name.owner, std::mem::replace(used, now), name.key));
        self.by_age.insert((name.owner, now, name.key), *name);
        true
    }

    pub fn remove(&mut self, name: &Name) {
        let Some((bytes, used)) = self.files.remove(name) else { return };
        self.by_age.remove(&(name.owner, used, name.key));
        name.entry.inspect(|entry| _ = self.resumable.remove(&(entry.blocks_hash, entry.depth, entry.hash)));
        self.changes.removed.extend(name.entry);
        self.shares.remove(name.owner, bytes);
        self.bytes -= bytes;
    }

    /// The oldest file of the owners that hold more than their share of `capacity`, or else of any.
    pub fn next_to_go(&self, capacity: u64) -> Option<(SystemTime, Name)> {
        let oldest = |owners: &mut dyn Iterator<Item = Owner>| {
            owners.filter_map(|owner| self.files_of(owner).next()).min_by_key(|&(used, _)| used)
        };
        oldest(&mut self.shares.excessive(capacity)).or_else(|| oldest(&mut self.shares.owners()))
    }

    pub fn files_of(&self, owner: Owner) -> impl Iterator<Item = (SystemTime, Name)> {
        let earliest = SystemTime::UNIX_EPOCH;
        let files =
            self.by_age.range((owner, earliest, 0)..).take_while(move |((other, ..), _)| *other == owner);
        files.map(|(&(_, used, _), &name)| (used, name))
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
