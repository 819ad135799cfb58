//! The gated delta net.

use super::mamba::{convolution, rates};
use crate::Result;
use crate::backend::extended::{DeltaRule, Recurrence};
use crate::backend::{Backend, Norm};
use crate::families::Loader;
use crate::families::config::{Config, Scope};
use crate::layers::DeltaNet;

/// Added to the squared length of a query or key before that is divided by its root.
const LENGTH_EPSILON: f32 = 1e-6;

pub fn delta_net<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    norm: Norm<B>,
) -> Result<DeltaNet<B>> {
    let heads = loader.size("linear_num_value_heads", "ssm.time_step_rank")?;
    let groups = loader.size("linear_num_key_heads", "ssm.group_count")?;
    let state_size = loader.size("linear_key_head_dim", "ssm.state_size")?;
    let channels = loader.columns(&scope.name("out_proj.weight", "ssm_out.weight"))?;
    if !channels.is_multiple_of(heads) || !heads.is_multiple_of(groups) {
        let reason =
            format!("a delta net cannot have {channels} channels, {heads} heads and {groups} key heads");
        return Err(loader.files.malformed(reason));
    }
    let (head_size, convolved) = (channels / heads, channels + 2 * groups * state_size);
    let (convolution, taps) = convolution(loader, scope, convolved)?;
    let input = [
        loader.linear(&scope.name("in_proj_z", "attn_gate"), channels, config.width)?,
        loader.linear(&scope.name("in_proj_qkv", "attn_qkv"), convolved, config.width)?,
        loader.linear(&scope.name("in_proj_b", "ssm_beta"), heads, config.width)?,
        loader.linear(&scope.name("in_proj_a", "ssm_alpha"), heads, config.width)?,
    ];
    // A norm makes a length of √size. Keys are to have a length of 1, and queries of 1 / √size.
    let size = state_size as f32;
    let lengths = [1.0 / size, 1.0 / size.sqrt()].map(|weight| vec![weight; groups * state_size]).concat();
    let result_weight = loader.floats(&scope.name("norm.weight", "ssm_norm.weight"), head_size)?;
    let (step_bias, rates) =
        (loader.floats(&scope.name("dt_bias", "ssm_dt.bias"), heads)?, rates(loader, scope, heads)?);
    Ok(DeltaNet {
        norm,
        sizes: Recurrence { heads, head_size, groups, state_size, convolved, taps },
        input: loader.stack(&input)?,
        convolution,
        selector_norm: loader.run_norm(lengths, state_size, LENGTH_EPSILON / size)?,
        // GGUF has reordered the heads. That cannot be undone in the quantized blocks of the output.
        rule: DeltaRule {
            step_bias: loader.vector(step_bias)?,
            rates: loader.vector(rates)?,
            dealt: loader.pick(false, true),
        },
        result_norm: loader.run_norm(result_weight.repeat(heads), head_size, config.epsilon)?,
        output: loader.matrix(&scope.name("out_proj", "ssm_out"), config.width, channels)?,
    })
}
