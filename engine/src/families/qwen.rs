//! Qwen2 to Qwen3: Llama with biases, or with a norm on each query and key head, and perhaps experts.

use serde_json::json;

use super::config::{Config, Scope};
use super::rotation::Rotation;
use super::{Loader, parts};
use crate::Result;
use crate::backend::Backend;
use crate::backend::extended::{Activation, AttentionOptions};
use crate::layers::{Experts, FeedForward, Layer, Mixer, Model};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.expect_activation("hidden_act", &["silu"])?;
    loader.defaults = match loader.family {
        "qwen3_moe" => json!({"sliding_window": 4096, "norm_topk_prob": false}),
        "qwen3" => json!({"sliding_window": 4096, "max_window_layers": 28, "head_dim": 128}),
        _ => json!({"sliding_window": 4096, "max_window_layers": 28}),
    };
    let config = Config::read(loader, "rms_norm_eps", 1e-6)?;
    let rotation = Rotation::read(loader, &config, 10_000.0)?;
    let layers =
        (0..loader.layer_count()?).map(|index| layer(loader, &config, index)).collect::<Result<_>>()?;
    parts::model(loader, &config, &rotation, layers, parts::USUAL_ENDS)
}

fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, index: usize) -> Result<Layer<B>> {
    let &Config { width, epsilon, .. } = config;
    let scope = loader.layer("model", index);

    let own = scope.within("self_attn");
    let norm = loader.norm(&scope.name("input_layernorm", "attn_norm"), width, epsilon)?;
    let (projections, options) = (parts::projections(loader, config, &own)?, window(loader, config, index)?);
    let mut attention = parts::attention(loader, config, &own, norm, &projections, options)?;
    if loader.family != "qwen2" {
        attention.head_norms = Some(parts::head_norms(loader, config, &own, 2)?);
    }

    let own = scope.within("mlp");
    let norm = loader.norm(&scope.name("post_attention_layernorm", "ffn_norm"), width, epsilon)?;
    let feed_forward = match experts(loader, &own, width)? {
        None => FeedForward::new(norm, Some(parts::silu_mlp(loader, &own, width)?), None),
        experts => FeedForward::new(norm, None, experts),
    };
    Ok(Layer::new(Some(Mixer::Attention(attention)), Some(feed_forward)))
}

/// Published configurations name a window, but switch it off.
fn window<B: Backend>(loader: &Loader<'_, B>, config: &Config, index: usize) -> Result<AttentionOptions<B>> {
    let is_windowed = loader.setting("use_sliding_window", "")? == Some(true)
        && (loader.family == "qwen3_moe"
            || parts::is_windowed(loader, index)?
                .unwrap_or(Some(index) >= loader.setting("max_window_layers", "")?));
    if is_windowed { parts::window(loader, config) } else { Ok(AttentionOptions::PLAIN) }
}

/// If the layer has a router.
pub fn experts<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    width: usize,
) -> Result<Option<Experts<B>>> {
    let router = scope.name("gate", "ffn_gate_inp");
    if !loader.has(&format!("{router}.weight")) {
        return Ok(None);
    }
    let normalized = loader.family != "qwen3_moe" || loader.setting("norm_topk_prob", "")? == Some(true);
    let routing = parts::softmax_routing(loader, &router, "num_experts_per_tok", normalized)?;
    let inner = loader.size("moe_intermediate_size", "expert_feed_forward_length")?;
    parts::gated_experts(loader, scope, &router, [width, inner], routing, |gate| Activation::Gated { gate })
        .map(Some)
}
