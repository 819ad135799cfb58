//! Times the sampler at gpt-oss's vocabulary size: `cargo run --release -p reprise-worker --example sampling`.

use std::hint::black_box;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reprise_proto::stage::Kind;
use reprise_proto::{Dry, Penalties, Sampling, Stage, Temperature};
use reprise_worker::sampler::{History, Logits, Sampler};

const VOCABULARY: u32 = 201_088;
const ROUNDS: usize = 3000;

fn main() {
    let heat = Kind::Temperature(Temperature { low: 0.8, high: 0.8, exponent: 1.0 });
    let default = vec![Kind::TopK(40), Kind::TopP(0.95), Kind::MinP(0.05), heat.clone()];
    let before_default = |stage| [vec![stage], default.clone()].concat();
    let penalties = Penalties { window: 64, counts_prompt: true, repeat: 1.1, presence: 0.1, frequency: 0.1 };
    let breakers = ["\n", ":", "\"", "*"].map(String::from).into();
    let dry = Dry { window: 4096, multiplier: 0.8, base: 1.75, allowed_length: 2, breakers };
    let cases = [
        ("default chain", default.clone(), None),
        ("with penalties over 64 tokens", before_default(Kind::Penalties(penalties)), None),
        ("with DRY over 4,096 tokens", before_default(Kind::Dry(dry)), None),
        ("with 20 log probabilities", default.clone(), Some(20)),
        ("greedy", vec![Kind::TopK(1)], None),
        ("top-p 0.95 without top-k", vec![Kind::TopP(0.95), heat.clone()], None),
        ("min-p 0.05 without top-k", vec![Kind::MinP(0.05), heat.clone()], None),
        ("temperature alone", vec![heat], None),
    ];

    let mut random = StdRng::seed_from_u64(1);
    let rows = Vec::from_iter((0..64).map(|_| row(&mut random)));
    let spellings = vec![Box::from(*b" word"); VOCABULARY as usize];
    let (mut sampler, mut logits) = (Sampler::default(), Vec::new());
    let mut times = vec![Vec::new(); cases.len()];
    // The cases take turns, so that a busy moment slows them alike.
    for round in 0..ROUNDS {
        for (index, (_, stages, logprobs)) in cases.iter().enumerate() {
            // A new row each time, or the branch predictor would learn it. Written just now, as by the engine.
            let (row, tokens) = &rows[(round + 7 * index) % rows.len()];
            logits.clone_from(row);
            let stages = stages.iter().map(|kind| Stage { kind: Some(kind.clone()) }).collect();
            let settings = Sampling { seed: round as u64, stages, ..Sampling::default() };
            let history = History { tokens, generated: 64, spellings: &spellings };
            let started = Instant::now();
            let chosen =
                sampler.sample(Logits::All(&logits), &settings, history).expect("no token is banned");
            black_box(logprobs.map(|count| sampler.logprobs(Logits::All(&logits), black_box(chosen), count)));
            times[index].push(started.elapsed().as_secs_f64() * 1e6);
        }
    }
    for ((name, ..), mut times) in cases.into_iter().zip(times) {
        times.sort_by(f64::total_cmp);
        println!(
            "{name:32}{:7.1} µs median{:7.1} µs at the 99th percentile",
            times[ROUNDS / 2],
            times[ROUNDS * 99 / 100]
        );
    }
}

/// Logits that fall off with rank as a model's do, and a history in which a quarter of the tokens are likely ones.
fn row(random: &mut StdRng) -> (Vec<f32>, Vec<u32>) {
    let mut ids = Vec::from_iter(0..VOCABULARY);
    rand::seq::SliceRandom::shuffle(&mut ids[..], random);
    let mut logits = vec![0.0; ids.len()];
    (1..).zip(&ids).for_each(|(rank, &id)| logits[id as usize] = 18.0 - 1.5 * (rank as f32).ln());
    let tokens = (0..4096).map(|at| ids[random.random_range(0..if at % 4 == 0 { 100 } else { ids.len() })]);
    (logits, tokens.collect())
}
