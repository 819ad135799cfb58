//! A token's logits have the same bits however they were computed.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use reprise_engine::{Batch, CachePool, Device, Engine, Kernels, PAGE_TOKENS, PageId};

use crate::{ITEMS, evaluate, families, first_window_page, load, logits_at};

/// With the folders of [`families`], these have weights of every type.
const OTHER_TYPES: [&str; 10] = [
    "llama-gguf/f16.gguf",
    "llama-gguf/f32-00001-of-00002.gguf",
    "llama-quantized/q8_0.gguf",
    "llama-quantized/q4_0.gguf",
    "llama-quantized/q5_0.gguf",
    "llama-quantized/q4_k_m.gguf",
    "llama-quantized/q5_k_m.gguf",
    "llama-quantized/q2_k.gguf",
    "llama-quantized/iq4.gguf",
    "gpt-oss-gguf/mxfp4.gguf",
];

pub fn models() -> impl Iterator<Item = &'static str> {
    families().map(|forms| forms[0]).chain(OTHER_TYPES)
}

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

/// A sequence under way. Each of its ids stands for that item in all three pools.
struct Running<'a> {
    sequence: &'a Sequence,
    done: usize,
    pages: Vec<PageId>,
    state: PageId,
    /// What the latest chunk saved.
    saves: Vec<(usize, PageId)>,
}

impl Running<'_> {
    /// Goes on from one of the saved states, or from a copy of where it is, and lets go of the rest.
    fn resume(&mut self, engine: &mut dyn Engine, free: &mut Vec<PageId>, rng: &mut StdRng) {
        if let Some(&(position, saved)) = self.saves.first().filter(|_| rng.random_bool(0.5)) {
            engine.copy(CachePool::States, saved, self.state, 0).unwrap();
            self.done = position;
        }
        for (_, saved) in self.saves.drain(..) {
            engine.discard(CachePool::States, saved).unwrap();
            free.push(saved);
        }
        if !self.done.is_multiple_of(PAGE_TOKENS) && rng.random_bool(0.3) {
            let last = &mut self.pages[self.done / PAGE_TOKENS];
            for pool in [CachePool::Pages, CachePool::WindowPages] {
                engine.copy(pool, *last, free[0], self.done % PAGE_TOKENS).unwrap();
            }
            std::mem::swap(last, &mut free[0]);
        }
        for page in &self.pages[..first_window_page(engine, self.done)] {
            engine.discard(CachePool::WindowPages, *page).unwrap();
        }
    }
}

/// Runs the sequences together in random chunks on scattered items, saving states at random positions.
/// `check` gets each step's logits, the expected ones, and how far the sequences are.
pub fn run_ragged_batches(
    engine: &mut dyn Engine,
    sequences: &[Sequence],
    rng: &mut StdRng,
    mut check: impl FnMut(&[f32], &[f32], &[usize]),
) {
    // A sequence must not depend on what its state held before.
    evaluate(engine, &[5, 6, 7], 0);
    (0..ITEMS as u32).for_each(|id| engine.copy(CachePool::States, PageId(0), PageId(id), 0).unwrap());

    let mut free: Vec<_> = (0..ITEMS as u32).map(PageId).collect();
    free.shuffle(rng);
    let running = sequences.iter().map(|sequence| {
        let pages = free.split_off(free.len() - sequence.tokens.len().div_ceil(PAGE_TOKENS));
        Running { sequence, done: 0, pages, state: free.pop().unwrap(), saves: Vec::new() }
    });
    let mut running: Vec<_> = running.collect();

    while !running.is_empty() {
        let (mut batch, mut expected) = (Batch::default(), Vec::new());
        for Running { sequence, done, pages, state, saves } in &mut running {
            let most = [1, 1, 9, 150, 300][rng.random_range(0..5)].min(sequence.tokens.len() - *done);
            let end = *done + rng.random_range(1..=most);
            let outputs = [0, 1, 1, 1, 5][rng.random_range(0..5)].min(end - *done);
            let first = first_window_page(engine, *done);
            batch.push(&sequence.tokens[*done..end], *done, pages.iter().copied(), outputs);
            batch.set_window_pages(first, pages[first..].iter().copied());
            batch.set_state(*state);
            for _ in 0..rng.random_range(0..4) {
                let (position, to) = (rng.random_range(*done + 1..=end), free.pop().unwrap());
                batch.save_state(position, to);
                saves.push((position, to));
            }
            expected.extend(sequence.expected[end - outputs..end].iter().flatten());
            *done = end;
        }
        let done: Vec<_> = running.iter().map(|running| running.done).collect();
        check(engine.forward(&batch).unwrap(), &expected, &done);
        running.iter_mut().for_each(|running| running.resume(engine, &mut free, rng));
        running.retain(|running| running.done < running.sequence.tokens.len());
    }
}

#[test]
fn batching_chunking_resuming_threads_and_kernels_change_no_bit() {
    let mut rng = StdRng::seed_from_u64(2);
    let mut thread_counts = [5, 2, 1, 2, 3].into_iter().cycle();
    for model in models() {
        let sequences = sequences(model, "cpu", &[600, 270, 65, 7], &mut rng);
        for (kernels, threads) in Kernels::available().zip(&mut thread_counts) {
            let mut engine = load(model, Device::Cpu(kernels), threads);
            let what = format!("{model}, {kernels:?}, {threads} threads");
            run_ragged_batches(&mut *engine, &sequences, &mut rng, |logits, expected, done| {
                assert!(bits(logits) == bits(expected), "{what}: logits differ at {done:?}");
            });
        }
    }
}

/// Short enough for an emulator. `.ci/arm` compares what it prints on two architectures.
#[test]
fn every_instruction_set_gives_the_same_bits() {
    let (tokens, mut digest) = (Vec::from_iter((0..75).map(|at| at * 7 % 50)), blake3::Hasher::new());
    for model in models() {
        let run =
            |kernels| logits_at(&mut *load(model, Device::Cpu(kernels), 2), &tokens, &[66, 67, 69, 72, 74]);
        let runs = Vec::from_iter(Kernels::available().map(|kernels| bits(&run(kernels).concat())));
        assert!(runs.iter().all(|run| *run == runs[0]), "{model}");
        digest.update(bytemuck::cast_slice(&runs[0]));
    }
    println!("digest {} by {:?}", digest.finalize(), Vec::from_iter(Kernels::available()));
}

#[test]
fn the_same_weights_give_the_same_bits_however_they_are_stored() {
    let run = |model| logits_at(&mut *load(model, "cpu".parse().unwrap(), 1), &[3, 1, 4], &[0]).concat();
    for (one, other) in [
        ("llama", "llama-gguf/bf16.gguf"),
        ("nemotron-h", "nemotron-h-published"),
        ("nemotron-h-moe", "nemotron-h-moe-published"),
        ("jamba", "jamba-published"),
    ] {
        assert_eq!(bits(&run(one)), bits(&run(other)), "{other}");
    }
}

#[test]
fn a_page_that_leaves_the_engine_holds_nothing_of_its_earlier_use() {
    for tokens in [1, 16, 21, 63] {
        let exported = [7, 8].map(|earlier| {
            let mut engine = load("llama", "cpu".parse().unwrap(), 1);
            logits_at(&mut *engine, &[earlier; PAGE_TOKENS], &[PAGE_TOKENS - 1]);
            logits_at(&mut *engine, &[9; PAGE_TOKENS], &[tokens - 1]);
            let mut page = vec![0; engine.shape().page_bytes];
            engine.storage().unwrap().read_item(CachePool::Pages, PageId(0), tokens, &mut page).unwrap();
            page
        });
        assert!(exported[0] == exported[1] && exported[0].iter().any(|&byte| byte != 0), "{tokens} tokens");
    }
}
