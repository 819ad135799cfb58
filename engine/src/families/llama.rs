//! Llama 1 to 3, SmolLM and their kin.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde_json::Value;

use super::Loader;
use crate::backend::{Backend, Heads};
use crate::layers::{FeedForward, Layer, Mixer, Model};
use crate::rope::{self, Llama3Scaling};
use crate::{Error, FileFormat, Result};

const DEFAULT_ROPE_BASE: f32 = 10_000.0;

struct Config {
    layers: usize,
    width: usize,
    inner_width: usize,
    heads: Heads,
    epsilon: f32,
    context: usize,
}

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    let config = read_config(loader)?;
    let embedding = loader.pick("model.embed_tokens.weight", "token_embd.weight");
    let output_norm = loader.pick("model.norm.weight", "output_norm.weight");
    let output = loader.pick("lm_head.weight", "output.weight");
    let may_tie = loader.files.optional("tie_word_embeddings")?.unwrap_or(loader.pick(false, true));
    let vocab_size = loader.rows(embedding)?;

    let layers = (0..config.layers).map(|index| layer(loader, &config, index)).collect::<Result<_>>()?;
    let frequencies = match loader.files.format() {
        FileFormat::HuggingFace => hugging_face_rope(loader, config.heads.size)?,
        FileFormat::Gguf => gguf_rope(loader, config.heads.size)?,
    };
    Ok(Model {
        vocab_size,
        trained_context: config.context,
        multiply_adds_per_token: loader.weights_loaded,
        embedding: loader.matrix(embedding, vocab_size, config.width)?,
        rope: loader.vector(frequencies)?,
        layers,
        output_norm: loader.norm(output_norm, config.width, config.epsilon)?,
        output: match loader.has(output) || !may_tie {
            true => Some(loader.matrix(output, vocab_size, config.width)?),
            false => None,
        },
    })
}

fn read_config<B: Backend>(loader: &Loader<'_, B>) -> Result<Config> {
    let files = loader.files;
    if let Some(activation) = files.optional::<&str>("hidden_act")?.filter(|&name| name != "silu") {
        return Err(Error::unsupported(format!("activation {activation:?}"), "silu"));
    }
    if files.optional::<usize>("llama.expert_count")?.is_some_and(|experts| experts > 0) {
        return Err(Error::unsupported("a llama model with experts", "dense llama models"));
    }
    let optional = |hugging_face, gguf| -> Result<Option<usize>> {
        let size = files.optional::<NonZeroU32>(loader.pick(hugging_face, gguf))?;
        Ok(size.map(|size| size.get() as usize))
    };
    let required = |hugging_face, gguf| -> Result<usize> {
        Ok(files.required::<NonZeroU32>(loader.pick(hugging_face, gguf))?.get() as usize)
    };
    let width = required("hidden_size", "llama.embedding_length")?;
    let queries = required("num_attention_heads", "llama.attention.head_count")?;
    let heads = Heads {
        queries,
        keys: optional("num_key_value_heads", "llama.attention.head_count_kv")?.unwrap_or(queries),
        size: optional("head_dim", "llama.attention.key_length")?.unwrap_or(width / queries),
    };
    if !heads.queries.is_multiple_of(heads.keys) || !heads.size.is_multiple_of(2) {
        return Err(files.malformed(format!("its attention cannot have {heads:?}")));
    }
    let epsilon = files.optional(loader.pick("rms_norm_eps", "llama.attention.layer_norm_rms_epsilon"))?;
    Ok(Config {
        layers: required("num_hidden_layers", "llama.block_count")?,
        width,
        inner_width: required("intermediate_size", "llama.feed_forward_length")?,
        heads,
        epsilon: epsilon.unwrap_or(1e-6),
        context: required("max_position_embeddings", "llama.context_length")?,
    })
}

fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, index: usize) -> Result<Layer<B>> {
    let &Config { width, inner_width, heads, epsilon, .. } = config;
    let format = loader.files.format();
    let name = |hugging_face: &str, gguf: &str| match format {
        FileFormat::HuggingFace => format!("model.layers.{index}.{hugging_face}.weight"),
        FileFormat::Gguf => format!("blk.{index}.{gguf}.weight"),
    };

    let mut query = loader.tensor(&name("self_attn.q_proj", "attn_q"), &[heads.query_width(), width])?;
    let mut key = loader.tensor(&name("self_attn.k_proj", "attn_k"), &[heads.key_width(), width])?;
    let value = loader.tensor(&name("self_attn.v_proj", "attn_v"), &[heads.key_width(), width])?;
    if format == FileFormat::Gguf {
        query = query.deinterleave_heads(heads.size);
        key = key.deinterleave_heads(heads.size);
    }
    let mixer = Mixer::Attention {
        norm: loader.norm(&name("input_layernorm", "attn_norm"), width, epsilon)?,
        qkv: loader.stack(&[query, key, value])?,
        heads,
        output: loader.matrix(&name("self_attn.o_proj", "attn_output"), width, heads.query_width())?,
    };
    let feed_forward = FeedForward::Dense {
        norm: loader.norm(&name("post_attention_layernorm", "ffn_norm"), width, epsilon)?,
        gate: loader.matrix(&name("mlp.gate_proj", "ffn_gate"), inner_width, width)?,
        up: loader.matrix(&name("mlp.up_proj", "ffn_up"), inner_width, width)?,
        down: loader.matrix(&name("mlp.down_proj", "ffn_down"), width, inner_width)?,
    };
    Ok(Layer { mixer: Some(mixer), feed_forward: Some(feed_forward) })
}

/// transformers 5 writes `rope_parameters`; published checkpoints have `rope_theta` and `rope_scaling`.
fn hugging_face_rope<B: Backend>(loader: &Loader<'_, B>, head_size: usize) -> Result<Vec<f32>> {
    let files = loader.files;
    let settings: Value =
        files.optional("rope_scaling")?.or(files.optional("rope_parameters")?).unwrap_or_default();
    let base = settings["rope_theta"].as_f64().map(|base| base as f32).or(files.optional("rope_theta")?);
    let plain = rope::frequencies(base.unwrap_or(DEFAULT_ROPE_BASE), head_size).into_iter();
    let malformed = |error| files.malformed(format!("RoPE scaling: {error}"));
    match settings["rope_type"].as_str().or(settings["type"].as_str()).unwrap_or("default") {
        "default" => Ok(plain.collect()),
        "linear" => {
            let factor = f32::deserialize(&settings["factor"]).map_err(malformed)?;
            Ok(plain.map(|frequency| frequency / factor).collect())
        }
        "llama3" => {
            let scaling = Llama3Scaling::deserialize(&settings).map_err(malformed)?;
            Ok(plain.map(|frequency| scaling.apply(frequency)).collect())
        }
        other => Err(unsupported_scaling(other)),
    }
}

/// GGUF stores Llama 3's scaling as a divisor for each frequency.
fn gguf_rope<B: Backend>(loader: &mut Loader<'_, B>, head_size: usize) -> Result<Vec<f32>> {
    let files = loader.files;
    if files.optional("llama.rope.dimension_count")?.is_some_and(|rotated: usize| rotated != head_size) {
        return Err(Error::unsupported("RoPE over part of a head", "RoPE over whole heads"));
    }
    let factor = files.optional("llama.rope.scaling.factor")?.or(files.optional("llama.rope.scale_linear")?);
    let factor: f32 = match files.optional("llama.rope.scaling.type")?.unwrap_or("linear") {
        "none" => 1.0,
        "linear" => factor.filter(|&factor| factor != 0.0).unwrap_or(1.0),
        other => return Err(unsupported_scaling(other)),
    };
    let divisors = match loader.has("rope_freqs.weight") {
        true => loader.tensor("rope_freqs.weight", &[head_size / 2])?.read_floats()?,
        false => vec![1.0; head_size / 2],
    };
    let base = files.optional("llama.rope.freq_base")?.unwrap_or(DEFAULT_ROPE_BASE);
    let plain = rope::frequencies(base, head_size).into_iter();
    Ok(plain.zip(divisors).map(|(frequency, divisor)| frequency / divisor / factor).collect())
}

fn unsupported_scaling(name: &str) -> Error {
    Error::unsupported(format!("RoPE scaling {name:?}"), "linear, llama3")
}
