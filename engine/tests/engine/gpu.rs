//! The CUDA backend, on a GPU or on the emulator that `.ci/cuda` builds.

use std::fs;
use std::sync::{Mutex, MutexGuard, PoisonError};

use half::bf16;
use rand::SeedableRng;
use rand::rngs::StdRng;
use reprise_engine::{Batch, CachePool, Device, Engine, Error, PageId, Selected, Selection};
use safetensors::SafeTensors;
use tempfile::TempDir;

use crate::exactness::{bits, models, run_ragged_batches, sequences};
use crate::parity::{Reference, mean_divergence, worst_difference};
use crate::{ITEMS, evaluate, families, fixture, load, try_load};

const GPU: Device = Device::Cuda(0);

/// Tests take turns, since a GPU is meant for one engine.
fn claim_gpu() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    if "auto".parse::<Device>().unwrap() != GPU {
        reprise_testing::skip("there is no GPU; .ci/cuda runs this on the emulator");
        return None;
    }
    Some(TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Checks each model's `errors` against `limit`, and names all that fail.
fn judge(models: impl Iterator<Item = &'static str>, limit: f64, mut errors: impl FnMut(&str) -> Vec<f64>) {
    let failures = models.filter(|model| {
        let mut errors = errors(model);
        assert!(errors.iter().all(|error| error.is_finite()), "{model}");
        errors.sort_by(f64::total_cmp);
        // Rounding can send a token to another expert, which is no fault, and later tokens see that.
        let has_experts = ["gpt-oss", "moe", "jamba", "gemma4"].iter().any(|part| model.contains(part));
        let (worst, counted) = (errors[errors.len() - 1], errors[errors.len() * 3 / 4]);
        println!("{model}: {counted:.4} or less in three of four, {worst:.4} at worst");
        (if has_experts { counted / 2.0 } else { worst }) > limit
    });
    assert_eq!(Vec::from_iter(failures), [""; 0]);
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
        batch.push(&[stream * 7 + position as u32], position, (2 * stream..).map(PageId), 1);
        batch.set_window_pages(0, (2 * stream..).map(PageId));
        batch.set_state(PageId(stream));
    }
    batch
}

#[test]
fn float_weights_match_transformers() {
    let Some(_gpu) = claim_gpu() else { return };
    let folder_of = |model: &str| families().find(|forms| forms.contains(&model)).unwrap()[0];
    // Every folder, and one model in each float type.
    let models = families().map(|forms| forms[0]).chain(families().next().unwrap().into_iter().skip(1));
    judge(models, 0.02, |model| {
        let reference = Reference::read(folder_of(model));
        let ours = reference.run(model, "cuda:0");
        reference.logprobs.chunks(1).zip(ours.chunks(1)).map(|(a, b)| worst_difference(a, b)).collect()
    });
}

/// A copy of a fixture in BF16, with the tensors whose names have one of `parts` multiplied by its power of
/// two.
fn rescaled(model: &str, parts: &[(&str, i32)]) -> TempDir {
    let (copy, mut file) =
        (TempDir::new().unwrap(), fs::read(fixture(model).join("model.safetensors")).unwrap());
    let (header_bytes, header) = SafeTensors::read_metadata(&file).unwrap();
    for &(part, power) in parts {
        let tensors = Vec::from_iter(header.tensors().into_iter().filter(|(name, _)| name.contains(part)));
        assert!(!tensors.is_empty(), "{model} has no {part}");
        for (start, end) in tensors.iter().map(|(_, tensor)| tensor.data_offsets) {
            for bytes in file[8 + header_bytes..][start..end].as_chunks_mut().0 {
                *bytes =
                    bf16::from_f32(bf16::from_le_bytes(*bytes).to_f32() * 2f32.powi(power)).to_le_bytes();
            }
        }
    }
    fs::write(copy.path().join("model.safetensors"), file).unwrap();
    fs::copy(fixture(model).join("config.json"), copy.path().join("config.json")).unwrap();
    copy
}

/// What one matrix gains the next loses, so transformers' answers for the fixture still hold.
#[test]
fn activations_and_weights_beyond_the_range_of_f16_match_transformers() {
    let Some(_gpu) = claim_gpu() else { return };
    for (model, parts) in [
        ("gemma3", &[("up_proj", 22), ("down_proj.weight", -22)][..]),
        ("qwen2", &[("up_proj", -22), ("down_proj.weight", 22)]),
        ("qwen2", &[("post_attention_layernorm", 18), ("gate_proj.weight", -18), ("up_proj.weight", -18)]),
    ] {
        let (reference, copy) = (Reference::read(model), rescaled(model, parts));
        let worst =
            worst_difference(&reference.logprobs, &reference.run(copy.path().to_str().unwrap(), "cuda:0"));
        println!("{model} with {parts:?}: {worst:.4}");
        assert!(worst < 0.02);
    }
}

/// The sampler ends a request that has no finite logit with an error.
#[test]
fn values_that_overflow_the_cache_leave_no_token_to_choose() {
    let Some(_gpu) = claim_gpu() else { return };
    let copy = rescaled("qwen2", &[("v_proj", 20), ("o_proj.weight", -20)]);
    let logits = evaluate(&mut *try_load(copy.path(), GPU, 1).unwrap(), &[3, 1, 4], 0);
    assert!(!logits.is_empty() && logits.iter().all(|logit| logit.is_nan()));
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
    let in_f16 = families().flatten().filter(|model| model.ends_with("/f16.gguf"));
    let quantized = models().filter(|model| model.contains("quantized") || model.contains("mxfp4"));
    judge(in_f16.chain(quantized), 0.01, |model| {
        let (sequences, mut errors) = (sequences(model, "reference", &[200, 65, 7], &mut rng), Vec::new());
        let engine = &mut *load(model, GPU, 1);
        // The pools share the room of the largest, and this fills `ITEMS` states.
        engine.reserve(CachePool::States, 4 * ITEMS).unwrap();
        let width = engine.shape().vocab_size;
        run_ragged_batches(engine, &sequences, &mut rng, |logits, expected, _| {
            errors
                .extend(logits.chunks(width).zip(expected.chunks(width)).map(|(a, b)| relative_error(a, b)));
        });
        errors
    });
}

#[test]
fn decoding_across_the_edge_of_a_page_matches_the_cpu() {
    let Some(_gpu) = claim_gpu() else { return };
    for model in ["llama-gguf/f16.gguf", "gemma3-2-gguf/f16.gguf", "qwen3-5-2-gguf/f16.gguf"] {
        let (mut gpu, mut cpu) = (load(model, GPU, 1), load(model, "cpu".parse().unwrap(), 1));
        for batch in (0..70).map(|position| decode_step(2, position)) {
            assert!(
                relative_error(gpu.forward(&batch).unwrap(), cpu.forward(&batch).unwrap()) < 0.01,
                "{model}"
            );
        }
    }
}

#[test]
fn items_read_from_one_engine_resume_their_sequence_in_another() {
    let Some(_gpu) = claim_gpu() else { return };
    for model in ["llama", "gpt-oss", "jamba"] {
        let [first, second] = &mut [(); 2].map(|()| load(model, GPU, 1));
        let tokens = [3, 1, 4, 1, 5, 9];
        evaluate(&mut **first, &tokens[..5], 0);
        let shape = first.shape();
        for pool in CachePool::ALL.into_iter().filter(|&pool| shape.bytes(pool) > 0) {
            let mut item = vec![0; shape.bytes(pool)];
            // Discarding the item that came first moves the other into its place.
            second.storage().unwrap().write_item(pool, PageId(9), &item).unwrap();
            first.storage().unwrap().read_item(pool, PageId(0), 5, &mut item).unwrap();
            second.storage().unwrap().write_item(pool, PageId(0), &item).unwrap();
            second.discard(pool, PageId(9)).unwrap();
        }
        assert!(
            bits(&evaluate(&mut **second, &tokens, 5)) == bits(&evaluate(&mut **first, &tokens, 5)),
            "{model}"
        );
    }
}

#[test]
fn selections_are_those_that_the_host_makes_of_whole_rows() {
    let Some(_gpu) = claim_gpu() else { return };
    let (engine, batch): (&mut dyn Engine, _) = (&mut *load("llama", GPU, 1), decode_step(3, 0));
    let (vocab_size, logits) = (engine.shape().vocab_size, engine.forward(&batch).unwrap().to_vec());
    let masks: [Option<&[u32]>; _] = [None, Some(&[]), Some(&[0, 6]), Some(&[0xF0F0_1234; 20])];
    let tops = [None, Some(0), Some(1), Some(2), Some(40), Some(vocab_size), Some(vocab_size + 1)];
    let all =
        tops.into_iter().flat_map(|top| masks.map(|mask| [2, 0, 1].map(|row| Selection { row, top, mask })));
    let selections = Vec::from_iter(all.flatten());
    engine.start(&batch).unwrap();
    for (selection, ours) in selections.iter().zip(engine.select(&selections).unwrap()) {
        match (ours, selection.apply(&logits[selection.row * vocab_size..][..vocab_size])) {
            (Selected::Top(ours), Selected::Top(truth)) => {
                assert_eq!(ours.tokens, truth.tokens);
                assert!((ours.log_total - truth.log_total).abs() < 1e-5);
            }
            (ours, truth) => assert_eq!(ours, truth),
        }
    }
}

#[test]
fn a_missing_gpu_and_a_cache_that_does_not_fit_are_refused_with_figures() {
    let Some(_gpu) = claim_gpu() else { return };
    let missing = try_load(&fixture("llama"), Device::Cuda(99), 1).err().unwrap().to_string();
    assert!(missing.starts_with("there is no GPU cuda:99: the driver sees"), "{missing}");
    let refusal = load("llama", GPU, 1).reserve(CachePool::Pages, 1 << 30).unwrap_err();
    assert!(matches!(refusal, Error::GpuMemory { needed, spare, .. } if needed > spare && spare > 0));
    assert!(refusal.to_string().starts_with("the cache needs 48.0 TiB of memory on cuda:0"), "{refusal}");
}
