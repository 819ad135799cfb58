//! Llama 1 to 3, SmolLM and their kin.

use super::config::Config;
use super::loader::Linear;
use super::rotation::Rotation;
use super::{Loader, parts};
use crate::backend::Backend;
use crate::backend::extended::Focus;
use crate::layers::{FeedForward, Layer, Model};
use crate::{Error, FileFormat, Result};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.expect_activation("hidden_act", "silu")?;
    if loader.files.optional::<usize>("llama.expert_count")?.is_some_and(|experts| experts > 0) {
        return Err(Error::unsupported("a llama model with experts", "dense llama models"));
    }
    let config = Config::read(loader, "rms_norm_eps", 1e-6)?;
    let rotation = Rotation::read(loader, config.heads.size, 10_000.0)?;
    let layers = 0..loader.size("num_hidden_layers", "block_count")?;
    let layers = layers.map(|index| layer(loader, &config, &rotation, index)).collect::<Result<_>>()?;
    parts::model(loader, &config, &rotation, layers, ["model.embed_tokens", "model.norm"])
}

fn layer<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    rotation: &Rotation,
    index: usize,
) -> Result<Layer<B>> {
    let &Config { width, heads, epsilon, .. } = config;
    let scope = loader.layer("model", index);
    let attention = scope.within("self_attn");

    let mut projections = parts::projections(loader, config, &attention)?;
    if loader.files.format() == FileFormat::Gguf {
        projections[..2].iter_mut().for_each(|projection| deinterleave(projection, heads.size));
    }
    let norm = loader.norm(&scope.name("input_layernorm", "attn_norm"), width, epsilon)?;
    let focus = Focus { sharpness: rotation.sharpness(), ..Focus::PLAIN };
    let mixer = parts::attention(loader, config, &attention, norm, projections, focus)?;

    let inner = loader.size("intermediate_size", "feed_forward_length")?;
    let feed_forward = FeedForward {
        norm: loader.norm(&scope.name("post_attention_layernorm", "ffn_norm"), width, epsilon)?,
        dense: Some(parts::gated_mlp(loader, &scope.within("mlp"), width, inner)?),
        experts: None,
    };
    Ok(Layer { mixer: Some(mixer), feed_forward: Some(feed_forward) })
}

fn deinterleave(projection: &mut Linear, head_size: usize) {
    projection.weights = projection.weights.clone().deinterleave_heads(head_size);
    for head in projection.bias.iter_mut().flat_map(|bias| bias.chunks_exact_mut(head_size)) {
        let halves: Vec<_> = head.iter().step_by(2).chain(head[1..].iter().step_by(2)).copied().collect();
        head.copy_from_slice(&halves);
    }
}
