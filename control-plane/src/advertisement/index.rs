//! The router's end of the advertisement protocol.

use ahash::AHashSet;
use reprise_proto::{Advertisement, CacheEntry};

use super::positions::Positions;
use super::{Depths, Digest, HashedPrompt, ReplicaId};

/// Bounds a router's memory. It covers 16 million tokens; what a replica holds beyond goes unnoticed.
const MAX_POSITIONS: usize = 1 << 18;

/// The index no longer mirrors a replica, and needs a new snapshot of it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OutOfSync {
    #[error("an advertisement came before any snapshot")]
    NoSnapshot,
    #[error("advertisement {received} came in place of {expected}")]
    Gap { expected: u64, received: u64 },
    #[error("the advertised entries do not add up to their digest")]
    Digest,
}

/// The positions that a set of replicas can resume from.
#[derive(Default)]
pub struct CacheIndex {
    mirrors: Vec<Mirror>,
    vacant: Vec<ReplicaId>,
    positions: Positions,
}

#[derive(Default)]
struct Mirror {
    sequence: Option<u64>,
    digest: Digest,
    advertised: AHashSet<CacheEntry>,
}

impl CacheIndex {
    pub fn add_replica(&mut self) -> ReplicaId {
        self.vacant.pop().unwrap_or_else(|| {
            self.mirrors.push(Mirror::default());
            ReplicaId(self.mirrors.len() - 1)
        })
    }

    /// Nothing may still be expected of it.
    pub fn remove_replica(&mut self, replica: ReplicaId) {
        self.forget_advertised(replica);
        self.mirrors[replica.0] = Mirror::default();
        self.vacant.push(replica);
    }

    /// After an error, nothing that the replica advertised is believed until its next snapshot.
    pub fn apply(&mut self, replica: ReplicaId, message: &Advertisement) -> Result<(), OutOfSync> {
        self.try_apply(replica, message).inspect_err(|_| self.forget_advertised(replica))
    }

    /// Counts entries as held ahead of their advertisement, until [`stop_expecting`](Self::stop_expecting).
    pub fn expect(&mut self, replica: ReplicaId, entries: &[CacheEntry]) {
        entries.iter().for_each(|entry| self.positions.insert(replica, entry));
    }

    /// Undoes one call of [`expect`](Self::expect) with the same entries.
    pub fn stop_expecting(&mut self, replica: ReplicaId, entries: &[CacheEntry]) {
        entries.iter().for_each(|entry| self.positions.remove(replica, entry));
    }

    /// Each replica's deepest resumable position in `prompt`.
    pub fn depths(&self, prompt: &HashedPrompt) -> Depths {
        self.positions.depths(prompt, self.mirrors.len())
    }

    /// How many positions the replica is known to have advertised.
    pub fn advertised(&self, replica: ReplicaId) -> usize {
        self.mirrors[replica.0].advertised.len()
    }

    fn try_apply(&mut self, replica: ReplicaId, message: &Advertisement) -> Result<(), OutOfSync> {
        if message.snapshot {
            self.forget_advertised(replica);
        } else {
            let is_delta = !(message.added.is_empty() && message.removed.is_empty());
            let expected =
                self.mirrors[replica.0].sequence.ok_or(OutOfSync::NoSnapshot)? + u64::from(is_delta);
            if message.sequence != expected {
                return Err(OutOfSync::Gap { expected, received: message.sequence });
            }
        }
        let mirror = &mut self.mirrors[replica.0];
        mirror.sequence = Some(message.sequence);
        for entry in &message.added {
            mirror.digest.toggle(entry);
            if mirror.advertised.len() < MAX_POSITIONS && mirror.advertised.insert(*entry) {
                self.positions.insert(replica, entry);
            }
        }
        for entry in &message.removed {
            mirror.digest.toggle(entry);
            if mirror.advertised.remove(entry) {
                self.positions.remove(replica, entry);
            }
        }
        (mirror.digest.0 == message.digest).ok_or(OutOfSync::Digest)
    }

    fn forget_advertised(&mut self, replica: ReplicaId) {
        let mirror = &mut self.mirrors[replica.0];
        (mirror.sequence, mirror.digest) = (None, Digest::default());
        for entry in mirror.advertised.drain() {
            self.positions.remove(replica, &entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use reprise_proto::{Load, PrefixHash};

    use super::*;
    use crate::Publisher;

    #[test]
    fn positions_past_the_limit_are_left_out_and_the_mirror_stays_in_step() {
        let entry = |hash| CacheEntry { blocks_hash: hash, depth: 64, hash };
        let entries = Vec::from_iter((0..MAX_POSITIONS as u64 + 10).map(entry));
        let (mut index, mut publisher) = (CacheIndex::default(), Publisher::new(0));
        let replica = index.add_replica();
        index.apply(replica, &publisher.snapshot()).unwrap();
        index.apply(replica, &publisher.update(entries.clone(), vec![], Load::default())).unwrap();
        assert_eq!(index.advertised(replica), MAX_POSITIONS);
        index.apply(replica, &publisher.update(vec![], entries, Load::default())).unwrap();
        assert!(index.positions.is_empty());
    }

    #[test]
    fn entries_last_while_advertised_or_expected_and_leave_nothing_behind() {
        let prompt = HashedPrompt::new(PrefixHash::root("model", b""), (0..151).collect());
        let entries = prompt.entries_after(0);
        let (mut index, mut publisher) = (CacheIndex::default(), Publisher::new(0));
        let replica = index.add_replica();
        index.expect(replica, &entries);
        index.expect(replica, &entries);
        publisher.update(entries[..2].to_vec(), vec![], Load::default());
        index.apply(replica, &publisher.snapshot()).unwrap();

        index.stop_expecting(replica, &entries);
        assert_eq!(index.depths(&prompt).of(replica), 150);
        index.stop_expecting(replica, &entries);
        assert_eq!(index.depths(&prompt).of(replica), 128);

        index.remove_replica(replica);
        assert!(index.positions.is_empty());
    }
}
