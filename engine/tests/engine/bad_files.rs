//! A file that cannot be served is refused with its cause.

use std::fs;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{fixture, try_load};

const GGUF: &str = "llama-quantized/q4_k_m.gguf";

#[track_caller]
fn assert_refused(path: &Path, cause: &str) {
    let message = try_load(path, "cpu".parse().unwrap(), 1).err().expect("it loaded").to_string();
    assert!(message.contains(cause), "{message:?} does not name {cause:?}");
}

fn copy_of(folder: &str) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(fixture(folder)).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

fn with_config(folder: &str, key: &str, value: Value) -> TempDir {
    let copy = copy_of(folder);
    let path = copy.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config[key] = value;
    fs::write(path, config.to_string()).unwrap();
    copy
}

fn file_of(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn missing_files_are_named() {
    assert_refused(Path::new("absent.gguf"), "cannot read absent.gguf");
    for (folder, open, remove) in [
        ("llama", "", "config.json"),
        ("llama", "", "model-00002-of-00002.safetensors"),
        ("llama-gguf", "f32-00001-of-00002.gguf", "f32-00002-of-00002.gguf"),
    ] {
        let copy = copy_of(folder);
        fs::remove_file(copy.path().join(remove)).unwrap();
        assert_refused(&copy.path().join(open), remove);
    }
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let whole = fs::read(fixture(GGUF)).unwrap();
    for length in [0, 3, 20, 1000, whole.len() / 2, whole.len() - 64] {
        assert_refused(file_of(&whole[..length]).path(), "is truncated");
    }
    let copy = copy_of("llama");
    let shard = copy.path().join("model-00001-of-00002.safetensors");
    let whole = fs::read(&shard).unwrap();
    for length in [4, 100, whole.len() - 1] {
        fs::write(&shard, &whole[..length]).unwrap();
        assert_refused(copy.path(), "is truncated");
    }
}

#[test]
fn other_kinds_of_file_are_refused() {
    assert_refused(file_of(b"<!DOCTYPE html>").path(), "neither a GGUF file nor a Hugging Face folder");
}

#[test]
fn an_unsupported_tensor_type_is_named() {
    let mut bytes = fs::read(fixture(GGUF)).unwrap();
    let name = b"token_embd.weight";
    let entry = bytes.windows(name.len()).position(|window| window == name).unwrap();
    bytes[entry + name.len() + 4 + 2 * 8] = 21;
    assert_refused(file_of(&bytes).path(), "type IQ3_S of tensor \"token_embd.weight\"");
}

#[test]
fn a_configuration_that_we_cannot_follow_is_refused_rather_than_approximated() {
    for (key, value, cause) in [
        ("model_type", json!("mamba"), "model family \"mamba\" is not supported"),
        ("hidden_act", json!("gelu"), "activation \"gelu\""),
        ("rope_scaling", json!({"rope_type": "dynamic"}), "RoPE scaling \"dynamic\""),
        ("num_attention_heads", json!(0), "num_attention_heads"),
        ("hidden_size", json!(64), "but the configuration needs"),
        ("num_hidden_layers", json!(2), "has no place in a llama model"),
        ("num_hidden_layers", json!(1_000_000_000), "is missing"),
    ] {
        assert_refused(with_config("llama", key, value).path(), cause);
    }
}

#[test]
fn settings_of_windows_experts_and_mamba_that_we_cannot_follow_are_refused() {
    for (folder, key, value, cause) in [
        ("gpt-oss", "sliding_window", json!(0), "sliding_window"),
        ("gpt-oss", "layer_types", json!(["chunked_attention"]), "layer type \"chunked_attention\""),
        ("gpt-oss", "num_experts_per_tok", json!(6), "cannot use 6 of 5 experts"),
        ("gpt-oss-published", "intermediate_size", json!(64), "but the configuration needs"),
        ("nemotron-h", "time_step_limit", json!([0.001, 100.0]), "time_step_limit [0.001, 100.0]"),
        ("nemotron-h", "n_groups", json!(3), "8 heads and 3 groups"),
        ("nemotron-h", "mlp_hidden_act", json!("gelu"), "activation \"gelu\""),
        ("nemotron-h", "layers_block_type", json!(["mamba"]), "has no place in a nemotron_h model"),
        ("nemotron-h-moe", "n_group", json!(7), "experts in 7 groups"),
        ("jamba", "num_hidden_layers", json!(5), "is missing"),
    ] {
        assert_refused(with_config(folder, key, value).path(), cause);
    }
}

#[test]
fn variants_of_qwen_phi_and_gemma_that_we_cannot_follow_are_refused() {
    for (folder, key, value, cause) in [
        (
            "qwen3",
            "model_type",
            json!("qwen3_next"),
            "\"qwen3_next\" is not supported (supported: llama, mistral",
        ),
        ("qwen3", "is_causal", json!(false), "attention in both directions"),
        ("qwen3", "partial_rotary_factor", json!(0.4), "RoPE over part of a head"),
        ("qwen3", "model_type", json!("qwen2"), "has no place in a qwen2 model"),
        ("qwen3-5", "linear_num_key_heads", json!(3), "2 heads and 3 key heads"),
        ("qwen3-5", "output_gate_type", json!("sigmoid"), "activation \"sigmoid\""),
        ("phi", "qk_layernorm", json!(true), "qk_layernorm"),
        ("phi", "hidden_act", json!("gelu"), "activation \"gelu\""),
        ("phi3-2", "partial_rotary_factor", json!(1.0), "long_factor must have 8 values"),
        ("gemma3", "attn_logit_softcapping", json!(50.0), "attn_logit_softcapping"),
        ("gemma3", "use_bidirectional_attention", json!(true), "attention in both directions"),
        ("gemma3-2", "model_type", json!("gemma3n"), "model family \"gemma3n\""),
        ("gemma4", "num_kv_shared_layers", json!(1), "keys and values that no earlier layer has"),
    ] {
        assert_refused(with_config(folder, key, value).path(), cause);
    }
}

#[test]
fn mxfp4_codes_without_their_scales_are_refused() {
    let copy = copy_of("gpt-oss-published");
    let path = copy.path().join("model.safetensors");
    let mut bytes = fs::read(&path).unwrap();
    let name = bytes.windows(7).position(|window| window == b"_scales").unwrap();
    bytes[name + 1] = b'x';
    fs::write(path, bytes).unwrap();
    assert_refused(copy.path(), "type U8 of tensor");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_header_loads_or_is_refused_but_never_panics(
        model in prop::sample::select(&[GGUF, "gpt-oss-gguf/mxfp4.gguf", "nemotron-h-moe-gguf/f16.gguf", "jamba-gguf/f16.gguf",
            "qwen3-5-moe-2-gguf/f16.gguf", "gemma4-2-gguf/f16.gguf", "gemma4-gguf/f16.gguf", "phi3-2-gguf/f16.gguf"][..]),
        damage in prop::collection::vec((0..12_000usize, any::<u8>()), 1..4),
    ) {
        let mut bytes = fs::read(fixture(model)).unwrap();
        for (at, byte) in damage {
            bytes[at] = byte;
        }
        if let Ok(mut engine) = try_load(file_of(&bytes).path(), "cpu".parse().unwrap(), 1) {
            let vocab_size = engine.shape().vocab_size;
            prop_assert_eq!(crate::logits_at(&mut *engine, &[1, 2], &[1])[0].len(), vocab_size);
        }
    }
}
