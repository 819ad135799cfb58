//! The scheduler and the cache together, against a pretend model.

mod checkpoints;
mod random;
mod simulation;
mod tenants;
mod transfer;

use std::collections::HashMap;

use reprise_engine::PAGE_TOKENS;
use reprise_proto::PrefixHash;
use simulation::{DENSE, LIMITS, SHAPES, Simulation, text};

#[test]
fn reuse_is_exact_to_the_token() {
    let mut simulation = Simulation::roomy(DENSE);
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
    let mut simulation = Simulation::roomy(DENSE);
    for (namespace, skip_cache) in [(0, false), (1, false), (0, true)] {
        simulation.submit_as(namespace, skip_cache, &text(100, 300), 1);
    }
    simulation.drain();
    assert_eq!(simulation.evaluated, 900);
}

#[test]
fn simultaneous_requests_evaluate_a_shared_prefix_once() {
    for shape in SHAPES {
        let mut simulation = Simulation::roomy(shape);
        for request in 1..=4 {
            simulation.submit(&[text(100, 1000), text(request * 10_000, 50)].concat(), 1);
        }
        simulation.drain();
        assert_eq!(simulation.evaluated, 1000 + 4 * 50);
    }
}

#[test]
fn requests_that_each_fit_all_finish() {
    let mut simulation = Simulation::fitting(DENSE, 1024, 0);
    for request in 1..=4 {
        simulation.submit(&text(request * 1000, 200), 400);
    }
    simulation.drain();
    assert_eq!(simulation.finished, [0, 1, 2, 3]);
    assert!(simulation.evaluated > 4 * 599, "nothing was preempted");
}

#[test]
fn the_least_recently_used_chat_is_evicted_first_and_from_its_end() {
    let mut simulation = Simulation::fitting(DENSE, 8 * PAGE_TOKENS, 0);
    let (old, recent) = (text(1000, 256), text(2000, 256));
    for prompt in [&recent, &old, &recent, &text(3000, 128)] {
        simulation.cached(prompt, 1);
    }
    assert_eq!((simulation.probe(&old), simulation.probe(&recent)), (192, 256));
}

#[test]
fn a_long_prompt_holds_up_neither_a_stream_nor_a_short_prompt() {
    let mut simulation = Simulation::roomy(DENSE);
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
    for shape in SHAPES {
        let mut simulation = Simulation::roomy(shape);
        simulation.submit(&text(100, 1000), 1);
        simulation.step();
        simulation.scheduler.cancel(|_| true);
        assert!(simulation.scheduler.is_idle());
        assert_eq!(simulation.cached(&text(100, 1000), 1), LIMITS.prefill_tokens);
    }
}

#[test]
fn the_next_turn_resumes_at_the_end_of_a_reply_with_right_and_wrong_guesses() {
    for shape in SHAPES {
        let mut simulation = Simulation::roomy(shape);
        let reply = simulation.run(&text(100, 30), 300).reply.clone();
        assert!(simulation.guesses.iter().all(|&count| count > 3), "{:?}", simulation.guesses);
        assert_eq!(simulation.cached(&[text(100, 30), reply].concat(), 1), 329);
    }
}

#[test]
fn a_prompt_is_advertised_from_its_arrival_until_it_is_given_up() {
    let mut simulation = Simulation::roomy(DENSE);
    simulation.submit(&text(100, 1000), 1);
    simulation.audit();
    let blocks = PrefixHash::root("model", &[0]).blocks(&text(100, 1000)).last().unwrap();
    assert!(simulation.heard.len() == 15 && simulation.heard.contains_key(&blocks.edge(960)));
    simulation.scheduler.cancel(|_| true);
    simulation.audit();
    assert!(simulation.heard.is_empty());
}

#[test]
fn blocks_and_the_ends_of_prompt_and_reply_are_advertised() {
    let mut simulation = Simulation::roomy(DENSE);
    let prompt = text(100, 70);
    simulation.cached(&prompt, 10);
    let whole = [prompt, simulation.requests[0].reply.clone()].concat();
    let block = PrefixHash::root("model", &[0]).entry(0, &whole[..64]);
    let tail = |end| PrefixHash(block.hash).entry(64, &whole[64..end]);
    assert_eq!(simulation.heard, HashMap::from([(block, 1), (tail(69), 1), (tail(79), 1)]));
}
