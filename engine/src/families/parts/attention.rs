//! Attention with separate projections for queries, keys and values.

use crate::Result;
use crate::backend::extended::Focus;
use crate::backend::{Backend, Norm};
use crate::families::config::{Config, Scope};
use crate::families::loader::{Linear, Loader};
use crate::layers::{Attention, Mixer};

/// Of queries, keys and values.
pub fn projections<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
) -> Result<[Linear; 3]> {
    let &Config { width, heads, .. } = config;
    Ok([
        loader.linear(&scope.name("q_proj", "attn_q"), heads.query_width(), width)?,
        loader.linear(&scope.name("k_proj", "attn_k"), heads.key_width(), width)?,
        loader.linear(&scope.name("v_proj", "attn_v"), heads.key_width(), width)?,
    ])
}

pub fn attention<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    norm: Norm<B>,
    projections: [Linear; 3],
    focus: Focus<B>,
) -> Result<Mixer<B>> {
    let &Config { width, heads, .. } = config;
    let unusual = [
        (focus.window.is_some(), "sliding windows"),
        (focus.sinks.is_some(), "attention sinks"),
        (focus.sharpness != 1.0, "YaRN"),
    ];
    let focus = match unusual.iter().find(|(present, _)| *present) {
        Some((_, part)) => loader.require(part).map(|_| Some(focus))?,
        None => None,
    };
    Ok(Mixer::Attention(Attention {
        norm,
        qkv: loader.stack(&projections)?,
        heads,
        focus,
        output: loader.matrix(&scope.name("o_proj", "attn_output"), width, heads.query_width())?,
    }))
}
