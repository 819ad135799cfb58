//! What each owner holds of a tier.
//!
//! Half of a tier is promised to the owners in it, in equal parts. The rest goes to whoever uses it, so
//! that the leftovers of idle tenants cannot keep most of the room from a busy one.

use std::collections::BTreeMap;

use reprise_proto::Owner;

#[derive(Debug, Default, PartialEq)]
pub struct Shares(BTreeMap<Owner, u64>);

impl Shares {
    pub fn add(&mut self, owner: Owner, bytes: u64) {
        if bytes > 0 {
            *self.0.entry(owner).or_default() += bytes;
        }
    }

    pub fn remove(&mut self, owner: Owner, bytes: u64) {
        if let Some(held) = self.0.get_mut(&owner) {
            *held -= bytes;
            if *held == 0 {
                self.0.remove(&owner);
            }
        }
    }

    pub fn owners(&self) -> impl Iterator<Item = Owner> + Clone {
        self.0.keys().copied()
    }

    /// Those that hold more than they are promised of `capacity`.
    pub fn excessive(&self, capacity: u64) -> impl Iterator<Item = Owner> + Clone {
        let guaranteed = self.guaranteed(capacity);
        self.0.iter().filter(move |&(_, &held)| held > guaranteed).map(|(&owner, _)| owner)
    }

    /// How much of what they are promised some owners hold.
    pub fn kept_for(&self, capacity: u64, counts: impl Fn(Owner) -> bool) -> u64 {
        self.0
            .iter()
            .filter(|&(&owner, _)| counts(owner))
            .map(|(_, &held)| held.min(self.guaranteed(capacity)))
            .sum()
    }

    fn guaranteed(&self, capacity: u64) -> u64 {
        capacity / 2 / self.0.len().max(1) as u64
    }
}
