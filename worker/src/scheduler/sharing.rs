//! How the tokens of a step are shared out among the running sequences.

use super::{Scheduler, Sequence, Slot, Tenant};

impl<T> Scheduler<T> {
    /// Only in a step without prompts, which has time to spare.
    pub(super) fn speculate(&mut self) {
        let is_decoding = |slot: &Slot<T>| slot.pending() == 1 && slot.sequence.generated_tokens() > 0;
        let mut room = (self.limits.draft_tokens + 1).saturating_sub(self.running.len());
        if self.running.iter().all(is_decoding) {
            for Slot { sequence: Sequence { tokens, draft, .. }, lease, .. } in &mut self.running {
                if room > 0 {
                    draft.propose(tokens, room);
                    draft.tokens.truncate(self.cache.reserve_drafts(lease, draft.tokens.len()));
                    room -= draft.tokens.len();
                }
            }
        }
    }

    /// Every decoding sequence gets its token. The prompt tokens go first to the tenant that has had least.
    pub(super) fn share_out_tokens(&mut self) {
        self.running.iter_mut().for_each(|slot| slot.planned = usize::from(slot.pending() == 1));
        let mut budget = match self.running.iter().any(|slot| slot.planned > 0) {
            true => self.limits.prefill_tokens_beside_decode,
            false => self.limits.prefill_tokens,
        };
        let mut tenants = Vec::from_iter(self.occupancy().tenants());
        tenants.sort_by(|&a, &b| self.service.of(a).total_cmp(&self.service.of(b)));
        let mut first = None;
        for tenant in tenants {
            // Filling up the step for a flood would only delay the light tenant's first token.
            if first.is_some_and(|first| self.service.is_far_ahead(tenant, first)) {
                break;
            }
            let left = self.share_out_within(tenant, budget);
            first = first.or((left < budget).then_some(tenant));
            budget = left;
        }
    }

    /// Half go to the tenant's oldest prompt, so that none starves, and the rest to those nearest their
    /// end, so that short ones pass long ones. Returns what is left.
    fn share_out_within(&mut self, tenant: Tenant, mut budget: usize) -> usize {
        let unplanned = |slot: &Slot<T>| {
            if slot.sequence.tenant.id == tenant.id { slot.pending() - slot.planned } else { 0 }
        };
        if let Some(oldest) = self.running.iter_mut().find(|slot| unplanned(slot) > 0) {
            oldest.planned = oldest.pending().min(budget / 2);
            budget -= oldest.planned;
        }
        while budget > 0
            && let Some(slot) =
                self.running.iter_mut().filter(|slot| unplanned(slot) > 0).min_by_key(|slot| unplanned(slot))
        {
            let more = unplanned(slot).min(budget);
            slot.planned += more;
            budget -= more;
        }
        budget
    }
}
