//! Jamba: Mamba-1 with attention now and then, and experts in some layers.

use super::config::{Config, Scope};
use super::rotation::Rotation;
use super::{Loader, parts};
use crate::Result;
use crate::backend::Backend;
use crate::backend::extended::{Activation, AttentionOptions};
use crate::layers::{Experts, FeedForward, Layer, Mixer, Model};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.expect_activation("hidden_act", &["silu"])?;
    let config = Config::read(loader, "rms_norm_eps", 1e-6)?;
    let layers = 0..loader.size("num_hidden_layers", "block_count")?;
    let layers = layers.map(|index| layer(loader, &config, index)).collect::<Result<_>>()?;
    parts::model(
        loader,
        &config,
        &Rotation::none(&config),
        layers,
        ["model.embed_tokens", "model.final_layernorm"],
    )
}

/// A layer's tensors tell what kind it is. GGUF has nothing else that tells where the experts are.
fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, index: usize) -> Result<Layer<B>> {
    let &Config { width, epsilon, .. } = config;
    let scope = loader.layer("model", index);

    let norm = loader.norm(&scope.name("input_layernorm", "attn_norm"), width, epsilon)?;
    let mixer = if loader.has(&scope.name("self_attn.q_proj.weight", "attn_q.weight")) {
        let attention = scope.within("self_attn");
        let projections = parts::projections(loader, config, &attention)?;
        Mixer::Attention(parts::attention(
            loader,
            config,
            &attention,
            norm,
            &projections,
            AttentionOptions::PLAIN,
        )?)
    } else {
        parts::mamba_1(loader, config, &scope.within("mamba"), norm)?
    };

    let norm = loader.norm(&scope.name("pre_ff_layernorm", "ffn_norm"), width, epsilon)?;
    let scope = scope.within("feed_forward");
    let feed_forward = match loader.has(&scope.name("router.weight", "ffn_gate_inp.weight")) {
        true => FeedForward::new(norm, None, Some(experts(loader, &scope, width)?)),
        false => FeedForward::new(norm, Some(parts::silu_mlp(loader, &scope, width)?), None),
    };
    Ok(Layer::new(Some(mixer), Some(feed_forward)))
}

fn experts<B: Backend>(loader: &mut Loader<'_, B>, scope: &Scope, width: usize) -> Result<Experts<B>> {
    let router = scope.name("router", "ffn_gate_inp");
    let inner = loader.size("intermediate_size", "feed_forward_length")?;
    let routing = parts::softmax_routing(loader, &router, "num_experts_per_tok", false)?;
    parts::gated_experts(loader, scope, &router, [width, inner], routing, |gate| Activation::Gated { gate })
}
