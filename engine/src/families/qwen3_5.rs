//! Qwen3.5: gated delta nets, with gated attention in every fourth layer; dense, or experts and a shared one.

use serde_json::json;

use super::config::{Config, Scope};
use super::loader::Linear;
use super::rotation::Rotation;
use super::{Loader, parts, qwen};
use crate::Result;
use crate::backend::extended::{Activation, AttentionOptions};
use crate::backend::{Backend, Heads, Norm};
use crate::layers::{Attention, FeedForward, Join, Layer, Mixer, Model};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.expect_activation("hidden_act", &["silu"])?;
    loader.expect_activation("output_gate_type", &["silu", "swish"])?;
    (loader.defaults, loader.norm_offset) = (json!({"head_dim": 256}), 1.0);
    let config = Config::read(loader, "rms_norm_eps", 1e-6)?;
    // Its three kinds of position differ only for images.
    let rotation = Rotation::read_partial(loader, &config, 10_000.0, 0.25)?;
    let layers =
        (0..loader.layer_count()?).map(|index| layer(loader, &config, index)).collect::<Result<_>>()?;
    parts::model(loader, &config, &rotation, layers, parts::USUAL_ENDS)
}

/// A layer's tensors tell what kind it is.
fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, index: usize) -> Result<Layer<B>> {
    let &Config { width, epsilon, .. } = config;
    let scope = loader.layer("model", index);

    let norm = loader.norm(&scope.name("input_layernorm", "attn_norm"), width, epsilon)?;
    let mixer = match loader.has(&scope.name("linear_attn.A_log", "ssm_a")) {
        true => Mixer::DeltaNet(parts::delta_net(loader, config, &scope.within("linear_attn"), norm)?),
        false => Mixer::Attention(attention(loader, config, &scope.within("self_attn"), norm)?),
    };
    let norm = loader.norm(&scope.name("post_attention_layernorm", "post_attention_norm"), width, epsilon)?;
    Ok(Layer::new(Some(mixer), Some(feed_forward(loader, &scope.within("mlp"), width, norm)?)))
}

/// Each query head is stored with its gate after it.
fn attention<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    norm: Norm<B>,
) -> Result<Attention<B>> {
    let Heads { queries, size, .. } = config.heads;
    let doubled = Config { heads: Heads { queries: 2 * queries, ..config.heads }, ..*config };
    let [both, keys, values] = parts::projections(loader, &doubled, scope)?;
    let projections = [both.alternate_runs(0, size), keys, values];
    Ok(Attention {
        head_norms: Some(parts::head_norms(loader, config, scope, 2)?),
        gate: Some(loader.stack(&[both.alternate_runs(size, size)])?),
        ..parts::attention(loader, config, scope, norm, &projections, AttentionOptions::PLAIN)?
    })
}

fn feed_forward<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    width: usize,
    norm: Norm<B>,
) -> Result<FeedForward<B>> {
    let Some(experts) = qwen::experts(loader, scope, width)? else {
        return Ok(FeedForward::new(norm, Some(parts::silu_mlp(loader, scope, width)?), None));
    };
    let shared = parts::gated_mlp(loader, &scope.within("shared_expert"), "_shexp", width, |gate| {
        Activation::Gated { gate }
    })?;
    let gate = scope.name("shared_expert_gate.weight", "ffn_gate_inp_shexp.weight");
    let row = if loader.columns(&gate)? == width {
        loader.any_shape(&gate, width)
    } else {
        loader.tensor(&gate, &[1, width])
    };
    let gate = loader.stack(&[Linear { weights: row?.select_rows(0, 1, 1), bias: None }])?;
    Ok(FeedForward { norm, dense: Some(shared), experts: Some(experts), join: Join::Gated(gate) })
}
