//! Gated networks and experts.

use crate::backend::Backend;
use crate::backend::extended::{Activation, Mlp, Routing};
use crate::families::config::Scope;
use crate::families::loader::{Linear, Loader};
use crate::layers::Experts;
use crate::{FileFormat, Result};

pub fn gated_mlp<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    width: usize,
    inner: usize,
) -> Result<Mlp<B>> {
    Ok(Mlp {
        activation: Activation::Gated {
            gate: loader.matrix(&scope.name("gate_proj", "ffn_gate"), inner, width)?,
        },
        up: loader.matrix(&scope.name("up_proj", "ffn_up"), inner, width)?,
        down: loader.matrix(&scope.name("down_proj", "ffn_down"), width, inner)?,
    })
}

/// The router called `router`, and `count` experts as `expert` loads them.
pub fn experts<B: Backend>(
    loader: &mut Loader<'_, B>,
    router: &str,
    [count, width]: [usize; 2],
    routing: Routing<B>,
    mut expert: impl FnMut(&mut Loader<'_, B>, usize) -> Result<Mlp<B>>,
) -> Result<Experts<B>> {
    loader.require("experts")?;
    if routing.used > count {
        return Err(loader
            .files
            .malformed(format!("a token cannot use {} of {count} experts", routing.used)));
    }
    let router = loader.matrix(router, count, width)?;
    let before = loader.active_weights;
    let experts = (0..count).map(|index| expert(loader, index)).collect::<Result<_>>()?;
    loader.active_weights = before + (loader.active_weights - before) / count * routing.used;
    Ok(Experts { width, router, routing, latent: None, experts })
}

/// The `gate`, `up` or `down` of one expert. Published checkpoints have a tensor for each expert;
/// GGUF and transformers 5 stack them, and the latter puts each gate on top of its up.
pub fn expert_part<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    part: &str,
    index: usize,
    [count, outputs, inputs]: [usize; 3],
) -> Result<Linear> {
    if loader.files.format() == FileFormat::Gguf {
        let name = |suffix| scope.name("", &format!("ffn_{part}_exps.{suffix}"));
        let weights = loader.tensor(&name("weight"), &[count, outputs, inputs])?.matrix(index);
        return Ok(Linear { weights, bias: expert_bias(loader, &name("bias"), index, [count, outputs])? });
    }
    let name = |name: &str| scope.name(&format!("experts.{name}"), "");
    let (fused, stacked) = (name("gate_up_proj"), name(&format!("{part}_proj")));
    let weights = if loader.has(&stacked) {
        loader.tensor(&stacked, &[count, outputs, inputs])?.matrix(index)
    } else if loader.has(&fused) && part != "down" {
        let both = loader.tensor(&fused, &[count, 2 * outputs, inputs])?.matrix(index);
        both.select_rows(if part == "gate" { 0 } else { outputs }, outputs, 1)
    } else {
        return loader.linear(&name(&format!("{index}.{part}_proj")), outputs, inputs);
    };
    Ok(Linear { weights, bias: None })
}

/// One expert's row of the stacked biases, if there are any.
pub fn expert_bias<B: Backend>(
    loader: &mut Loader<'_, B>,
    name: &str,
    index: usize,
    shape: [usize; 2],
) -> Result<Option<Vec<f32>>> {
    loader.has(name).then(|| loader.tensor(name, &shape)?.select_rows(index, 1, 1).read_floats()).transpose()
}
