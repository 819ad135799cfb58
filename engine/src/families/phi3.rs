//! Phi-3 to Phi-4: Llama with its matrices stored together, and often LongRoPE or a window.

use super::config::Config;
use super::rotation::Rotation;
use super::{Loader, parts};
use crate::Result;
use crate::backend::Backend;
use crate::backend::extended::{Activation, Mlp};
use crate::layers::{FeedForward, Layer, Mixer, Model};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.expect_activation("hidden_act", &["silu"])?;
    let config = Config::read(loader, "rms_norm_eps", 1e-5)?;
    let rotation = Rotation::read_partial(loader, &config, 10_000.0, 1.0)?;
    let layers = (0..loader.layer_count()?).map(|index| layer(loader, &config, index));
    let layers = layers.collect::<Result<_>>()?;
    parts::model(loader, &config, &rotation, layers, parts::USUAL_ENDS)
}

fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, index: usize) -> Result<Layer<B>> {
    let &Config { width, epsilon, .. } = config;
    let scope = loader.layer("model", index);

    let own = scope.within("self_attn");
    let norm = loader.norm(&scope.name("input_layernorm", "attn_norm"), width, epsilon)?;
    let options = parts::window(loader, config)?;
    let projections = parts::projections(loader, config, &own)?;
    let attention = parts::attention(loader, config, &own, norm, &projections, options)?;

    let norm = loader.norm(&scope.name("post_attention_layernorm", "ffn_norm"), width, epsilon)?;
    let inner = loader.size("intermediate_size", "feed_forward_length")?;
    let both = loader.linear(&scope.name("mlp.gate_up_proj", "ffn_up"), 2 * inner, width)?;
    let mlp = Mlp {
        activation: Activation::Gated { gate: loader.stack(&[both.select(0, inner, 1)])? },
        up: loader.stack(&[both.select(inner, inner, 1)])?,
        down: loader.matrix(&scope.name("mlp.down_proj", "ffn_down"), width, inner)?,
    };
    Ok(Layer::new(Some(Mixer::Attention(attention)), Some(FeedForward::new(norm, Some(mlp), None))))
}
