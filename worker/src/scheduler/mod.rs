//! Decides what each step evaluates. A plain state machine: no threads, sockets, clock or model.
//!
//! A step is [`Scheduler::plan`], running the plan, and [`Scheduler::finish_step`], with nothing between.

mod admission;
mod fairness;
mod sharing;
mod speculative;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use fairness::Service;
pub use fairness::Tenant;
use reprise_engine::Batch;
use reprise_proto::{Load, Miss};
use speculative::Draft;

use crate::cache::{Cache, Chore, Lease, Namespace, PendingPrefix, Resumption, Speeds};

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
    /// Guesses in a step that has one real token. Each other token takes the place of one: rows are cheap
    /// only while the step waits for the weights to be read.
    pub draft_tokens: usize,
}

impl Limits {
    pub fn new(slots: usize, is_on_gpu: bool) -> Self {
        let factor = if is_on_gpu { GPU_PREFILL_FACTOR } else { 1 };
        let prefill_tokens_beside_decode = factor * PREFILL_TOKENS_BESIDE_DECODE;
        Self { slots, prefill_tokens: factor * PREFILL_TOKENS, prefill_tokens_beside_decode, draft_tokens: 0 }
    }
}

#[derive(Default)]
pub struct Step {
    pub chores: Vec<Chore>,
    pub batch: Batch,
}

/// What a step has evaluated, in tokens.
#[derive(Default)]
pub struct Tally {
    pub prefilled: usize,
    /// The accepted ones included.
    pub decoded: usize,
    pub drafted: usize,
    pub accepted: usize,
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
    pending_prefix: PendingPrefix,
    draft: Draft,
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
    /// Tokens in the current step, guesses aside.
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
    /// Of all prompts so far, and those of them that were not evaluated.
    prompt_tokens: u64,
    reused_tokens: u64,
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
            prompt_tokens: 0,
            reused_tokens: 0,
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
        let mut sequence = Sequence {
            owner,
            id: self.submitted,
            tenant,
            namespace,
            prompt_tokens: prompt.len(),
            tokens: prompt,
            skip_cache,
            resumption: None,
            awaited: None,
            pending_prefix: PendingPrefix::default(),
            draft: Draft::default(),
        };
        sequence.pending_prefix = self.cache.advertise_pending(&sequence.namespace, sequence.reusable());
        self.waiting.push_back(sequence);
    }

    /// What the cancelled sequences have evaluated stays cached.
    pub fn cancel(&mut self, cancelled: impl Fn(&T) -> bool) {
        let mut stays = |sequence: &mut Sequence<T>| {
            let is_cancelled = cancelled(&sequence.owner);
            if is_cancelled {
                self.cache.withdraw(&mut sequence.pending_prefix);
            }
            !is_cancelled
        };
        self.waiting.retain_mut(&mut stays);
        for slot in Vec::from_iter(self.running.extract_if(.., |slot| !stays(&mut slot.sequence))) {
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
        self.speculate();
        step.batch.clear();
        for Slot { sequence, lease, planned } in self.running.iter_mut().filter(|slot| slot.planned > 0) {
            let (length, guesses) = (sequence.tokens.len(), &sequence.draft.tokens);
            let end = lease.tokens() + *planned + guesses.len();
            self.service.charge(sequence.tenant, end - lease.tokens());
            sequence.tokens.extend(guesses);
            let outputs = (end + 1).saturating_sub(length);
            self.cache.push_chunk(lease, &sequence.tokens[lease.tokens()..end], outputs, &mut step.batch);
            sequence.tokens.truncate(length);
        }
        step.chores.clear();
        step.chores.extend(self.cache.take_chores());
    }

    /// Calls `next_token` with a sequence and the number of its row of logits, and again with the next row
    /// for as long as it gives what was guessed. `None` ends the sequence.
    pub fn finish_step(
        &mut self,
        mut next_token: impl FnMut(&mut Sequence<T>, usize) -> Option<u32>,
    ) -> Tally {
        let (cache, mut tally, mut first_row) = (&mut self.cache, Tally::default(), 0);
        let finished = self.running.extract_if(.., |Slot { sequence, lease, planned }| {
            let (mut end, mut is_over) = (lease.tokens() + *planned, false);
            let has_logits = end == sequence.tokens.len();
            let decoded = usize::from(has_logits && sequence.generated_tokens() > 0);
            tally.prefilled += *planned - decoded;
            if has_logits {
                if decoded == 0 {
                    self.prompt_tokens += end as u64;
                    self.reused_tokens += sequence.resumption().position as u64;
                    cache.withdraw(&mut sequence.pending_prefix);
                }
                let (drafted, mut right) = (sequence.draft.tokens.len(), 0);
                is_over = loop {
                    let Some(token) = next_token(sequence, first_row + right) else { break true };
                    sequence.tokens.push(token);
                    if sequence.draft.tokens.get(right) != Some(&token) {
                        break false;
                    }
                    right += 1;
                };
                sequence.draft.settle(right);
                (end, first_row) = (end + right, first_row + 1 + drafted);
                tally.decoded += decoded + right;
                tally.drafted += drafted;
                tally.accepted += right;
            }
            cache.commit(lease, &sequence.tokens[lease.tokens()..end]);
            is_over
        });
        for slot in finished.collect::<Vec<_>>() {
            cache.release(slot.lease);
        }
        tally
    }

    /// Those that get logits from the step that was planned, in the order of their rows.
    pub fn sampling_mut(&mut self) -> impl Iterator<Item = &mut Sequence<T>> {
        self.running.iter_mut().filter(|slot| slot.planned == slot.pending()).map(|slot| &mut slot.sequence)
    }

    /// Each with the number of its tokens that need no more evaluating.
    pub fn running_mut(&mut self) -> impl Iterator<Item = (&mut Sequence<T>, usize)> {
        self.running.iter_mut().map(|slot| (&mut slot.sequence, slot.lease.tokens()))
    }

    pub fn load(&self, speeds: Speeds) -> Load {
        let running = self.running.iter().map(Slot::pending).filter(|&pending| pending > 1);
        let (mut queued, mut claimed) = (running.sum::<usize>(), self.cache.held_tokens());
        for Sequence { tokens, awaited, pending_prefix, .. } in &self.waiting {
            // What it shares with a running prompt has been counted with that.
            let shared = awaited.map_or(0, |(_, shared)| shared);
            queued += tokens.len() - shared.max(pending_prefix.cached_tokens);
            claimed += tokens.len() - shared;
        }
        Load {
            running: self.running.len() as u32,
            waiting: self.waiting.len() as u32,
            queued_prefill_tokens: queued as u64,
            claimed_tokens: claimed as u64,
            prefill_tokens_per_second: speeds.prefill_tokens_per_second().unwrap_or(0.0),
            fetch_tokens_per_second: self.cache.fetch_tokens_per_second(speeds),
            cache_used_tokens: self.cache.used_tokens() as u64,
            cache_capacity_tokens: self.cache.capacity_tokens() as u64,
            prompt_tokens: self.prompt_tokens,
            reused_tokens: self.reused_tokens,
            figures: None,
        }
    }
}
