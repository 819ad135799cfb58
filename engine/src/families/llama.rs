//! Llama 1 to 3, SmolLM, Mistral and their kin.

use serde_json::json;

use super::config::Config;
use super::loader::Linear;
use super::rotation::Rotation;
use super::{Loader, parts};
use crate::backend::Backend;
use crate::backend::extended::AttentionOptions;
use crate::layers::{FeedForward, Layer, Mixer, Model};
use crate::{Error, FileFormat, Result};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.expect_activation("hidden_act", &["silu"])?;
    if loader.files.optional::<usize>("llama.expert_count")?.is_some_and(|experts| experts > 0) {
        return Err(Error::unsupported("a llama model with experts", "dense llama models"));
    }
    if loader.family == "mistral" {
        loader.defaults = json!({"num_key_value_heads": 8, "sliding_window": 4096});
    }
    let config = Config::read(loader, "rms_norm_eps", 1e-6)?;
    let rotation = Rotation::read(loader, &config, 10_000.0)?;
    let layers = 0..loader.size("num_hidden_layers", "block_count")?;
    let layers = layers.map(|index| layer(loader, &config, index)).collect::<Result<_>>()?;
    parts::model(loader, &config, &rotation, layers, parts::USUAL_ENDS)
}

fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, index: usize) -> Result<Layer<B>> {
    let &Config { width, heads, epsilon, .. } = config;
    let scope = loader.layer("model", index);
    let attention = scope.within("self_attn");

    let mut projections = parts::projections(loader, config, &attention)?;
    if loader.files.format() == FileFormat::Gguf {
        projections[..2].iter_mut().for_each(|projection| deinterleave(projection, heads.size));
    }
    let norm = loader.norm(&scope.name("input_layernorm", "attn_norm"), width, epsilon)?;
    let options =
        if loader.family == "mistral" { parts::window(loader, config)? } else { AttentionOptions::PLAIN };
    let is_exempt = options.window.is_some() && parts::is_windowed(loader, index)? == Some(false);
    let options = if is_exempt { AttentionOptions::PLAIN } else { options };
    let attention = parts::attention(loader, config, &attention, norm, &projections, options)?;

    let norm = loader.norm(&scope.name("post_attention_layernorm", "ffn_norm"), width, epsilon)?;
    let mlp = parts::silu_mlp(loader, &scope.within("mlp"), width)?;
    Ok(Layer::new(Some(Mixer::Attention(attention)), Some(FeedForward::new(norm, Some(mlp), None))))
}

fn deinterleave(projection: &mut Linear, head_size: usize) {
    projection.weights = projection.weights.deinterleave_heads(head_size);
    for head in projection.bias.iter_mut().flat_map(|bias| bias.chunks_exact_mut(head_size)) {
        let halves: Vec<_> = head.iter().step_by(2).chain(head[1..].iter().step_by(2)).copied().collect();
        head.copy_from_slice(&halves);
    }
}
