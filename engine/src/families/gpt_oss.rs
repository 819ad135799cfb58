//! gpt-oss: attention with sinks, in every other layer within a window, and experts in every layer.

use super::config::{Config, Scope};
use super::loader::Linear;
use super::rotation::{Rotation, Scaling};
use super::{Loader, parts};
use crate::backend::Backend;
use crate::backend::extended::{Activation, AttentionOptions, Mlp};
use crate::layers::{Experts, FeedForward, Layer, Mixer, Model};
use crate::{FileFormat, Result};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    let config = Config::read(loader, "rms_norm_eps", 1e-5)?;
    let mut rotation = Rotation::read(loader, &config, 150_000.0)?;
    if let (Scaling::Yarn(yarn), FileFormat::Gguf) = (&mut rotation.scaling, loader.files.format()) {
        // GGUF drops this setting. The published models have it off, and were trained so.
        yarn.truncate = Some(false);
    }
    let layers = 0..loader.size("num_hidden_layers", "block_count")?;
    let layers = layers.map(|index| layer(loader, &config, index)).collect::<Result<_>>()?;
    parts::model(loader, &config, &rotation, layers, parts::USUAL_ENDS)
}

fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, index: usize) -> Result<Layer<B>> {
    let &Config { width, heads, epsilon, .. } = config;
    let scope = loader.layer("model", index);
    let attention = scope.within("self_attn");

    let projections = parts::projections(loader, config, &attention)?;
    let sinks = loader.floats(&attention.name("sinks", "attn_sinks.weight"), heads.queries)?;
    let is_windowed = parts::is_windowed(loader, index)?.unwrap_or(index.is_multiple_of(2));
    let options = AttentionOptions {
        window: is_windowed.then(|| loader.size("sliding_window", "attention.sliding_window")).transpose()?,
        sinks: Some(loader.vector(sinks)?),
        ..AttentionOptions::PLAIN
    };
    let norm = loader.norm(&scope.name("input_layernorm", "attn_norm"), width, epsilon)?;
    let attention = parts::attention(loader, config, &attention, norm, &projections, options)?;

    let norm = loader.norm(&scope.name("post_attention_layernorm", "post_attention_norm"), width, epsilon)?;
    let experts = experts(loader, &scope.within("mlp"), width)?;
    Ok(Layer::new(Some(Mixer::Attention(attention)), Some(FeedForward::new(norm, None, Some(experts)))))
}

fn experts<B: Backend>(loader: &mut Loader<'_, B>, scope: &Scope, width: usize) -> Result<Experts<B>> {
    let router = scope.name("router", "ffn_gate_inp");
    let count = loader.rows(&format!("{router}.weight"))?;
    let inner = loader.size("intermediate_size", "expert_feed_forward_length")?;
    let steepness = loader.files.optional("swiglu_alpha")?.unwrap_or(1.702);
    let limit = loader.files.optional("swiglu_limit")?.unwrap_or(7.0);
    let routing = parts::softmax_routing(loader, &router, "num_experts_per_tok", true)?;
    parts::experts(loader, &router, [count, width], routing, |loader, index| {
        let [gate, up, down] = match loader.files.format() {
            FileFormat::HuggingFace => {
                let both = folder_part(loader, scope, "gate_up_proj", index, [count, 2 * inner, width])?;
                let down = folder_part(loader, scope, "down_proj", index, [count, width, inner])?;
                [both.select(0, inner, 2), both.select(1, inner, 2), down]
            }
            FileFormat::Gguf => [
                parts::expert_part(loader, scope, "gate", index, [count, inner, width])?,
                parts::expert_part(loader, scope, "up", index, [count, inner, width])?,
                parts::expert_part(loader, scope, "down", index, [count, width, inner])?,
            ],
        };
        Ok(Mlp {
            activation: Activation::Clamped { gate: loader.stack(&[gate])?, steepness, limit },
            up: loader.stack(&[up])?,
            down: loader.stack(&[down])?,
        })
    })
}

/// The published checkpoints hold experts in MXFP4. In floats they are stored transposed.
fn folder_part<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    part: &str,
    index: usize,
    [count, outputs, inputs]: [usize; 3],
) -> Result<Linear> {
    let name = |suffix| scope.name(&format!("experts.{part}{suffix}"), "");
    let weights = match loader.has(&name("_blocks")) {
        true => loader.tensor(&name("_blocks"), &[count, outputs, inputs])?.matrix(index),
        false => loader.tensor(&name(""), &[count, inputs, outputs])?.matrix(index).transpose()?,
    };
    Ok(Linear { weights, bias: parts::expert_bias(loader, &name("_bias"), index, [count, outputs])? })
}
