//! Against transformers, and against llama.cpp's distance from transformers.

use std::collections::HashMap;

use reprise_engine::{CachePool, Device, ModelFiles, PAGE_TOKENS, PageId};
use serde::Deserialize;

use crate::{evaluate, families, fixture, load, load_files, logits_at};

const TOLERANCE: f64 = 0.02;

#[derive(Deserialize)]
pub struct Reference {
    tokens: Vec<u32>,
    positions: Vec<usize>,
    pub logprobs: Vec<Vec<f64>>,
    #[serde(default)]
    pub llama_cpp_kl: HashMap<String, f64>,
    #[serde(default)]
    short_context_logprobs: Vec<f64>,
}

impl Reference {
    pub fn read(folder: &str) -> Self {
        serde_json::from_slice(&std::fs::read(fixture(folder).join("reference.json")).unwrap()).unwrap()
    }

    pub fn run(&self, model: &str, device: &str) -> Vec<Vec<f64>> {
        let mut engine = load(model, device.parse::<Device>().unwrap(), 2);
        logits_at(&mut *engine, &self.tokens, &self.positions)
            .iter()
            .map(|logits| log_softmax(logits))
            .collect()
    }
}

pub fn log_softmax(logits: &[f32]) -> Vec<f64> {
    let total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
    logits.iter().map(|&logit| f64::from(logit) - total).collect()
}

fn pairs<'a>(a: &'a [Vec<f64>], b: &'a [Vec<f64>]) -> impl Iterator<Item = (&'a f64, &'a f64)> {
    assert_eq!(a.concat().len(), b.concat().len());
    a.iter().flatten().zip(b.iter().flatten())
}

pub fn worst_difference(a: &[Vec<f64>], b: &[Vec<f64>]) -> f64 {
    pairs(a, b).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap()
}

pub fn mean_divergence(truth: &[Vec<f64>], ours: &[Vec<f64>]) -> f64 {
    pairs(truth, ours).map(|(truth, ours)| truth.exp() * (truth - ours)).sum::<f64>() / truth.len() as f64
}

#[test]
fn float_weights_match_transformers() {
    for forms in families() {
        let reference = Reference::read(forms[0]);
        // The reference backend is slow, and the forms differ only in what no backend sees.
        let runs = forms.iter().map(|model| (model, "cpu")).chain([(&forms[forms.len() - 1], "reference")]);
        for (model, device) in runs {
            let worst = worst_difference(&reference.logprobs, &reference.run(model, device));
            println!("{model} on {device}: {worst:.4}");
            assert!(worst < TOLERANCE, "{model} on {device} is off by {worst}");
        }
    }
}

/// The reference logprobs of this model are those with the long factors, even at its first positions.
#[test]
fn the_context_size_picks_the_factors_of_long_rope_and_keeps_their_caches_apart() {
    let Reference { tokens, short_context_logprobs, .. } = Reference::read("phi3-2");
    for model in ["phi3-2", "phi3-2-gguf/f16.gguf"] {
        let ids = [(128, true), (129, false)].map(|(context_size, is_short)| {
            let mut files = ModelFiles::open(fixture(model)).unwrap();
            files.set_context_size(Some(context_size));
            let engine = &mut *load_files(&files, "cpu".parse().unwrap(), 1).unwrap();
            let ours = log_softmax(&evaluate(engine, &tokens[..128], 0));
            let worst = worst_difference(std::slice::from_ref(&short_context_logprobs), &[ours]);
            assert_eq!(worst < TOLERANCE, is_short, "{model} in {context_size} tokens is off by {worst}");
            engine.numerics_id()
        });
        assert_ne!(ids[0], ids[1]);
    }
}

#[test]
fn one_wrong_token_far_back_fails_the_comparison() {
    let mut reference = Reference::read("llama");
    reference.tokens[5] ^= 1;
    let last = reference.positions.len() - 1;
    assert!(
        worst_difference(&reference.logprobs[last..], &reference.run("llama", "cpu")[last..]) > TOLERANCE
    );
}

/// Resumes 88 tokens before the end, either properly or with one item as it was a page earlier.
#[test]
fn a_wrong_state_or_a_stale_window_page_fails_the_comparison() {
    const RESUMED: usize = 8 * PAGE_TOKENS;
    for (model, pool, item, stale) in [
        ("gpt-oss", CachePool::WindowPages, PageId(7), PageId(6)),
        ("nemotron-h", CachePool::States, PageId(0), PageId(1)),
        ("nemotron-h-moe", CachePool::States, PageId(0), PageId(1)),
        ("jamba", CachePool::States, PageId(0), PageId(1)),
        ("qwen3-5", CachePool::States, PageId(0), PageId(1)),
        ("qwen3-5-moe", CachePool::States, PageId(0), PageId(1)),
        ("mistral", CachePool::WindowPages, PageId(7), PageId(6)),
        ("gemma3", CachePool::WindowPages, PageId(7), PageId(6)),
        ("gemma4", CachePool::WindowPages, PageId(7), PageId(6)),
    ] {
        let Reference { tokens, logprobs, .. } = Reference::read(model);
        for wrong in [false, true] {
            let engine = &mut *load(model, "cpu".parse().unwrap(), 1);
            evaluate(engine, &tokens[..RESUMED - PAGE_TOKENS], 0);
            engine.copy(CachePool::States, PageId(0), PageId(1), 0).unwrap();
            evaluate(engine, &tokens[..RESUMED], RESUMED - PAGE_TOKENS);
            if wrong {
                engine.copy(pool, stale, item, PAGE_TOKENS).unwrap();
            }
            let ours = [log_softmax(&evaluate(engine, &tokens, RESUMED))];
            let worst = worst_difference(&logprobs[logprobs.len() - 1..], &ours);
            println!("{model}, wrong: {wrong}: {worst:.4}");
            assert_eq!(worst > TOLERANCE, wrong, "{model} is off by {worst}");
        }
    }
}

/// The reference backend computes with the exact weights. The CPU rounds activations, as llama.cpp does.
#[test]
fn mxfp4_matches_transformers_and_stays_as_close_to_it_as_llama_cpp() {
    let reference = Reference::read("gpt-oss");
    for model in ["gpt-oss-published", "gpt-oss-gguf/mxfp4.gguf"] {
        let worst = worst_difference(&reference.logprobs, &reference.run(model, "reference"));
        assert!(worst < TOLERANCE, "{model} is off by {worst}");
        let ours = mean_divergence(&reference.logprobs, &reference.run(model, "cpu"));
        let theirs = reference.llama_cpp_kl["mxfp4"];
        println!("{model}: {worst:.4} on the reference; divergence {ours:.5}, llama.cpp {theirs:.5}");
        assert!(ours < 1.1 * theirs, "{model} diverges by {ours}, llama.cpp by {theirs}");
    }
}

#[test]
fn quantized_weights_stay_as_close_to_the_float_model_as_llama_cpp() {
    let reference = Reference::read("llama-quantized");
    assert_eq!(reference.llama_cpp_kl.len(), 7);
    for (name, theirs) in &reference.llama_cpp_kl {
        let model = format!("llama-quantized/{name}.gguf");
        let (cpu, candle) = (reference.run(&model, "cpu"), reference.run(&model, "reference"));
        let ours = mean_divergence(&reference.logprobs, &cpu);
        println!("{name}: {ours:.5}, llama.cpp {theirs:.5}");
        // Both round their activations, and differently; over so few positions that is worth a tenth.
        assert!(ours < 1.1 * theirs, "{name} diverges by {ours}, llama.cpp by {theirs}");
        let between = mean_divergence(&candle, &cpu);
        assert!(between < 1e-3, "{name}: the backends diverge by {between}");
    }
}
