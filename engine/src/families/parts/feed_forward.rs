//! Gated networks and experts.

use crate::Result;
use crate::backend::Backend;
use crate::backend::extended::{Activation, Mlp, Routing, Weighing};
use crate::families::config::Scope;
use crate::families::loader::{Linear, Loader};
use crate::layers::Experts;

/// Makes an activation of a gate.
pub type Gating<B> = fn(<B as Backend>::Matrix) -> Activation<<B as Backend>::Matrix>;

/// With SiLU, and the usual names.
pub fn silu_mlp<B: Backend>(loader: &mut Loader<'_, B>, scope: &Scope, width: usize) -> Result<Mlp<B>> {
    gated_mlp(loader, scope, "", width, |gate| Activation::Gated { gate })
}

/// Its tensors state its inner width, which in some models differs from layer to layer.
pub fn gated_mlp<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    gguf_suffix: &str,
    width: usize,
    gating: Gating<B>,
) -> Result<Mlp<B>> {
    let name = |part| scope.name(&format!("{part}_proj"), &format!("ffn_{part}{gguf_suffix}"));
    let inner = loader.rows(&format!("{}.weight", name("up")))?;
    Ok(Mlp {
        activation: gating(loader.matrix(&name("gate"), inner, width)?),
        up: loader.matrix(&name("up"), inner, width)?,
        down: loader.matrix(&name("down"), width, inner)?,
    })
}

/// For the experts of the router called `router`. `used` is the setting for how many a token picks.
pub fn softmax_routing<B: Backend>(
    loader: &mut Loader<'_, B>,
    router: &str,
    used: &str,
    normalized: bool,
) -> Result<Routing<B>> {
    let count = loader.rows(&format!("{router}.weight"))?;
    Ok(Routing {
        used: loader.size(used, "expert_used_count")?,
        weighing: Weighing::Softmax,
        preferences: loader.vector(vec![0.0; count])?,
        normalized,
        scales: loader.vector(vec![1.0; count])?,
    })
}

pub fn gated_experts<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    router: &str,
    [width, inner]: [usize; 2],
    routing: Routing<B>,
    gating: Gating<B>,
) -> Result<Experts<B>> {
    let count = loader.rows(&format!("{router}.weight"))?;
    experts(loader, router, [count, width], routing, |loader, index| {
        let mut matrix = |part, outputs, inputs| {
            let linear = expert_part(loader, scope, part, index, [count, outputs, inputs])?;
            loader.stack(&[linear])
        };
        Ok(Mlp {
            activation: gating(matrix("gate", inner, width)?),
            up: matrix("up", inner, width)?,
            down: matrix("down", width, inner)?,
        })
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
    if routing.used > count {
        return Err(loader
            .files
            .malformed(format!("a token cannot use {} of {count} experts", routing.used)));
    }
    let router = loader.matrix(router, count, width)?;
    let before = loader.active_weights;
    let experts = (0..count).map(|index| expert(loader, index)).collect::<Result<_>>()?;
    loader.active_weights = before + (loader.active_weights - before) / count * routing.used;
    Ok(Experts { width, norms: None, router, routing, latent: None, experts })
}

/// The `gate`, `up` or `down` of one expert. Published checkpoints have a tensor for each expert;
/// GGUF and transformers 5 stack them, and may put each gate on top of its up.
pub fn expert_part<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    part: &str,
    index: usize,
    [count, outputs, inputs]: [usize; 3],
) -> Result<Linear> {
    let stacked = |part| scope.name(&format!("experts.{part}_proj"), &format!("ffn_{part}_exps.weight"));
    let weights = if loader.has(&stacked("gate_up")) && part != "down" {
        let both = loader.tensor(&stacked("gate_up"), &[count, 2 * outputs, inputs])?.matrix(index);
        both.select_rows(if part == "gate" { 0 } else { outputs }, outputs, 1)
    } else if loader.pick(loader.has(&stacked(part)), true) {
        loader.tensor(&stacked(part), &[count, outputs, inputs])?.matrix(index)
    } else {
        return loader.linear(&scope.name(&format!("experts.{index}.{part}_proj"), ""), outputs, inputs);
    };
    let bias = scope.name("", &format!("ffn_{part}_exps.bias"));
    Ok(Linear { weights, bias: expert_bias(loader, &bias, index, [count, outputs])? })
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
