//! Drives the scheduler and the cache against a pretend model whose pages remember their whole prefix.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reprise_engine::PAGE_TOKENS;
use reprise_proto::{CacheEntry, PrefixHash};

use super::*;

const LIMITS: Limits = Limits { slots: 4, prefill_tokens: 200, prefill_tokens_beside_decode: 50 };

/// Stands for a token's keys and values, which depend on every token before it.
fn state(before: u64, token: u32) -> u64 {
    let mut hasher = DefaultHasher::new();
    (before, token).hash(&mut hasher);
    hasher.finish()
}

/// Few distinct tokens, so that replies often repeat one another.
fn choose(state: u64) -> u32 {
    (state % 2) as u32
}

struct Request {
    prompt: Vec<u32>,
    max_tokens: usize,
    reply: Vec<u32>,
    cached: Option<usize>,
}

struct Simulation {
    scheduler: Scheduler<usize>,
    pages: Vec<[u64; PAGE_TOKENS]>,
    requests: Vec<Request>,
    finished: Vec<usize>,
    evaluated: usize,
    heard: HashMap<CacheEntry, usize>,
}

impl Simulation {
    fn new(pages: usize) -> Self {
        Self {
            scheduler: Scheduler::new(Cache::new("model".into(), pages), LIMITS),
            pages: vec![[0; PAGE_TOKENS]; pages],
            requests: Vec::new(),
            finished: Vec::new(),
            evaluated: 0,
            heard: HashMap::new(),
        }
    }

    fn submit_as(&mut self, namespace: u8, skip_cache: bool, prompt: &[u32], max_tokens: usize) -> usize {
        let id = self.requests.len();
        self.requests.push(Request { prompt: prompt.to_vec(), max_tokens, reply: Vec::new(), cached: None });
        self.scheduler.submit(id, [namespace].into(), prompt.to_vec(), skip_cache);
        id
    }

    fn submit(&mut self, prompt: &[u32], max_tokens: usize) -> usize {
        self.submit_as(0, false, prompt, max_tokens)
    }

    /// Runs one request to its end, and returns how much of it was cached.
    fn cached(&mut self, prompt: &[u32], max_tokens: usize) -> usize {
        let id = self.submit(prompt, max_tokens);
        self.drain();
        self.requests[id].cached.unwrap()
    }

    fn drain(&mut self) {
        for _ in 0..100_000 {
            if self.scheduler.is_idle() {
                return;
            }
            self.step();
        }
        panic!("the scheduler makes no progress");
    }

    fn step(&mut self) -> Step {
        let mut step = Step::default();
        self.scheduler.plan(&mut step);
        assert_eq!(step.batch.tokens().is_empty(), self.scheduler.is_idle());
        let mut outputs = self.evaluate(&step).into_iter();
        self.scheduler.finish_step(|sequence| {
            let request = &mut self.requests[sequence.owner];
            request.cached = Some(sequence.cached_tokens());
            let token = choose(outputs.next().unwrap());
            request.reply.push(token);
            let goes_on = request.reply.len() < request.max_tokens;
            if !goes_on {
                self.finished.push(sequence.owner);
            }
            goes_on.then_some(token)
        });
        assert_eq!(outputs.next(), None);
        self.audit();
        step
    }

    /// Checks that each chunk finds in its pages exactly what a cold run would have put there.
    fn evaluate(&mut self, step: &Step) -> Vec<u64> {
        for copy in &step.copies {
            let from = self.pages[copy.from.index()];
            self.pages[copy.to.index()][..copy.tokens].copy_from_slice(&from[..copy.tokens]);
        }
        let batch = &step.batch;
        let slots = self.scheduler.running.iter().filter(|slot| slot.planned > 0);
        let mut outputs = Vec::new();
        for (chunk, slot) in batch.chunks().iter().zip(slots) {
            assert_eq!(batch.tokens()[chunk.rows.clone()], slot.sequence.tokens[chunk.position..chunk.end()]);
            let mut expected = u64::from(slot.sequence.namespace[0]);
            for (position, &token) in slot.sequence.tokens[..chunk.end()].iter().enumerate() {
                expected = state(expected, token);
                let stored = &mut self.pages[batch.pages(chunk)[position / PAGE_TOKENS].index()]
                    [position % PAGE_TOKENS];
                if position >= chunk.position {
                    *stored = expected;
                }
                assert_eq!(*stored, expected, "position {position} holds another sequence's state");
            }
            outputs.extend(chunk.wants_logits.then_some(expected));
        }
        self.evaluated += batch.tokens().len();
        outputs
    }

    fn audit(&mut self) {
        let Changes { added, removed } = self.scheduler.take_cache_changes();
        added.into_iter().for_each(|entry| *self.heard.entry(entry).or_default() += 1);
        removed.iter().for_each(|entry| *self.heard.get_mut(entry).unwrap() -= 1);
        self.heard.retain(|_, count| *count > 0);

        let Scheduler { cache, running, .. } = &self.scheduler;
        cache.audit(&running.iter().map(|slot| &slot.lease).collect::<Vec<_>>());
        let mut advertised = HashMap::new();
        cache.advertised().into_iter().for_each(|entry| *advertised.entry(entry).or_default() += 1);
        assert_eq!(self.heard, advertised);
    }
}

fn text(start: u32, length: u32) -> Vec<u32> {
    (start..start + length).collect()
}

#[test]
fn reuse_is_exact_to_the_token() {
    let mut simulation = Simulation::new(64);
    let prompt = text(100, 300);
    assert_eq!(simulation.cached(&prompt, 10), 0);
    assert_eq!(simulation.cached(&prompt, 10), 299);
    for kept in [1, 63, 64, 65, 257] {
        assert_eq!(simulation.cached(&[&prompt[..kept], &text(9000, 5)].concat(), 1), kept);
    }
    let next_turn = [prompt, simulation.requests[0].reply.clone(), text(5000, 20)].concat();
    assert_eq!(simulation.cached(&next_turn, 1), 309);
}

#[test]
fn namespaces_share_nothing_and_skip_cache_reuses_nothing() {
    let mut simulation = Simulation::new(64);
    for (namespace, skip_cache) in [(0, false), (1, false), (0, true)] {
        simulation.submit_as(namespace, skip_cache, &text(100, 300), 1);
    }
    simulation.drain();
    assert_eq!(simulation.evaluated, 900);
}

#[test]
fn simultaneous_requests_evaluate_a_shared_prefix_once() {
    let mut simulation = Simulation::new(64);
    for request in 1..=4 {
        simulation.submit(&[text(100, 1000), text(request * 10_000, 50)].concat(), 1);
    }
    simulation.drain();
    assert_eq!(simulation.evaluated, 1000 + 4 * 50);
}

#[test]
fn requests_that_each_fit_all_finish() {
    let mut simulation = Simulation::new(1024 / PAGE_TOKENS);
    for request in 1..=4 {
        simulation.submit(&text(request * 1000, 200), 400);
    }
    simulation.drain();
    assert_eq!(simulation.finished, [0, 1, 2, 3]);
    assert!(simulation.evaluated > 4 * 599, "nothing was preempted");
}

#[test]
fn the_least_recently_used_chat_is_evicted_first_and_from_its_end() {
    let mut simulation = Simulation::new(9);
    let (old, recent) = (text(1000, 256), text(2000, 256));
    for prompt in [&recent, &old, &recent, &text(3000, 128)] {
        simulation.cached(prompt, 1);
    }
    let cached = |prompt| simulation.scheduler.cache.find(&[0].into(), prompt).tokens();
    assert_eq!((cached(&old), cached(&recent)), (192, 256));
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let mut simulation = Simulation::new(128);
    let stream = simulation.submit(&text(0, 5), 1000);
    simulation.step();
    simulation.submit(&text(1000, 5000), 1);
    let short = simulation.submit(&text(9000, 20), 1);
    for steps in 2..10 {
        assert_eq!(simulation.step().batch.tokens().len(), 1 + LIMITS.prefill_tokens_beside_decode);
        assert_eq!(simulation.requests[stream].reply.len(), steps);
        assert_eq!(simulation.finished, [short]);
    }
}

#[test]
fn a_cancelled_prompt_stops_at_once_and_its_work_is_kept() {
    let mut simulation = Simulation::new(64);
    simulation.submit(&text(0, 1000), 1);
    simulation.step();
    simulation.scheduler.cancel(|_| true);
    assert!(simulation.scheduler.is_idle());
    assert_eq!(simulation.cached(&text(0, 1000), 1), LIMITS.prefill_tokens);
}

#[test]
fn blocks_and_the_ends_of_prompt_and_reply_are_advertised() {
    let mut simulation = Simulation::new(64);
    let prompt = text(100, 70);
    simulation.cached(&prompt, 10);
    let whole = [prompt, simulation.requests[0].reply.clone()].concat();
    let block = PrefixHash::root("model", &[0]).entry(0, &whole[..64]);
    let tail = |end| PrefixHash(block.hash).entry(64, &whole[64..end]);
    assert_eq!(simulation.heard, HashMap::from([(block, 1), (tail(69), 1), (tail(79), 1)]));
}

#[derive(Clone, Debug)]
enum Action {
    /// Keeps the start of an earlier prompt and reply, and adds to it.
    Submit {
        earlier: prop::sample::Index,
        kept: usize,
        added: Vec<u32>,
        max_tokens: usize,
        namespace: u8,
        skip_cache: bool,
    },
    Cancel(prop::sample::Index),
    Steps(usize),
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    let added = prop_oneof![prop::collection::vec(0..2u32, 0..3), prop::collection::vec(0..2u32, 0..150)];
    let submit =
        (any::<prop::sample::Index>(), 0..500usize, added, 1..90usize, 0..2u8, prop::bool::weighted(0.1))
            .prop_map(|(earlier, kept, added, max_tokens, namespace, skip_cache)| Action::Submit {
                earlier,
                kept,
                added,
                max_tokens,
                namespace,
                skip_cache,
            });
    let cancel = any::<prop::sample::Index>().prop_map(Action::Cancel);
    prop::collection::vec(
        prop_oneof![4 => submit, 1 => cancel, 3 => (1..40usize).prop_map(Action::Steps)],
        1..50,
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn under_any_traffic_requests_see_their_own_state_and_every_page_is_accounted_for(
        pages in 2..24usize,
        actions in actions(),
    ) {
        let mut simulation = Simulation::new(pages);
        let mut cancelled = Vec::new();
        simulation.submit(&[1], 1);
        for action in actions {
            match action {
                Action::Submit { earlier, kept, added, max_tokens, namespace, skip_cache } => {
                    let earlier = earlier.get(&simulation.requests);
                    let start = earlier.prompt.iter().chain(&earlier.reply).take(kept.max(1));
                    let room = pages * PAGE_TOKENS - max_tokens;
                    let prompt: Vec<_> = start.chain(&added).take(room).copied().collect();
                    simulation.submit_as(namespace, skip_cache, &prompt, max_tokens);
                }
                Action::Cancel(which) => {
                    let which = which.index(simulation.requests.len());
                    simulation.scheduler.cancel(|&owner| owner == which);
                    cancelled.push(which);
                }
                Action::Steps(count) => (0..count).for_each(|_| drop(simulation.step())),
            }
        }
        simulation.drain();
        simulation.audit();
        for (id, request) in simulation.requests.iter().enumerate().filter(|(id, _)| !cancelled.contains(id)) {
            prop_assert_eq!(request.reply.len(), request.max_tokens, "request {}", id);
        }
    }
}
