//! A pretend model whose pages and states remember their whole prefix, so that any wrong reuse shows.

use std::collections::HashMap;

use proptest::test_runner::{Config, RngSeed};
use reprise_engine::{Batch, CachePool, ModelShape, PAGE_TOKENS, PageId};
use reprise_proto::CacheEntry;

use crate::cache::{Cache, Changes, Chore, Footprint, Resumption};
use crate::scheduler::{Limits, Scheduler, Step, Tenant};

pub const LIMITS: Limits =
    Limits { slots: 4, prefill_tokens: 200, prefill_tokens_beside_decode: 50, draft_tokens: 7 };
pub const CONTROL_TOKEN: u32 = 2;

pub const DENSE: ModelShape = ModelShape {
    vocab_size: 0,
    trained_context: 0,
    page_bytes: 4096,
    window_page_bytes: 0,
    state_bytes: 0,
    window: 0,
    multiply_adds_per_token: 0,
};
pub const WINDOW: ModelShape = ModelShape { window_page_bytes: 6000, window: 128, ..DENSE };
pub const HYBRID: ModelShape = ModelShape { state_bytes: 30_000, ..DENSE };
pub const SHAPES: [ModelShape; 5] = [
    DENSE,
    WINDOW,
    HYBRID,
    ModelShape { page_bytes: 0, window: 20, ..WINDOW },
    ModelShape { state_bytes: 2500, window: 150, ..WINDOW },
];

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn text(start: u32, length: u32) -> Vec<u32> {
    (start..start + length).collect()
}

/// Stands for what a model computes at a token, which depends on every token before it.
fn advance(before: u64, token: u32) -> u64 {
    (before.rotate_left(23) ^ u64::from(token)).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

pub struct Request {
    pub prompt: Vec<u32>,
    pub max_tokens: usize,
    pub reply: Vec<u32>,
    pub resumption: Resumption,
}

pub struct Simulation {
    pub scheduler: Scheduler<usize>,
    pub requests: Vec<Request>,
    pub finished: Vec<usize>,
    pub evaluated: usize,
    /// Right, and wrong.
    pub guesses: [usize; 2],
    pub heard: HashMap<CacheEntry, u32>,
    shape: ModelShape,
    budget: usize,
    /// Whatever has been written and not discarded. A state uses only its first value.
    memory: HashMap<(CachePool, PageId), [u64; PAGE_TOKENS]>,
}

impl Simulation {
    pub fn new(shape: ModelShape, budget: usize) -> Self {
        let footprint = Footprint::new(shape, LIMITS.prefill_tokens);
        let cache = Cache::new("model".into(), [CONTROL_TOKEN].into(), footprint, budget);
        let (requests, finished, heard, memory) = Default::default();
        Self {
            scheduler: Scheduler::new(cache, LIMITS),
            requests,
            finished,
            evaluated: 0,
            guesses: [0; 2],
            heard,
            shape,
            budget,
            memory,
        }
    }

    pub fn roomy(shape: ModelShape) -> Self {
        Self::new(shape, 1 << 40)
    }

    /// With room for one sequence of `tokens`, and `checkpoints` beside it.
    pub fn fitting(shape: ModelShape, tokens: usize, checkpoints: usize) -> Self {
        let footprint = Footprint::new(shape, LIMITS.prefill_tokens);
        Self::new(shape, footprint.budget_for(tokens) + checkpoints * footprint.checkpoint_bytes())
    }

    /// Each namespace is a tenant, of a weight one more than its number.
    pub fn submit_as(&mut self, namespace: u8, skip_cache: bool, prompt: &[u32], max_tokens: usize) -> usize {
        let id = self.requests.len();
        let (reply, resumption) = Default::default();
        self.requests.push(Request { prompt: prompt.to_vec(), max_tokens, reply, resumption });
        let tenant = Tenant { id: namespace.into(), weight: u32::from(namespace) + 1 };
        self.scheduler.submit_for(tenant, id, [namespace].into(), prompt.to_vec(), skip_cache);
        id
    }

    pub fn submit(&mut self, prompt: &[u32], max_tokens: usize) -> usize {
        self.submit_as(0, false, prompt, max_tokens)
    }

    pub fn run(&mut self, prompt: &[u32], max_tokens: usize) -> &Request {
        let id = self.submit(prompt, max_tokens);
        self.drain();
        &self.requests[id]
    }

    /// Runs one request to its end, and returns how much of it was cached.
    pub fn cached(&mut self, prompt: &[u32], max_tokens: usize) -> usize {
        self.run(prompt, max_tokens).resumption.position
    }

    /// Where `tokens` would resume, without disturbing the cache.
    pub fn probe(&self, tokens: &[u32]) -> usize {
        self.scheduler.cache.find(&[0].into(), tokens).resumption.position
    }

    /// Pulls the end of `tokens` from `source`, stopping after `most` chunks. True if it all arrived.
    pub fn pull(&mut self, source: &Self, tokens: &[u32], most: usize) -> bool {
        let (namespace, footprint) = (&[0].into(), Footprint::new(self.shape, 0));
        let first_page = self.scheduler.cache.find(namespace, tokens).resumption.matched / PAGE_TOKENS;
        let mut cache_chunks = footprint.cache_chunks(first_page, tokens.len()).into_iter().enumerate();
        let arrived = cache_chunks.try_for_each(|(index, cache_chunk)| {
            let from = source
                .scheduler
                .cache
                .locate(namespace, tokens, &cache_chunk.items)
                .filter(|_| index < most)?;
            let to = self.scheduler.cache.receive(namespace, tokens, &cache_chunk)?;
            self.scheduler
                .cache
                .take_chores()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|chore| self.do_chore(chore));
            for ((item, from), to) in cache_chunk.items.iter().zip(from).zip(to) {
                *self.item(item.pool, to) = source.memory[&(item.pool, from)];
            }
            self.audit();
            // Other requests go on between chunks.
            self.step();
            Some(())
        });
        self.scheduler.cache.abandon(namespace, tokens);
        self.audit();
        arrived.is_some()
    }

    pub fn drain(&mut self) {
        for _ in 0..100_000 {
            if self.scheduler.is_idle() {
                return;
            }
            self.step();
        }
        panic!("the scheduler makes no progress");
    }

    pub fn step(&mut self) -> Step {
        let mut step = Step::default();
        self.scheduler.plan(&mut step);
        assert_eq!(step.batch.tokens().is_empty(), self.scheduler.is_idle());
        step.chores.iter().for_each(|&chore| self.do_chore(chore));
        let outputs = self.evaluate(&step.batch);
        let tally = self.scheduler.finish_step(|sequence, row| {
            assert_eq!(
                outputs[row],
                sequence
                    .tokens
                    .iter()
                    .fold(sequence.namespace[0].into(), |value, &token| advance(value, token))
            );
            let request = &mut self.requests[sequence.owner];
            request.resumption = sequence.resumption();
            // Few distinct tokens, so that replies often repeat one another.
            let token = (outputs[row] >> 63) as u32;
            request.reply.push(token);
            let goes_on = request.reply.len() < request.max_tokens;
            if !goes_on {
                self.finished.push(sequence.owner);
            }
            goes_on.then_some(token)
        });
        assert_eq!(
            tally.prefilled + tally.decoded + tally.drafted - tally.accepted,
            step.batch.tokens().len()
        );
        self.evaluated += tally.prefilled + tally.decoded;
        self.guesses = [self.guesses[0] + tally.accepted, self.guesses[1] + tally.drafted - tally.accepted];
        self.audit();
        step
    }

    fn do_chore(&mut self, chore: Chore) {
        match chore {
            Chore::Copy { pool, from, to, tokens } => {
                let (from, length) = (self.memory[&(pool, from)], tokens.max(1));
                self.item(pool, to)[..length].copy_from_slice(&from[..length]);
            }
            Chore::Discard(pool, id) => _ = self.memory.remove(&(pool, id)),
        }
    }

    fn item(&mut self, pool: CachePool, id: PageId) -> &mut [u64; PAGE_TOKENS] {
        self.memory.entry((pool, id)).or_insert([0; PAGE_TOKENS])
    }

    /// Checks that each chunk finds in memory exactly what a cold run would have put there.
    fn evaluate(&mut self, batch: &Batch) -> Vec<u64> {
        let slots = self.scheduler.running.iter().filter(|slot| slot.planned > 0);
        let sequences: Vec<_> = slots
            .map(|slot| {
                (
                    slot.sequence.namespace[0],
                    [&slot.sequence.tokens[..], &slot.sequence.draft.tokens].concat(),
                )
            })
            .collect();
        let mut outputs = Vec::new();
        for (chunk, (namespace, tokens)) in batch.chunks().iter().zip(sequences) {
            assert_eq!(batch.tokens()[chunk.rows.clone()], tokens[chunk.position..chunk.end()]);
            let cold = tokens.iter().scan(u64::from(namespace), |value, &token| {
                *value = advance(*value, token);
                Some(*value)
            });
            let cold: Vec<_> = cold.collect();

            let mut layers = vec![(CachePool::Pages, batch.pages(chunk), 0, 0)];
            if self.shape.window > 0 {
                let first_seen = (chunk.position + 1).saturating_sub(self.shape.window);
                layers.push((
                    CachePool::WindowPages,
                    batch.window_pages(chunk),
                    chunk.first_window_page,
                    first_seen,
                ));
            }
            for (pool, pages, first_page, first_seen) in layers {
                for page in first_seen / PAGE_TOKENS..chunk.end().div_ceil(PAGE_TOKENS) {
                    let stored = self.item(pool, pages[page - first_page]);
                    for (stored, position) in stored.iter_mut().zip(page * PAGE_TOKENS..chunk.end()) {
                        if position >= chunk.position {
                            *stored = cold[position];
                        }
                        assert!(position < first_seen || *stored == cold[position], "{pool:?} at {position}");
                    }
                }
            }
            if self.shape.state_bytes > 0 {
                let own = chunk.state.unwrap();
                assert!(
                    chunk.position == 0 || self.item(CachePool::States, own)[0] == cold[chunk.position - 1]
                );
                for &(position, to) in batch.saves(chunk).iter().chain(&[(chunk.end(), own)]) {
                    self.item(CachePool::States, to)[0] = cold[position - 1];
                }
            }
            outputs.extend(&cold[chunk.end() - chunk.outputs..chunk.end()]);
        }
        outputs
    }

    pub fn audit(&mut self) {
        assert!(self.memory.keys().map(|&(pool, _)| self.shape.bytes(pool)).sum::<usize>() <= self.budget);
        assert!(
            self.memory.keys().all(|&(pool, id)| (id.index() + 1) * self.shape.bytes(pool) <= self.budget)
        );

        let Changes { added, removed } = self.scheduler.cache.take_changes();
        added.into_iter().for_each(|entry| *self.heard.entry(entry).or_default() += 1);
        removed.iter().for_each(|entry| *self.heard.get_mut(entry).unwrap() -= 1);
        self.heard.retain(|_, count| *count > 0);

        let Scheduler { cache, running, waiting, .. } = &self.scheduler;
        cache.audit(&running.iter().map(|slot| &slot.lease).collect::<Vec<_>>());
        let sequences = running.iter().map(|slot| &slot.sequence).chain(waiting);
        assert_eq!(self.heard, cache.advertised(sequences.map(|sequence| &sequence.pending_prefix)));
    }
}
