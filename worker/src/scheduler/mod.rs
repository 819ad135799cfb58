//! Decides what each step evaluates. A plain state machine: no threads, sockets, clock or model.
//!
//! A step is [`Scheduler::plan`], running the plan, and [`Scheduler::finish_step`], with nothing between.

mod admission;
mod fairness;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use fairness::Service;
pub use fairness::Tenant;
use reprise_engine::Batch;
use reprise_proto::{Load, Miss};

use crate::cache::{Cache, Chore, Lease, Namespace, Resumption, Speeds};

/// Enough to repay fetching the weights, and little enough that a cancelled prompt soon stops.
const PREFILL_TOKENS: usize = 512;
const PREFILL_TOKENS_BESIDE_DECODE: usize = 128;
/// A GPU needs this many times more to be kept busy.
const GPU_PREFILL_FACTOR: usize = 4;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Sequences that run at once.
    pub slots: usize,
    /// Prompt tokens in a step.
    pub prefill_tokens: usize,
    /// The same while others are decoding, whose next tokens wait for the step.
    pub prefill_tokens_beside_decode: usize,
}

impl Limits {
    pub fn new(slots: usize, is_on_gpu: bool) -> Self {
        let factor = if is_on_gpu { GPU_PREFILL_FACTOR } else { 1 };
        let prefill_tokens_beside_decode = factor * PREFILL_TOKENS_BESIDE_DECODE;
        Self { slots, prefill_tokens: factor * PREFILL_TOKENS, prefill_tokens_beside_decode }
    }
}

#[derive(Default)]
pub struct Step {
    pub chores: Vec<Chore>,
    pub batch: Batch,
}

/// A request as the scheduler sees it. `T` is whatever its owner needs to answer it.
pub struct Sequence<T> {
    pub owner: T,
    id: u64,
    tenant: Tenant,
    namespace: Namespace,
    /// The prompt, then the reply so far.
    tokens: Vec<u32>,
    prompt_tokens: usize,
    skip_cache: bool,
    /// Set when it first runs.
    resumption: Option<Resumption>,
    /// A running sequence that is evaluating a prefix of this one, and that prefix's length.
    awaited: Option<(u64, usize)>,
}

impl<T> Sequence<T> {
    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn generated_tokens(&self) -> usize {
        self.tokens.len() - self.prompt_tokens
    }

    pub fn resumption(&self) -> Resumption {
        let resumption = self.resumption.unwrap_or_default();
        Resumption { miss: self.skip_cache.then_some(Miss::CacheSkipped).or(resumption.miss), ..resumption }
    }

    /// What may come from the cache. The last token must be evaluated for the sake of its logits.
    fn reusable(&self) -> &[u32] {
        let skip = self.skip_cache && self.resumption.is_none();
        &self.tokens[..if skip { 0 } else { self.tokens.len() - 1 }]
    }
}

struct Slot<T> {
    sequence: Sequence<T>,
    lease: Lease,
    /// Tokens in the current step.
    planned: usize,
}

impl<T> Slot<T> {
    fn pending(&self) -> usize {
        self.sequence.tokens.len() - self.lease.tokens()
    }
}

pub struct Scheduler<T> {
    /// Others may use it between steps.
    pub cache: Cache,
    limits: Limits,
    /// Both in order of arrival, but for sequences that overtook one that awaited a prefix.
    waiting: VecDeque<Sequence<T>>,
    running: Vec<Slot<T>>,
    submitted: u64,
    service: Service,
}

impl<T> Scheduler<T> {
    pub fn new(cache: Cache, limits: Limits) -> Self {
        Self {
            cache,
            limits,
            waiting: VecDeque::new(),
            running: Vec::new(),
            submitted: 0,
            service: Service::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty()
    }

    /// The prompt must not be empty, and must fit in the cache together with its reply.
    pub fn submit(&mut self, owner: T, namespace: Namespace, prompt: Vec<u32>, skip_cache: bool) {
        self.submit_for(Tenant::default(), owner, namespace, prompt, skip_cache);
    }

    /// The same, where there are several tenants.
    pub fn submit_for(
        &mut self,
        tenant: Tenant,
        owner: T,
        namespace: Namespace,
        prompt: Vec<u32>,
        skip_cache: bool,
    ) {
        self.submitted += 1;
        self.waiting.push_back(Sequence {
            owner,
            id: self.submitted,
            tenant,
            namespace,
            prompt_tokens: prompt.len(),
            tokens: prompt,
            skip_cache,
            resumption: None,
            awaited: None,
        });
    }

    /// What the cancelled sequences have evaluated stays cached.
    pub fn cancel(&mut self, cancelled: impl Fn(&T) -> bool) {
        self.waiting.retain(|sequence| !cancelled(&sequence.owner));
        for slot in self.running.extract_if(.., |slot| cancelled(&slot.sequence.owner)) {
            self.cache.release(slot.lease);
        }
    }

    /// Fills `step`, whose batch is empty only if the scheduler is idle.
    pub fn plan(&mut self, step: &mut Step) {
        self.make_room_for_running();
        self.admit();
        self.share_out_tokens();
        for Slot { lease, planned, .. } in &mut self.running {
            self.cache.reserve_window(lease, lease.tokens() + *planned);
        }
        step.batch.clear();
        for Slot { sequence, lease, planned } in self.running.iter_mut().filter(|slot| slot.planned > 0) {
            self.service.charge(sequence.tenant, *planned);
            let pending = &sequence.tokens[lease.tokens()..];
            self.cache.push_chunk(lease, &pending[..*planned], *planned == pending.len(), &mut step.batch);
        }
        step.chores.clear();
        step.chores.extend(self.cache.take_chores());
    }

    /// Calls `next_token` for each sequence that got logits, in the batch's order. `None` ends it.
    pub fn finish_step(&mut self, mut next_token: impl FnMut(&mut Sequence<T>) -> Option<u32>) {
        let cache = &mut self.cache;
        let finished = self.running.extract_if(.., |Slot { sequence, lease, planned }| {
            cache.commit(lease, &sequence.tokens[lease.tokens()..][..*planned]);
            if lease.tokens() < sequence.tokens.len() {
                return false;
            }
            let token = next_token(sequence);
            sequence.tokens.extend(token);
            token.is_none()
        });
        for slot in finished.collect::<Vec<_>>() {
            cache.release(slot.lease);
        }
    }

    /// Each with the number of its tokens that need no more evaluating.
    pub fn running_mut(&mut self) -> impl Iterator<Item = (&mut Sequence<T>, usize)> {
        self.running.iter_mut().map(|slot| (&mut slot.sequence, slot.lease.tokens()))
    }

    pub fn load(&self, speeds: Speeds) -> Load {
        let running = self.running.iter().map(Slot::pending).filter(|&pending| pending > 1);
        let waiting = self.waiting.iter().map(|sequence| sequence.tokens.len()).sum::<usize>();
        Load {
            running: self.running.len() as u32,
            waiting: self.waiting.len() as u32,
            queued_prefill_tokens: (running.sum::<usize>() + waiting) as u64,
            claimed_tokens: (self.cache.held_tokens() + waiting) as u64,
            prefill_tokens_per_second: speeds.prefill_tokens_per_second().unwrap_or(0.0),
            fetch_tokens_per_second: self.cache.fetch_tokens_per_second(speeds),
            cache_used_tokens: self.cache.used_tokens() as u64,
            cache_capacity_tokens: self.cache.capacity_tokens() as u64,
            ..Load::default()
        }
    }

    /// Every decoding sequence gets its token. The prompt tokens go first to the tenant that has had least.
    fn share_out_tokens(&mut self) {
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
