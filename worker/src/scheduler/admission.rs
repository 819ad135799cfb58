//! Which sequences have slots and memory, and which wait.

use reprise_proto::Owner;

use super::fairness::Occupancy;
use super::{Scheduler, Sequence, Slot};
use crate::cache::common_prefix;

/// Evaluating fewer tokens than this twice costs less than the extra step of waiting for them.
const WORTH_WAITING_FOR: usize = 16;

impl<T> Scheduler<T> {
    /// When pages run out a young sequence goes back to wait, so the oldest always finishes.
    pub(super) fn make_room_for_running(&mut self) {
        let mut index = 0;
        while let Some(slot) = self.running.get(index) {
            let tokens = slot.sequence.tokens.len();
            if slot.lease.missing_pages(tokens) == 0 {
                index += 1;
                continue;
            }
            let occupancy = self.occupancy();
            self.cache.spared = self.spared_by(&slot.sequence, occupancy.slots(slot.sequence.tenant) - 1);
            if !self.cache.reserve(&mut self.running[index].lease, tokens) {
                let leaving = occupancy.most_dispensable().unwrap_or(self.running.len() - 1);
                self.preempt(leaving);
                index -= usize::from(leaving < index);
            }
            self.cache.spared = 0;
        }
    }

    pub(super) fn admit(&mut self) {
        while !self.waiting.is_empty() {
            let occupancy = self.occupancy();
            let Some(index) = self.next_in_line(&occupancy) else { return };
            let tenant = self.waiting[index].tenant;
            let (has_slot, displaced) =
                (self.running.len() < self.limits.slots, occupancy.displaced_by(tenant));
            if !has_slot && displaced.is_none() {
                return;
            }
            let spared = self.spared_by(&self.waiting[index], occupancy.slots(tenant));
            let sequence = &mut self.waiting[index];
            let found = self.cache.find(&sequence.namespace, sequence.reusable());
            let resumption = found.resumption;
            sequence.awaited = await_prefix(&mut self.running, sequence, resumption.position);
            if sequence.awaited.is_some() {
                continue;
            }
            self.cache.spared = spared;
            let lease = has_slot.then(|| self.cache.acquire(found, &sequence.tokens, sequence.prompt_tokens));
            self.cache.spared = 0;
            match (lease.flatten(), displaced) {
                (Some(lease), _) => {
                    sequence.resumption.get_or_insert(resumption);
                    let sequence = self.waiting.remove(index).expect("the index was checked");
                    self.running.push(Slot { sequence, lease, planned: 0 });
                }
                (None, Some(displaced)) => self.preempt(displaced),
                // Nobody overtakes a sequence that lacks memory, or a long prompt could wait for ever.
                (None, None) => return,
            }
        }
    }

    pub(super) fn occupancy(&self) -> Occupancy {
        Occupancy::new(self.running.iter().map(|slot| slot.sequence.tenant))
    }

    /// The first sequence, of those that await no prefix, of the tenant with the fewest slots for its
    /// weight, and then the fewest tokens.
    fn next_in_line(&self, occupancy: &Occupancy) -> Option<usize> {
        let under_way = |(id, length)| {
            self.running.iter().any(|slot| slot.sequence.id == id && slot.lease.tokens() < length)
        };
        let mut best: Option<(usize, u64, (f64, f64))> = None;
        for (index, &Sequence { tenant, awaited, .. }) in self.waiting.iter().enumerate() {
            if best.is_none_or(|(_, id, _)| id != tenant.id) && !awaited.is_some_and(under_way) {
                let rank = (occupancy.weighted_slots(tenant), self.service.of(tenant));
                best = best.filter(|&(.., least)| least <= rank).or(Some((index, tenant.id, rank)));
            }
        }
        best.map(|(index, ..)| index)
    }

    /// The memory that `sequence` must leave to owners with nothing running, lest a flood of requests push
    /// their caches out. Its tenant has `others` running; a tenant's only one may take what it needs.
    fn spared_by(&self, sequence: &Sequence<T>, others: usize) -> usize {
        let busy = || self.running.iter().map(|slot| &slot.sequence).chain([sequence]);
        let is_idle = |owner| busy().all(|sequence| Owner::of(&sequence.namespace) != owner);
        if others > 0 { self.cache.kept_for(is_idle) } else { 0 }
    }

    /// Its pages stay cached for as long as they can, and it resumes from what is left.
    fn preempt(&mut self, index: usize) {
        let Slot { sequence, lease, .. } = self.running.remove(index);
        self.cache.release(lease);
        self.waiting.push_front(sequence);
    }
}

/// Finds the running prompt that is about to evaluate most of `sequence` beyond what is `cached`, and
/// has it leave a checkpoint where the two part.
fn await_prefix<T>(running: &mut [Slot<T>], sequence: &Sequence<T>, cached: usize) -> Option<(u64, usize)> {
    let (shared, leader) = running
        .iter_mut()
        .filter(|slot| slot.pending() > 1 && slot.sequence.namespace == sequence.namespace)
        .map(|slot| (common_prefix(&slot.sequence.tokens, sequence.reusable()), slot))
        .filter(|(shared, slot)| *shared > slot.lease.tokens() && *shared >= cached + WORTH_WAITING_FOR)
        .max_by_key(|&(shared, _)| shared)?;
    leader.lease.share(shared);
    Some((leader.sequence.id, shared))
}
