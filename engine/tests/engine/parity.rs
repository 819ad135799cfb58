//! Against transformers, and against llama.cpp's distance from transformers.

use std::collections::HashMap;

use reprise_engine::Device;
use serde::Deserialize;

use crate::{fixture, load, logits_at};

#[derive(Deserialize)]
pub struct Reference {
    tokens: Vec<u32>,
    positions: Vec<usize>,
    pub logprobs: Vec<Vec<f64>>,
    #[serde(default)]
    pub llama_cpp_kl: HashMap<String, f64>,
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

fn log_softmax(logits: &[f32]) -> Vec<f64> {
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
    let reference = Reference::read("llama");
    let split = ["llama-gguf/f32-00001-of-00002.gguf", "llama-gguf/f32-00002-of-00002.gguf"];
    for model in ["llama", "llama-gguf/f16.gguf", "llama-gguf/bf16.gguf"].iter().chain(&split) {
        for device in ["cpu", "reference"] {
            let worst = worst_difference(&reference.logprobs, &reference.run(model, device));
            println!("{model} on {device}: {worst:.4}");
            assert!(worst < 0.02, "{model} on {device} is off by {worst}");
        }
    }
}

#[test]
fn one_wrong_token_far_back_fails_the_comparison() {
    let mut reference = Reference::read("llama");
    reference.tokens[5] ^= 1;
    let last = reference.positions.len() - 1;
    assert!(worst_difference(&reference.logprobs[last..], &reference.run("llama", "cpu")[last..]) > 0.02);
}

#[test]
fn quantized_weights_stay_as_close_to_the_float_model_as_llama_cpp() {
    let reference = Reference::read("llama-quantized");
    assert_eq!(reference.llama_cpp_kl.len(), 5);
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
