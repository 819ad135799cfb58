//! Nemotron-H, Nemotron Nano 2 and Nemotron 3: each layer is Mamba-2, attention, a network or experts.

use serde_json::Value;

use super::config::{Config, Scope};
use super::rotation::Rotation;
use super::{Loader, parts};
use crate::backend::extended::{Activation, AttentionOptions, Mlp, Routing, Weighing};
use crate::backend::{Backend, Norm};
use crate::layers::{Experts, FeedForward, Latent, Layer, Mixer, Model};
use crate::{Error, Result};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.expect_activation("mamba_hidden_act", &["silu"])?;
    loader.expect_activation("mlp_hidden_act", &["relu2"])?;
    let config = Config::read(loader, "layer_norm_epsilon", 1e-5)?;
    let root = if loader.has("backbone.norm_f.weight") { "backbone" } else { "model" };
    let layers = 0..layer_count(loader)?;
    let layers =
        layers.map(|index| layer(loader, &config, &loader.layer(root, index))).collect::<Result<_>>()?;
    parts::model(
        loader,
        &config,
        &Rotation::none(&config),
        layers,
        [&format!("{root}.embeddings"), &format!("{root}.norm_f")],
    )
}

/// Leaves out the layers that only draft tokens further ahead.
fn layer_count<B: Backend>(loader: &mut Loader<'_, B>) -> Result<usize> {
    loader.ignore("mtp.");
    let kinds = loader.files.optional::<Vec<&str>>("layers_block_type")?.map(|kinds| kinds.len());
    let pattern = loader.files.optional::<&str>("hybrid_override_pattern")?.map(str::len);
    match kinds.or(pattern) {
        Some(count @ 1..) => Ok(count),
        _ => loader.layer_count(),
    }
}

/// Configurations spell the kinds of layers in four ways. A layer's tensors tell its kind in one.
fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, scope: &Scope) -> Result<Layer<B>> {
    let norm = loader.norm(&scope.name("norm", "attn_norm"), config.width, config.epsilon)?;
    let scope = &scope.within("mixer");
    let (mut mixer, mut feed_forward) = (None, None);
    if loader.has(&scope.name("in_proj.weight", "ssm_in.weight")) {
        mixer = Some(mamba(loader, config, scope, norm)?);
    } else if loader.has(&scope.name("q_proj.weight", "attn_q.weight")) {
        let projections = parts::projections(loader, config, scope)?;
        mixer = Some(Mixer::Attention(parts::attention(
            loader,
            config,
            scope,
            norm,
            &projections,
            AttentionOptions::PLAIN,
        )?));
    } else if loader.has(&scope.name("gate.weight", "ffn_gate_inp.weight")) {
        let experts = Some(experts(loader, scope, config.width)?);
        let shared = mlp(loader, &scope.within("shared_experts"), "_shexp", config.width)?;
        feed_forward = Some(FeedForward::new(norm, Some(shared), experts));
    } else {
        feed_forward = Some(FeedForward::new(norm, Some(mlp(loader, scope, "", config.width)?), None));
    }
    Ok(Layer::new(mixer, feed_forward))
}

fn mamba<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    norm: Norm<B>,
) -> Result<Mixer<B>> {
    for key in ["time_step_limit", "mamba_dt_limit"] {
        // JSON has no infinity: the upper limit may be a huge number, or something other than a number.
        if let Some((low, high)) = loader.files.optional::<(f32, Value)>(key)?
            && (low > 0.0 || high.as_f64().is_some_and(|high| high < f32::MAX.into()))
        {
            return Err(Error::unsupported(format!("{key} [{low}, {high}]"), "[0, Infinity]"));
        }
    }
    let heads = loader.size("mamba_num_heads", "ssm.time_step_rank")?;
    let groups = match loader.optional_size("mamba_n_groups", "ssm.group_count")? {
        Some(groups) => groups,
        None => loader.size("n_groups", "ssm.group_count")?,
    };
    let state_size = loader.size("ssm_state_size", "ssm.state_size")?;
    parts::mamba_2(loader, config, scope, norm, [heads, groups, state_size])
}

fn mlp<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    gguf_suffix: &str,
    width: usize,
) -> Result<Mlp<B>> {
    let name = |part| scope.name(&format!("{part}_proj"), &format!("ffn_{part}{gguf_suffix}"));
    let inner = loader.rows(&format!("{}.weight", name("up")))?;
    Ok(Mlp {
        up: loader.matrix(&name("up"), inner, width)?,
        activation: Activation::SquaredRelu,
        down: loader.matrix(&name("down"), width, inner)?,
    })
}

fn experts<B: Backend>(loader: &mut Loader<'_, B>, scope: &Scope, width: usize) -> Result<Experts<B>> {
    if let Some(groups @ 2..) = loader.setting::<u32>("n_group", "expert_group_count")? {
        return Err(Error::unsupported(format!("routing to experts in {groups} groups"), "one group"));
    }
    let router = scope.name("gate", "ffn_gate_inp");
    let count = loader.rows(&format!("{router}.weight"))?;
    let preferences =
        loader.floats(&scope.name("gate.e_score_correction_bias", "exp_probs_b.bias"), count)?;
    let scale = loader.setting("routed_scaling_factor", "expert_weights_scale")?.unwrap_or(1.0);
    let routing = Routing {
        used: loader.size("num_experts_per_tok", "expert_used_count")?,
        weighing: Weighing::Sigmoid,
        preferences: loader.vector(preferences)?,
        normalized: loader
            .setting("norm_topk_prob", "expert_weights_norm")?
            .unwrap_or(loader.pick(true, false)),
        scales: loader.vector(vec![scale; count])?,
    };
    let inner = loader.size("moe_intermediate_size", "expert_feed_forward_length")?;
    let latent_width = loader.optional_size("moe_latent_size", "moe_latent_size")?;
    let outer = latent_width.unwrap_or(width);
    let mut experts = parts::experts(loader, &router, [count, width], routing, |loader, index| {
        let up = parts::expert_part(loader, scope, "up", index, [count, inner, outer])?;
        let down = parts::expert_part(loader, scope, "down", index, [count, outer, inner])?;
        Ok(Mlp {
            up: loader.stack(&[up])?,
            activation: Activation::SquaredRelu,
            down: loader.stack(&[down])?,
        })
    })?;
    if latent_width.is_some() {
        experts.latent = Some(Latent {
            enter: loader.matrix(&scope.name("fc1_latent_proj", "ffn_latent_down"), outer, width)?,
            leave: loader.matrix(&scope.name("fc2_latent_proj", "ffn_latent_up"), width, outer)?,
        });
    }
    Ok(experts)
}
