//! Mamba-1 and Mamba-2.

use crate::backend::extended::{Convolution, Granularity, Recurrence, Scan};
use crate::backend::{Backend, Norm};
use crate::families::Loader;
use crate::families::config::{Config, Scope};
use crate::layers::{Mamba, Mixer, Selection};
use crate::{FileFormat, Result};

/// With norms on its steps and selectors, as Jamba has. Its tensors state all its sizes.
pub fn mamba_1<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    norm: Norm<B>,
) -> Result<Mixer<B>> {
    let &Config { width, epsilon, .. } = config;
    let rates_name = scope.name("A_log", "ssm_a");
    let (channels, state_size) = (loader.rows(&rates_name)?, loader.columns(&rates_name)?);
    let (convolution, taps) = convolution(loader, scope, channels)?;
    let input = loader.linear(&scope.name("in_proj", "ssm_in"), 2 * channels, width)?;

    let step_name = |suffix| format!("{}.{suffix}", scope.name("dt_proj", "ssm_dt"));
    let rank = loader.columns(&step_name("weight"))?;
    let mut steps = loader.linear(&scope.name("dt_proj", "ssm_dt"), channels, rank)?;
    steps.bias = None;
    let selection = loader.linear(&scope.name("x_proj", "ssm_x"), rank + 2 * state_size, channels)?;
    let mut selector_weight =
        loader.floats(&scope.name("b_layernorm.weight", "ssm_b_norm.weight"), state_size)?;
    selector_weight
        .extend(loader.floats(&scope.name("c_layernorm.weight", "ssm_c_norm.weight"), state_size)?);

    let rates = transpose(&rates(loader, scope, channels * state_size)?, state_size);
    Ok(Mixer::Mamba(Mamba {
        norm,
        sizes: Recurrence { heads: 1, head_size: channels, groups: 1, state_size, convolved: channels, taps },
        input: loader.stack(&[input.select(channels, channels, 1), input.select(0, channels, 1)])?,
        convolution,
        selection: Selection::Projected {
            bottleneck: loader.stack(&[selection.select(0, rank, 1)])?,
            step_norm: loader.norm(&scope.name("dt_layernorm", "ssm_dt_norm"), rank, epsilon)?,
            steps: loader.stack(&[steps])?,
            selectors: loader.stack(&[selection.select(rank, 2 * state_size, 1)])?,
            selector_norm: loader.norm_of(selector_weight, epsilon)?,
        },
        scan: scan(loader, scope, Granularity::Channel, &step_name("bias"), rates, channels)?,
        output: loader.matrix(&scope.name("out_proj", "ssm_out"), width, channels)?,
    }))
}

pub fn mamba_2<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    scope: &Scope,
    norm: Norm<B>,
    [heads, groups, state_size]: [usize; 3],
) -> Result<Mixer<B>> {
    let &Config { width, epsilon, .. } = config;
    let channels = loader.columns(&scope.name("out_proj.weight", "ssm_out.weight"))?;
    if !channels.is_multiple_of(heads) || !heads.is_multiple_of(groups) {
        let reason =
            format!("a Mamba layer cannot have {channels} channels, {heads} heads and {groups} groups");
        return Err(loader.files.malformed(reason));
    }
    let convolved = channels + 2 * groups * state_size;
    let (convolution, taps) = convolution(loader, scope, convolved)?;
    let rates = rates(loader, scope, heads)?;
    Ok(Mixer::Mamba(Mamba {
        norm,
        sizes: Recurrence { heads, head_size: channels / heads, groups, state_size, convolved, taps },
        input: loader.matrix(&scope.name("in_proj", "ssm_in"), channels + convolved + heads, width)?,
        convolution,
        selection: Selection::Given {
            result_norm: loader.norm(&scope.name("norm", "ssm_norm"), channels, epsilon)?,
            group_widths: vec![channels / groups; groups],
        },
        scan: scan(loader, scope, Granularity::Head, &scope.name("dt_bias", "ssm_dt.bias"), rates, heads)?,
        output: loader.matrix(&scope.name("out_proj", "ssm_out"), width, channels)?,
    }))
}

/// And its number of taps.
pub fn convolution<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    channels: usize,
) -> Result<(Convolution<B>, usize)> {
    let name = scope.name("conv1d.weight", "ssm_conv1d.weight");
    let taps = loader.columns(&name)?;
    let weights = transpose(&loader.floats(&name, channels * taps)?, taps);
    let bias = loader.floats_or(&scope.name("conv1d.bias", "ssm_conv1d.bias"), channels, 0.0)?;
    Ok((Convolution { weights: loader.vector(weights)?, bias: loader.vector(bias)? }, taps))
}

/// Rates are negative. GGUF holds them as they are, and Hugging Face the logarithms of their sizes.
pub fn rates<B: Backend>(loader: &mut Loader<'_, B>, scope: &Scope, count: usize) -> Result<Vec<f32>> {
    let stored = loader.floats(&scope.name("A_log", "ssm_a"), count)?;
    Ok(match loader.files.format() {
        FileFormat::HuggingFace => stored.into_iter().map(|logarithm| -libm::expf(logarithm)).collect(),
        FileFormat::Gguf => stored,
    })
}

fn scan<B: Backend>(
    loader: &mut Loader<'_, B>,
    scope: &Scope,
    granularity: Granularity,
    step_bias: &str,
    rates: Vec<f32>,
    steps: usize,
) -> Result<Scan<B>> {
    let (step_bias, skip) =
        (loader.floats(step_bias, steps)?, loader.floats(&scope.name("D", "ssm_d"), steps)?);
    Ok(Scan {
        granularity,
        step_bias: loader.vector(step_bias)?,
        rates: loader.vector(rates)?,
        skip: loader.vector(skip)?,
    })
}

fn transpose(values: &[f32], columns: usize) -> Vec<f32> {
    (0..columns).flat_map(|column| values[column..].iter().step_by(columns).copied()).collect()
}
