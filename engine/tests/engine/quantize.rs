//! Quantizing a folder as it is loaded.

use std::cell::Cell;

use half::bf16;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reprise_engine::{ModelFiles, Threads};
use safetensors::tensor::{Dtype, TensorView};
use serde_json::json;
use tempfile::TempDir;

use crate::parity::{log_softmax, mean_divergence};
use crate::{fixture, load_files, logits_at};

/// Rows have 256 weights, but for some that fit only Q8_0's blocks and some that fit no blocks.
fn wide_folder() -> TempDir {
    let shapes: [(&str, &[usize]); 11] = [
        ("embed_tokens", &[300, 256]),
        ("norm", &[256]),
        ("layers.0.input_layernorm", &[256]),
        ("layers.0.post_attention_layernorm", &[256]),
        ("layers.0.self_attn.q_proj", &[96, 256]),
        ("layers.0.self_attn.k_proj", &[96, 256]),
        ("layers.0.self_attn.v_proj", &[96, 256]),
        ("layers.0.self_attn.o_proj", &[256, 96]),
        ("layers.0.mlp.gate_proj", &[50, 256]),
        ("layers.0.mlp.up_proj", &[50, 256]),
        ("layers.0.mlp.down_proj", &[256, 50]),
    ];
    let mut rng = StdRng::seed_from_u64(1);
    let weights = shapes.map(|(_, shape)| {
        let bound = shape.get(1).map_or(2.0, |&inputs| (3.0 / inputs as f32).sqrt());
        let draw = |_| bf16::from_f32(rng.random_range(-bound..bound)).to_le_bytes();
        (0..shape.iter().product::<usize>()).flat_map(draw).collect::<Vec<_>>()
    });
    let tensors = shapes.iter().zip(&weights).map(|((name, shape), bytes)| {
        (format!("model.{name}.weight"), TensorView::new(Dtype::BF16, shape.to_vec(), bytes).unwrap())
    });
    let config = json!({
        "model_type": "llama", "hidden_size": 256, "num_attention_heads": 3, "head_dim": 32,
        "num_hidden_layers": 1, "max_position_embeddings": 64, "tie_word_embeddings": true,
    });
    let folder = TempDir::new().unwrap();
    safetensors::serialize_to_file(tensors, None, &folder.path().join("model.safetensors")).unwrap();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

#[test]
fn a_quantized_folder_is_smaller_close_to_the_original_and_another_model() {
    let (folder, tokens) = (wide_folder(), Vec::from_iter(100..140));
    let run = |files: &ModelFiles| {
        let engine = &mut *load_files(files, "cpu".parse().unwrap(), 2).unwrap();
        Vec::from_iter(logits_at(engine, &tokens, &Vec::from_iter(0..40)).iter().map(|row| log_softmax(row)))
    };
    let original = ModelFiles::open(folder.path()).unwrap();
    let floats = 2 * 256 * 50;
    for (name, bytes, divergences) in [
        ("q8_0", (300 + 3 * 96 + 2 * 50) * 8 * 34 + 256 * 3 * 34 + floats, 1e-6..1e-3),
        ("Q4_K", 300 * 210 + (3 * 96 + 2 * 50) * 144 + 256 * 3 * 34 + floats, 1e-3..2e-2),
    ] {
        let (mut files, loaded) = (ModelFiles::open(folder.path()).unwrap(), Cell::new(0));
        files.quantize(name.parse().unwrap()).unwrap();
        let progress = |bytes| loaded.set(loaded.get() + bytes);
        reprise_engine::load(&files, "cpu".parse().unwrap(), &Threads::Unpinned(1), &progress).unwrap();
        assert_eq!((loaded.get(), files.weight_bytes()), (bytes, bytes + 3 * 2 * 256), "{name}");
        assert_ne!(files.fingerprint().unwrap(), original.fingerprint().unwrap());
        let divergence = mean_divergence(&run(&original), &run(&files));
        assert!(divergences.contains(&divergence), "{name} diverges by {divergence}");
    }
}

#[test]
fn only_folders_are_quantized() {
    let mut files = ModelFiles::open(fixture("llama-gguf/f16.gguf")).unwrap();
    let error = files.quantize("q8_0".parse().unwrap()).unwrap_err();
    assert!(error.to_string().contains("quantizing a GGUF file is not supported"));
}
