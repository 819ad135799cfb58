//! A token's logits have the same bits however they were computed.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use reprise_engine::{Batch, Device, Engine, Kernels, PAGE_TOKENS, PageId, Pool};

use crate::{PAGES, load, logits_at};

pub const MODELS: [&str; 8] = [
    "llama",
    "llama-gguf/f16.gguf",
    "llama-gguf/f32-00001-of-00002.gguf",
    "llama-quantized/q8_0.gguf",
    "llama-quantized/q4_0.gguf",
    "llama-quantized/q5_0.gguf",
    "llama-quantized/q4_k_m.gguf",
    "llama-quantized/q5_k_m.gguf",
];

pub fn bits(logits: &[f32]) -> Vec<u32> {
    logits.iter().map(|logit| logit.to_bits()).collect()
}

pub struct Sequence {
    tokens: Vec<u32>,
    /// From decoding it alone, token by token, on one thread.
    expected: Vec<Vec<f32>>,
}

pub fn sequences(model: &str, device: &str, lengths: &[usize], rng: &mut StdRng) -> Vec<Sequence> {
    let mut engine = load(model, device.parse().unwrap(), 1);
    let vocab_size = engine.shape().vocab_size as u32;
    let sequences = lengths.iter().map(|&length| {
        let tokens: Vec<_> = (0..length).map(|_| rng.random_range(0..vocab_size)).collect();
        let expected = logits_at(&mut *engine, &tokens, &Vec::from_iter(0..length));
        Sequence { tokens, expected }
    });
    sequences.collect()
}

/// Runs the sequences together in random chunks on scattered pages, now and then moving one to a copy
/// of its last page. `check` gets each step's logits, the expected ones, and how far the sequences are.
pub fn run_ragged_batches(
    engine: &mut dyn Engine,
    sequences: &[Sequence],
    rng: &mut StdRng,
    mut check: impl FnMut(&[f32], &[f32], &[usize]),
) {
    let mut free: Vec<_> = (0..PAGES as u32).map(PageId).collect();
    free.shuffle(rng);
    let pages_for =
        |sequence: &Sequence| free.split_off(free.len() - sequence.tokens.len().div_ceil(PAGE_TOKENS));
    let mut pages: Vec<_> = sequences.iter().map(pages_for).collect();
    let mut done = vec![0; sequences.len()];

    while sequences.iter().zip(&done).any(|(sequence, &done)| done < sequence.tokens.len()) {
        let (mut batch, mut expected) = (Batch::default(), Vec::new());
        for ((sequence, pages), done) in sequences.iter().zip(&mut pages).zip(&mut done) {
            let most = [1, 1, 9, 150][rng.random_range(0..4)].min(sequence.tokens.len() - *done);
            if most == 0 {
                continue;
            }
            if *done % PAGE_TOKENS > 0 && rng.random_bool(0.3) {
                let last = &mut pages[*done / PAGE_TOKENS];
                engine.copy(Pool::Pages, *last, free[0], *done % PAGE_TOKENS).unwrap();
                std::mem::swap(last, &mut free[0]);
            }
            let (end, wants_logits) = (*done + rng.random_range(1..=most), rng.random_bool(0.8));
            batch.push(&sequence.tokens[*done..end], *done, pages.iter().copied(), wants_logits);
            if wants_logits {
                expected.extend(&sequence.expected[end - 1]);
            }
            *done = end;
        }
        check(engine.forward(&batch).unwrap(), &expected, &done);
    }
}

#[test]
fn batching_chunking_threads_and_kernels_change_no_bit() {
    let mut rng = StdRng::seed_from_u64(2);
    for model in MODELS {
        let sequences = sequences(model, "cpu", &[600, 270, 65, 7], &mut rng);
        for kernels in Kernels::available() {
            let thread_counts: &[usize] = if kernels == Kernels::Portable { &[2] } else { &[1, 2, 5] };
            for &threads in thread_counts {
                let mut engine = load(model, Device::Cpu(kernels), threads);
                let what = format!("{model}, {kernels:?}, {threads} threads");
                run_ragged_batches(&mut *engine, &sequences, &mut rng, |logits, expected, done| {
                    assert!(bits(logits) == bits(expected), "{what}: logits differ at {done:?}");
                });
            }
        }
    }
}

#[test]
fn the_same_weights_give_the_same_bits_from_a_folder_and_from_gguf() {
    let run = |model| logits_at(&mut *load(model, "cpu".parse().unwrap(), 1), &[3, 1, 4], &[0]).concat();
    assert_eq!(bits(&run("llama")), bits(&run("llama-gguf/bf16.gguf")));
}
