//! Phi-1 to Phi-2: attention and a network side by side, behind one layer norm.

use super::config::Config;
use super::rotation::Rotation;
use super::{Loader, parts};
use crate::backend::extended::{Activation, AttentionOptions, Mlp};
use crate::backend::{Backend, Norm};
use crate::layers::{Layer, Mixer, Model};
use crate::{Error, Result};

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.expect_activation("hidden_act", &["gelu_new", "gelu_pytorch_tanh"])?;
    if loader.setting("qk_layernorm", "")? == Some(true) {
        return Err(Error::unsupported("a phi model with qk_layernorm", "phi models without it"));
    }
    let config = Config::read(loader, "layer_norm_eps", 1e-5)?;
    let rotation = Rotation::read_partial(loader, &config, 10_000.0, 0.5)?;
    let layers =
        (0..loader.layer_count()?).map(|index| layer(loader, &config, index)).collect::<Result<_>>()?;
    let model =
        parts::model(loader, &config, &rotation, layers, ["model.embed_tokens", "model.final_layernorm"])?;
    let name = loader.pick("model.final_layernorm", "output_norm");
    Ok(Model { output_norm: layer_norm(loader, &config, name)?, ..model })
}

fn layer<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, index: usize) -> Result<Layer<B>> {
    let scope = loader.layer("model", index);
    let own = scope.within("self_attn");
    let norm = layer_norm(loader, config, &scope.name("input_layernorm", "attn_norm"))?;
    let projections = parts::projections(loader, config, &own)?;
    let mut attention = parts::attention(loader, config, &own, norm, &projections, AttentionOptions::PLAIN)?;
    let inner = loader.size("intermediate_size", "feed_forward_length")?;
    attention.beside = Some(Mlp {
        up: loader.matrix(&scope.name("mlp.fc1", "ffn_up"), inner, config.width)?,
        activation: Activation::Gelu,
        down: loader.matrix(&scope.name("mlp.fc2", "ffn_down"), config.width, inner)?,
    });
    Ok(Layer::new(Some(Mixer::Attention(attention)), None))
}

fn layer_norm<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, name: &str) -> Result<Norm<B>> {
    let bias = loader.floats(&format!("{name}.bias"), config.width)?;
    Ok(Norm { bias: Some(loader.vector(bias)?), ..loader.norm(name, config.width, config.epsilon)? })
}
