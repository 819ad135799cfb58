//! Attention: its projections, the norms of its heads, and its windows.

use serde::Deserialize;

use crate::backend::extended::AttentionOptions;
use crate::backend::{Backend, Norm};
use crate::families::config::{Config, Scope};
use crate::families::loader::{Linear, Loader};
use crate::layers::{Attention, RunNorm};
use crate::{Error, Result};

/// Of queries, keys and values, which may be stored as one matrix.
pub fn projections<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
) -> Result<[Linear; 3]> {
    let (width, queries, keys) = (config.width, config.heads.query_width(), config.heads.key_width());
    let fused = scope.name("qkv_proj", "attn_qkv");
    if loader.has(&format!("{fused}.weight")) {
        let all = loader.linear(&fused, keys.saturating_mul(2).saturating_add(queries), width)?;
        return Ok([
            all.select(0, queries, 1),
            all.select(queries, keys, 1),
            all.select(queries + keys, keys, 1),
        ]);
    }
    Ok([
        loader.linear(&scope.name("q_proj", "attn_q"), queries, width)?,
        loader.linear(&scope.name("k_proj", "attn_k"), keys, width)?,
        loader.linear(&scope.name("v_proj", "attn_v"), keys, width)?,
    ])
}

pub fn attention<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    norm: Norm<B>,
    projections: &[Linear],
    options: AttentionOptions<B>,
) -> Result<Attention<B>> {
    let &Config { width, heads, .. } = config;
    let output = if loader.has(&scope.name("dense.weight", "")) { "dense" } else { "o_proj" };
    Ok(Attention {
        norm,
        qkv: loader.stack(projections)?,
        head_norms: None,
        rope: 0,
        heads,
        options,
        gate: None,
        output: loader.matrix(&scope.name(output, "attn_output"), width, heads.query_width())?,
        output_norm: None,
        beside: None,
    })
}

/// Of the first `parts` of queries, keys and values. The norm of values has no weights.
pub fn head_norms<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    parts: usize,
) -> Result<RunNorm<B>> {
    let heads = config.heads;
    let mut weight =
        loader.norm_weight(&scope.name("q_norm", "attn_q_norm"), heads.size)?.repeat(heads.queries);
    if parts > 1 {
        weight
            .extend(loader.norm_weight(&scope.name("k_norm", "attn_k_norm"), heads.size)?.repeat(heads.keys));
    }
    if parts > 2 {
        weight.resize(weight.len() + heads.key_width(), 1.0);
    }
    loader.run_norm(weight, heads.size, config.epsilon)
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number, or true or false for each layer")]
enum Pattern {
    /// The last of every so many layers has no window.
    Period(usize),
    Layers(Vec<bool>),
}

/// What the settings say of the `index`th layer, if anything.
pub fn is_windowed<B: Backend>(loader: &Loader<'_, B>, index: usize) -> Result<Option<bool>> {
    let kinds: Vec<&str> = loader.files.optional("layer_types")?.unwrap_or_default();
    match kinds.get(index).copied() {
        Some("sliding_attention") => Ok(Some(true)),
        Some("full_attention") => Ok(Some(false)),
        Some(other) => {
            Err(Error::unsupported(format!("layer type {other:?}"), "sliding_attention, full_attention"))
        }
        None => Ok(match loader.setting("sliding_window_pattern", "attention.sliding_window_pattern")? {
            Some(Pattern::Period(period)) => Some(!(index + 1).is_multiple_of(period)),
            Some(Pattern::Layers(layers)) => layers.get(index).copied(),
            None => None,
        }),
    }
}

/// For the families whose window is optional. Some write "none" as zero, or as the whole context or more.
pub fn window<B: Backend>(loader: &Loader<'_, B>, config: &Config) -> Result<AttentionOptions<B>> {
    let window = loader.setting("sliding_window", "attention.sliding_window")?;
    let window = window.filter(|window| (1..config.context).contains(window));
    Ok(AttentionOptions { window, ..AttentionOptions::PLAIN })
}
