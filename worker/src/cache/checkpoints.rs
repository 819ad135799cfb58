//! The positions from which a window or recurrent model can resume, by place and by worth.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use reprise_engine::PageId;
use reprise_proto::Owner;
use slotmap::SlotMap;

use super::ladder::{Appraisal, Tier};
use super::tree::{CheckpointId, NodeId, Parent, Place, common_prefix};

/// Keeps the window pages behind its position alive, and owns the recurrent state there.
pub struct Checkpoint {
    pub owner: Owner,
    /// Holds the token before the position. Siblings that share the tokens up to there can use it too.
    pub node: NodeId,
    pub position: usize,
    pub state: Option<PageId>,
    pub appraisal: Appraisal,
    pub last_used: u64,
}

/// Worth divided by age, so that a checkpoint worth twice as much is kept twice as long; then spacing.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Score(f64, usize);

type Rank = (Owner, i32, u64, usize, CheckpointId);

#[derive(Default)]
pub struct Checkpoints {
    all: SlotMap<CheckpointId, Checkpoint>,
    by_place: BTreeMap<Place, CheckpointId>,
    /// By owner, worth, then age. An owner's lowest score is thus the first entry of some worth.
    by_rank: BTreeSet<Rank>,
}

impl Checkpoints {
    pub fn insert(&mut self, place: Place, checkpoint: Checkpoint) -> CheckpointId {
        let id = self.all.insert(checkpoint);
        self.by_place.insert(place, id);
        self.by_rank.insert(self.rank(id));
        id
    }

    pub fn remove(&mut self, place: &Place, id: CheckpointId) -> Checkpoint {
        self.by_place.remove(place);
        self.by_rank.remove(&self.rank(id));
        self.all.remove(id).expect("the checkpoint exists")
    }

    pub fn move_to(&mut self, id: CheckpointId, node: NodeId) {
        self.all[id].node = node;
    }

    pub fn at(&self, place: &Place) -> Option<CheckpointId> {
        self.by_place.get(place).copied()
    }

    /// The deepest checkpoint within `tokens`, which are at most a page below `parent`.
    pub fn deepest(&self, parent: &Parent, tokens: &[u32]) -> Option<CheckpointId> {
        let mut place = (parent.clone(), tokens.to_vec());
        loop {
            let ((_, before), id) =
                self.by_place.range(..=&place).next_back().filter(|(at, _)| at.0 == *parent)?;
            if place.1.starts_with(before) {
                return Some(*id);
            }
            place.1.truncate(common_prefix(before, tokens));
        }
    }

    pub fn touch(&mut self, id: CheckpointId, now: u64) {
        self.update(id, self.all[id].appraisal, now);
    }

    /// Takes a passing sequence's view of a checkpoint. Only a sequence that reaches further than any
    /// before may lower its worth, and only rungs and anchors are refreshed by being passed.
    pub fn reappraise(&mut self, id: CheckpointId, new: Appraisal, now: u64) {
        let Checkpoint { appraisal: old, last_used, .. } = self.all[id];
        let used = if new.tier >= Tier::Ladder7 { now } else { last_used };
        let outdated = new.horizon >= old.horizon && !old.shared;
        if outdated || Score::new(&new, used, now) > Score::new(&old, last_used, now) {
            let (horizon, shared) = (new.horizon.max(old.horizon), new.shared || old.shared);
            self.update(id, Appraisal { horizon, shared, ..new }, used);
        }
    }

    /// Of those that any of `owners` has.
    pub fn lowest(&self, owners: impl Iterator<Item = Owner>, now: u64) -> Option<(CheckpointId, Score)> {
        let first_from = |owner, worth| {
            self.by_rank
                .range((owner, worth, 0, 0, CheckpointId::default())..)
                .next()
                .filter(|rank| rank.0 == owner)
        };
        let next_worth = |&&(owner, worth, ..): &&Rank| first_from(owner, worth + 1);
        let oldest = owners.flat_map(|owner| std::iter::successors(first_from(owner, i32::MIN), next_worth));
        let scored =
            oldest.map(|&(_, _, last_used, _, id)| (id, Score::new(&self.all[id].appraisal, last_used, now)));
        scored.reduce(|lowest, other| if other.1 < lowest.1 { other } else { lowest })
    }

    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = (CheckpointId, &Checkpoint)> {
        assert_eq!((self.by_place.len(), self.by_rank.len()), (self.all.len(), self.all.len()));
        self.all.iter()
    }

    fn update(&mut self, id: CheckpointId, appraisal: Appraisal, last_used: u64) {
        let before = self.rank(id);
        (self.all[id].appraisal, self.all[id].last_used) = (appraisal, last_used);
        if self.rank(id) != before {
            self.by_rank.remove(&before);
            self.by_rank.insert(self.rank(id));
        }
    }

    fn rank(&self, id: CheckpointId) -> Rank {
        let Checkpoint { owner, appraisal, last_used, .. } = &self.all[id];
        (*owner, appraisal.worth, *last_used, appraisal.spacing, id)
    }
}

impl Index<CheckpointId> for Checkpoints {
    type Output = Checkpoint;

    fn index(&self, id: CheckpointId) -> &Checkpoint {
        &self.all[id]
    }
}

impl Score {
    pub fn new(appraisal: &Appraisal, last_used: u64, now: u64) -> Self {
        Self((f64::from(appraisal.worth) / 2.0).exp2() / (now - last_used + 1) as f64, appraisal.spacing)
    }
}
