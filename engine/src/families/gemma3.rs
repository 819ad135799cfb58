//! Gemma 3: most layers attend within a window, and every result is normalised before it is added.

use serde_json::{Value, json};

use super::config::{Config, Scope};
use super::loader::Linear;
use super::rotation::Rotation;
use super::{Loader, parts};
use crate::backend::Backend;
use crate::backend::extended::{Activation, AttentionOptions};
use crate::layers::{Attention, FeedForward, Join, Layer, Mixer, Model, RunNorm};
use crate::{Error, Result};

/// Of the 27B model, the only one whose scores are not scaled by the size of a head. GGUF does not say so.
const LARGEST_LAYERS: usize = 62;

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    loader.defaults = json!({
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256,
        "max_position_embeddings": 131_072, "sliding_window": 4096, "tie_word_embeddings": true,
    });
    loader.norm_offset = 1.0;
    let config = config(loader)?;
    let (count, size) = (loader.layer_count()?, config.heads.size);
    let usual = if count == LARGEST_LAYERS { config.width / config.heads.queries } else { size };
    let sharpness =
        (size as f32 / loader.setting("query_pre_attn_scalar", "")?.unwrap_or(usual as f32)).sqrt();

    let layers = (0..count).map(|index| {
        let scope = loader.layer("model", index);
        let options =
            AttentionOptions { window: window(loader, index)?, sharpness, ..AttentionOptions::PLAIN };
        let projections = parts::projections(loader, &config, &scope.within("self_attn"))?;
        let attention = attention(loader, &config, &scope, &projections, 2, options)?;
        Ok(Layer::new(Some(Mixer::Attention(attention)), Some(feed_forward(loader, &config, &scope)?)))
    });
    let layers = layers.collect::<Result<_>>()?;
    model(loader, &config, size, layers)
}

pub fn config<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Config> {
    loader.expect_activation("hidden_activation", &["gelu_pytorch_tanh", "gelu_new"])?;
    if loader.setting::<f32>("attn_logit_softcapping", "attn_logit_softcapping")?.is_some() {
        return Err(Error::unsupported("attn_logit_softcapping", "final_logit_softcapping"));
    }
    if loader.setting::<Value>("use_bidirectional_attention", "")?.is_some_and(|on| on == true || on == "all")
    {
        return Err(Error::unsupported("attention in both directions", "causal attention"));
    }
    Config::read(loader, "rms_norm_eps", 1e-6)
}

pub fn window<B: Backend>(loader: &Loader<'_, B>, index: usize) -> Result<Option<usize>> {
    let window = loader.setting("sliding_window", "attention.sliding_window")?.filter(|&window| window > 0);
    let is_windowed = parts::is_windowed(loader, index)?.unwrap_or(index % 6 != 5);
    Ok(window.filter(|_| is_windowed))
}

/// `normalized` counts the `projections` whose heads have norms.
pub fn attention<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    projections: &[Linear],
    normalized: usize,
    options: AttentionOptions<B>,
) -> Result<Attention<B>> {
    let own = scope.within("self_attn");
    let norm = loader.norm(&scope.name("input_layernorm", "attn_norm"), config.width, config.epsilon)?;
    Ok(Attention {
        head_norms: Some(parts::head_norms(loader, config, &own, normalized)?),
        rope: usize::from(options.window.is_some()),
        output_norm: Some(result_norm(
            loader,
            config,
            &scope.name("post_attention_layernorm", "post_attention_norm"),
        )?),
        ..parts::attention(loader, config, &own, norm, projections, options)?
    })
}

pub fn feed_forward<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
) -> Result<FeedForward<B>> {
    let mlp = parts::gated_mlp(loader, &scope.within("mlp"), "", config.width, |gate| {
        Activation::GeluGated { gate }
    })?;
    Ok(FeedForward {
        norm: loader.norm(
            &scope.name("pre_feedforward_layernorm", "ffn_norm"),
            config.width,
            config.epsilon,
        )?,
        dense: Some(mlp),
        experts: None,
        join: Join::Apart(Some(result_norm(
            loader,
            config,
            &scope.name("post_feedforward_layernorm", "post_ffw_norm"),
        )?)),
    })
}

pub fn result_norm<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    name: &str,
) -> Result<RunNorm<B>> {
    let weight = loader.norm_weight(name, config.width)?;
    loader.run_norm(weight, config.width, config.epsilon)
}

/// `config` has the heads of the layers without windows, and `local_size` is the size of the others'.
pub fn model<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    local_size: usize,
    layers: Vec<Layer<B>>,
) -> Result<Model<B>> {
    let rotation = Rotation::read(loader, config, 1_000_000.0)?;
    let mut model = parts::model(loader, config, &rotation, layers, parts::USUAL_ENDS)?;
    model.ropes.push(Rotation::read_local(loader, local_size)?.rope(loader, None)?);
    model.embedding_scale = (config.width as f32).sqrt();
    model.logit_cap =
        loader.setting("final_logit_softcapping", "final_logit_softcapping")?.filter(|&cap| cap != 0.0);
    Ok(model)
}
