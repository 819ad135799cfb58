//! The CUDA backend, on a GPU or on the emulator that `.ci/cuda` builds.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rand::SeedableRng;
use rand::rngs::StdRng;
use reprise_engine::{Batch, Device, Engine, Error, PageId, Pool, select_top};

use crate::exactness::{bits, models, run_ragged_batches, sequences};
use crate::parity::{Reference, mean_divergence, worst_difference};
use crate::{fixture, load, try_load};

const GPU: Device = Device::Cuda(0);

/// Tests take turns, since a GPU is meant for one engine.
fn claim_gpu() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    if "auto".parse::<Device>().unwrap() != GPU {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "there is neither a GPU nor the emulator");
        println!("not run: there is no GPU; .ci/cuda runs this on the emulator");
        return None;
    }
    Some(TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

/// BF16 has three bits fewer than F16.
fn rounding_factor(model: &str) -> f64 {
    if ["llama", "llama-gguf/bf16.gguf"].contains(&model) { 8.0 } else { 1.0 }
}

fn relative_error(ours: &[f32], truth: &[f32]) -> f64 {
    assert_eq!(ours.len(), truth.len());
    let error: f32 = ours.iter().zip(truth).map(|(ours, truth)| (ours - truth).powi(2)).sum();
    f64::from(error / truth.iter().map(|truth| truth.powi(2)).sum::<f32>().max(f32::MIN_POSITIVE)).sqrt()
}

/// One token for each of `streams` sequences, which have two pages each.
fn decode_step(streams: u32, position: usize) -> Batch {
    let mut batch = Batch::default();
    for stream in 0..streams {
        batch.push(&[stream * 7 + position as u32], position, (2 * stream..).map(PageId), true);
    }
    batch
}

#[test]
fn float_weights_match_transformers() {
    let Some(_gpu) = claim_gpu() else { return };
    let reference = Reference::read("llama");
    for model in
        ["llama", "llama-gguf/bf16.gguf", "llama-gguf/f16.gguf", "llama-gguf/f32-00001-of-00002.gguf"]
    {
        let worst = worst_difference(&reference.logprobs, &reference.run(model, "cuda:0"));
        println!("{model}: {worst:.4}");
        assert!(worst < 0.02 * rounding_factor(model), "{model} is off by {worst}");
    }
}

#[test]
fn quantized_weights_stay_as_close_to_the_float_model_as_llama_cpp() {
    let Some(_gpu) = claim_gpu() else { return };
    let reference = Reference::read("llama-quantized");
    for (name, theirs) in &reference.llama_cpp_kl {
        let ours = reference.run(&format!("llama-quantized/{name}.gguf"), "cuda:0");
        let ours = mean_divergence(&reference.logprobs, &ours);
        println!("{name}: {ours:.5}, llama.cpp {theirs:.5}");
        assert!(ours < 1.1 * theirs, "{name} diverges by {ours}, llama.cpp by {theirs}");
    }
}

#[test]
fn ragged_batches_on_scattered_and_copied_pages_match_the_reference() {
    let Some(_gpu) = claim_gpu() else { return };
    let mut rng = StdRng::seed_from_u64(2);
    for model in models().filter(|model| model.starts_with("llama")) {
        let (sequences, mut worst) = (sequences(model, "reference", &[200, 65, 7], &mut rng), 0f64);
        run_ragged_batches(&mut *load(model, GPU, 1), &sequences, &mut rng, |logits, expected, done| {
            let error = relative_error(logits, expected);
            assert!(error < 0.01 * rounding_factor(model), "{model} is off by {error} at {done:?}");
            worst = worst.max(error);
        });
        println!("{model}: {worst:.5}");
    }
}

#[test]
fn decoding_across_the_edge_of_a_page_matches_the_cpu() {
    let Some(_gpu) = claim_gpu() else { return };
    let model = "llama-gguf/f16.gguf";
    let (mut gpu, mut cpu) = (load(model, GPU, 1), load(model, "cpu".parse().unwrap(), 1));
    for batch in (0..70).map(|position| decode_step(2, position)) {
        assert!(relative_error(gpu.forward(&batch).unwrap(), cpu.forward(&batch).unwrap()) < 0.01);
    }
}

#[test]
fn a_page_read_from_one_engine_resumes_its_sequence_in_another() {
    let Some(_gpu) = claim_gpu() else { return };
    let (mut first, mut second) = (load("llama", GPU, 1), load("llama", GPU, 1));
    let chunk = |tokens: &[u32], position, page| {
        let mut batch = Batch::default();
        batch.push(tokens, position, [PageId(page)], true);
        batch
    };
    let mut page = vec![0; first.shape().page_bytes];
    first.forward(&chunk(&[3, 1, 4, 1, 5], 0, 2)).unwrap();
    first.storage().unwrap().read_item(Pool::Pages, PageId(2), 5, &mut page).unwrap();
    second.storage().unwrap().write_item(Pool::Pages, PageId(7), &page).unwrap();
    let expected = bits(first.forward(&chunk(&[9], 5, 2)).unwrap());
    assert!(bits(second.forward(&chunk(&[9], 5, 7)).unwrap()) == expected);
}

#[test]
fn shortlists_are_the_top_of_the_whole_rows() {
    let Some(_gpu) = claim_gpu() else { return };
    let (engine, batch): (&mut dyn Engine, _) = (&mut *load("llama", GPU, 1), decode_step(3, 0));
    let (vocab_size, logits) = (engine.shape().vocab_size, engine.forward(&batch).unwrap().to_vec());
    for count in [1, 40, vocab_size + 1] {
        let mut expected = vec![Vec::new(); 3];
        logits.chunks(vocab_size).zip(&mut expected).for_each(|(row, top)| select_top(row, count, top));
        assert_eq!(engine.forward_top(&batch, count).unwrap(), expected);
    }
}

#[test]
fn a_model_with_parts_that_the_gpu_lacks_is_refused_by_name() {
    let Some(_gpu) = claim_gpu() else { return };
    for (model, cause) in [
        ("gpt-oss", "a gpt_oss model with sliding windows"),
        ("gpt-oss-gguf/mxfp4.gguf", "a gpt-oss model with sliding windows"),
        ("nemotron-h-moe", "a nemotron_h model with Mamba layers"),
        ("jamba", "a jamba model with Mamba layers"),
    ] {
        let refusal = try_load(&fixture(model), GPU, 1).err().expect("it loaded").to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_missing_gpu_and_a_cache_that_does_not_fit_are_refused_with_figures() {
    let Some(_gpu) = claim_gpu() else { return };
    let missing = try_load(&fixture("llama"), Device::Cuda(99), 1).err().unwrap().to_string();
    assert!(missing.starts_with("there is no GPU cuda:99: the driver sees"), "{missing}");
    let refusal = load("llama", GPU, 1).reserve(Pool::Pages, 1 << 30).unwrap_err();
    assert!(matches!(refusal, Error::GpuMemory { needed, spare, .. } if needed > spare && spare > 0));
    assert!(refusal.to_string().starts_with("the cache needs 48.0 TiB of memory on cuda:0"), "{refusal}");
}
