//! Gemma 4: Gemma 3 with larger heads where there is no window. The small models share keys and values
//! between layers and have an embedding for each layer; one large model has experts beside its networks.

use serde_json::json;

use super::config::{Config, Scope};
use super::{Loader, gemma3, parts};
use crate::Result;
use crate::backend::extended::{Activation, AttentionOptions};
use crate::backend::{Backend, Heads};
use crate::layers::{Attention, FeedForward, Injection, Join, Layer, LayerInputs, Mixer, Model};

/// The heads of the layers without a window and of those with one, once one of them has been loaded.
type Kinds = [Option<Heads>; 2];

pub fn load<B: Backend>(loader: &mut Loader<'_, B>) -> Result<Model<B>> {
    // Its attention scores are not scaled down, so each layer magnifies the errors of those before.
    loader.require_f32();
    let rope = json!({"rope_type": "proportional", "partial_rotary_factor": 0.25});
    loader.defaults = json!({
        "num_attention_heads": 8, "head_dim": 256, "max_position_embeddings": 131_072, "sliding_window": 512,
        "rope_parameters": {"full_attention": rope}, "tie_word_embeddings": true,
    });
    if loader.family.starts_with("gemma4_unified") {
        loader.defaults["max_position_embeddings"] = 262_144.into();
        loader.defaults["sliding_window"] = 1024.into();
    }
    let config = gemma3::config(loader)?;
    let count = loader.layer_count()?;
    let borrowing: usize = loader.setting("num_kv_shared_layers", "attention.shared_kv_layers")?.unwrap_or(0);
    let input_norm = format!("{}.weight", input_norm(loader));
    let input_width = loader.has(&input_norm).then(|| loader.columns(&input_norm)).transpose()?;

    let mut kinds = Kinds::default();
    let layers = (0..count).map(|index| {
        let scope = loader.layer("model", index);
        let window = if index + 1 == count { None } else { gemma3::window(loader, index)? };
        let options =
            AttentionOptions { window, borrows: count - index <= borrowing, ..AttentionOptions::PLAIN };
        Ok(Layer {
            mixer: Some(Mixer::Attention(attention(loader, &config, &scope, options, &mut kinds)?)),
            feed_forward: Some(feed_forward(loader, &config, &scope)?),
            injection: input_width
                .map(|width| injection(loader, &config, &scope, index, width))
                .transpose()?,
            scale: loader.floats_or(&scope.name("layer_scalar", "layer_output_scale.weight"), 1, 1.0)?[0],
        })
    });
    let layers = layers.collect::<Result<_>>()?;
    let heads = kinds[0].expect("the last layer has no window");
    let mut model =
        gemma3::model(loader, &Config { heads, ..config }, kinds[1].unwrap_or(heads).size, layers)?;
    model.layer_inputs = input_width.map(|width| layer_inputs(loader, &config, &model, width)).transpose()?;
    Ok(model)
}

/// Configurations spell each layer's heads in three ways. Its tensors tell them in one.
fn attention<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    mut options: AttentionOptions<B>,
    kinds: &mut Kinds,
) -> Result<Attention<B>> {
    let own = scope.within("self_attn");
    let [query, key, value] =
        ["q", "k", "v"].map(|part| own.name(&format!("{part}_proj"), &format!("attn_{part}")));
    let kind = &mut kinds[usize::from(options.window.is_some())];
    let heads = match *kind {
        Some(heads) => heads,
        None if options.borrows => {
            return Err(loader.files.malformed("a layer shares keys and values that no earlier layer has"));
        }
        None => {
            let size = loader.columns(&own.name("q_norm.weight", "attn_q_norm.weight"))?;
            let keys = loader.rows(&format!("{key}.weight"))? / size;
            *kind.insert(loader.possible(Heads { queries: config.heads.queries, keys, size })?)
        }
    };
    let mut projections = vec![loader.linear(&query, heads.query_width(), config.width)?];
    if options.borrows {
        // Published checkpoints have these all the same.
        [key, value, own.name("k_norm", "attn_k_norm")]
            .iter()
            .for_each(|name| loader.ignore(&format!("{name}.")));
    } else {
        // The large models' layers without a window make their values of their keys.
        let value = if loader.has(&format!("{value}.weight")) { &value } else { &key };
        for name in [&key, value] {
            projections.push(loader.linear(name, heads.key_width(), config.width)?);
        }
    }
    options.sharpness = 1.0 / heads.scale();
    gemma3::attention(loader, &Config { heads, ..*config }, scope, &projections, projections.len(), options)
}

fn feed_forward<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
) -> Result<FeedForward<B>> {
    let &Config { width, epsilon, .. } = config;
    let (dense, router) =
        (gemma3::feed_forward(loader, config, scope)?, scope.name("router.proj", "ffn_gate_inp"));
    if !loader.has(&format!("{router}.weight")) {
        return Ok(dense);
    }
    let count = loader.rows(&format!("{router}.weight"))?;
    let mut routing = parts::softmax_routing(loader, &router, "top_k_experts", true)?;
    let scales = loader.floats(&scope.name("router.per_expert_scale", "ffn_down_exps.scale"), count)?;
    routing.scales = loader.vector(scales)?;
    let sizes = [width, loader.size("moe_intermediate_size", "expert_feed_forward_length")?];
    let mut experts =
        parts::gated_experts(loader, scope, &router, sizes, routing, |gate| Activation::GeluGated { gate })?;

    let router_weight = loader.floats(&scope.name("router.scale", "ffn_gate_inp.scale"), width)?;
    experts.norms = Some([
        loader
            .norm_of(router_weight.iter().map(|weight| weight / (width as f32).sqrt()).collect(), epsilon)?,
        loader.norm(&scope.name("pre_feedforward_layernorm_2", "pre_ffw_norm_2"), width, epsilon)?,
    ]);
    let mut result_norm = |suffix| {
        let name =
            scope.name(&format!("post_feedforward_layernorm{suffix}"), &format!("post_ffw_norm{suffix}"));
        gemma3::result_norm(loader, config, &name)
    };
    let join =
        Join::Normalized { dense: result_norm("_1")?, experts: result_norm("_2")?, sum: result_norm("")? };
    Ok(FeedForward { experts: Some(experts), join, ..dense })
}

fn injection<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    index: usize,
    width: usize,
) -> Result<Injection<B>> {
    Ok(Injection {
        gate: loader.matrix(&scope.name("per_layer_input_gate", "inp_gate"), width, config.width)?,
        first_column: index * width,
        output: loader.matrix(&scope.name("per_layer_projection", "proj"), config.width, width)?,
        output_norm: Some(gemma3::result_norm(
            loader,
            config,
            &scope.name("post_per_layer_input_norm", "post_norm"),
        )?),
    })
}

fn input_norm<B: Backend>(loader: &Loader<'_, B>) -> &'static str {
    loader.pick("model.per_layer_projection_norm", "per_layer_proj_norm")
}

fn layer_inputs<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    model: &Model<B>,
    width: usize,
) -> Result<LayerInputs<B>> {
    let table = loader.pick("model.embed_tokens_per_layer", "per_layer_token_embd");
    let projection = loader.pick("model.per_layer_model_projection", "per_layer_model_proj");
    let weight = loader.norm_weight(input_norm(loader), width)?;
    let layers = model.layers.len();
    Ok(LayerInputs {
        table: loader.matrix(table, model.vocab_size, layers * width)?,
        table_scale: (width as f32).sqrt(),
        projection: loader.matrix(projection, layers * width, config.width)?,
        // The projection is to be divided by √width first, which to a norm is the same as a larger epsilon.
        norm: loader.run_norm(weight.repeat(layers), width, config.epsilon * config.width as f32)?,
    })
}
