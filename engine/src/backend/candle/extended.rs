//! Experts and recurrent layers, a token at a time.

use candle_core::{D, DType as Float, Tensor};

use super::{Candle, DEVICE, Matrix, Rows, normalize, softmax};
use crate::backend::Norm;
use crate::backend::extended::{
    Activation, ActivationFunction, AttentionOptions, Convolution, DeltaRule, Extended, Granularity, Mlp,
    Recurrence, Routing, Scan, ScanInputs, Weighing,
};
use crate::{Batch, CachePool, PageId, Result};

impl Extended<Self> for Candle {
    fn add_bias(&mut self, matrix: &mut Matrix, bias: Vec<f32>) -> Result<()> {
        matrix.bias = Tensor::new(bias, DEVICE)?;
        Ok(())
    }

    fn state_bytes(&self, layers: &[Recurrence]) -> usize {
        let values =
            |sizes: &Recurrence| (sizes.taps - 1) * sizes.convolved + sizes.channels() * sizes.state_size;
        layers.iter().map(values).sum::<usize>() * size_of::<f32>()
    }

    fn reserve_states(&mut self, layers: &[Recurrence], _count: usize) -> Result<()> {
        self.recurrences = layers.to_vec();
        Ok(())
    }

    fn copy(&mut self, pool: CachePool, from: PageId, to: PageId, _tokens: usize) -> Result<()> {
        self.items.insert((pool, to), self.items[&(pool, from)].clone());
        Ok(())
    }

    fn discard(&mut self, pool: CachePool, id: PageId) -> Result<()> {
        self.items.remove(&(pool, id));
        Ok(())
    }

    fn normalize(&mut self, x: &Rows, norm: &Norm<Self>, widths: &[usize], out: &mut Rows) -> Result<()> {
        let (mut runs, mut start) = (Vec::new(), 0);
        for &width in widths {
            let norm =
                Norm { weight: norm.weight.narrow(0, start, width)?, bias: None, epsilon: norm.epsilon };
            runs.push(normalize(&x.0.narrow(1, start, width)?, &norm)?);
            start += width;
        }
        if start < x.0.dim(1)? {
            runs.push(x.0.narrow(1, start, x.0.dim(1)? - start)?);
        }
        out.0 = Tensor::cat(&runs, 1)?;
        Ok(())
    }

    fn transform(&mut self, x: &Rows, weights: &Matrix, out: &mut Rows) -> Result<()> {
        out.0 = weights.apply(&x.0)?;
        Ok(())
    }

    fn add(&mut self, x: &Rows, residual: &mut Rows) -> Result<()> {
        residual.0 = (&residual.0 + &x.0)?;
        Ok(())
    }

    fn apply_activation(&mut self, function: ActivationFunction, x: &mut Rows) -> Result<()> {
        x.0 = apply_activation(function, &x.0)?;
        Ok(())
    }

    fn gate(&mut self, function: ActivationFunction, gates: &Rows, first: usize, x: &mut Rows) -> Result<()> {
        let gates = gates.0.narrow(1, first, x.0.dim(1)?.min(gates.0.dim(1)?))?;
        x.0 = x.0.broadcast_mul(&apply_activation(function, &gates)?)?;
        Ok(())
    }

    fn activate(&mut self, x: &Rows, norm: &Norm<Self>, mlp: &Mlp<Self>, out: &mut Rows) -> Result<()> {
        out.0 = activate(&normalize(&x.0, norm)?, mlp)?;
        Ok(())
    }

    /// Runs every expert on every row, most of them with a weight of zero.
    fn mix_experts(
        &mut self,
        x: &Rows,
        scores: &Rows,
        routing: &Routing<Self>,
        experts: &[Mlp<Self>],
        out: &mut Rows,
    ) -> Result<()> {
        let all = match routing.weighing {
            Weighing::Softmax => softmax(&scores.0)?,
            Weighing::Sigmoid => sigmoid(&scores.0)?,
        };
        let ranks =
            all.broadcast_add(&routing.preferences)?.arg_sort_last_dim(false)?.arg_sort_last_dim(true)?;
        let mut weights = (all * ranks.lt(routing.used as u32)?.to_dtype(Float::F32)?)?;
        if routing.normalized {
            weights = weights.broadcast_div(&weights.sum_keepdim(1)?)?;
        }
        let weights = weights.broadcast_mul(&routing.scales)?;
        let mut sum = x.0.zeros_like()?;
        for (index, expert) in experts.iter().enumerate() {
            let result = expert.down.apply(&activate(&x.0, expert)?)?;
            sum = (sum + result.broadcast_mul(&weights.narrow(1, index, 1)?)?)?;
        }
        out.0 = sum;
        Ok(())
    }

    fn attend(
        &mut self,
        layer: usize,
        options: &AttentionOptions<Self>,
        qkv: &Rows,
        angles: &Rows,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        out.0 = self.attention(layer, options, &qkv.0, &angles.0, batch)?;
        Ok(())
    }

    fn convolve(
        &mut self,
        layer: usize,
        convolution: &Convolution<Self>,
        x: &Rows,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        let sizes = self.recurrences[layer];
        let x = x.0.narrow(1, sizes.channels(), sizes.convolved)?;
        let weights = convolution.weights.reshape((sizes.taps, sizes.convolved))?;
        let results = self.recur(2 * layer, &weights.zeros_like()?, batch, |latest, row| {
            *latest = Tensor::cat(&[latest.narrow(0, 1, sizes.taps - 1)?, x.narrow(0, row, 1)?], 0)?;
            Ok((&*latest * &weights)?.sum(0)?)
        })?;
        out.0 = results.broadcast_add(&convolution.bias)?.silu()?;
        Ok(())
    }

    fn scan(
        &mut self,
        layer: usize,
        scan: &Scan<Self>,
        inputs: &ScanInputs<'_, Self>,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        let sizes = self.recurrences[layer];
        let (channels, step_count) = (sizes.channels(), scan.step_bias.dim(0)?);
        let last = |rows: &Rows, width: usize| rows.0.narrow(1, rows.0.dim(1)? - width, width);
        // For each channel, the one of `count` things that it has a share in.
        let owners = |count| {
            Tensor::from_iter((0..channels).map(|channel| (channel * count / channels) as u32), DEVICE)
        };
        let (step_of, group_of) = (owners(step_count)?, owners(sizes.groups)?);

        let x = inputs.x.0.narrow(1, 0, channels)?;
        let steps = last(inputs.steps, step_count)?.broadcast_add(&scan.step_bias)?;
        let steps = softplus(&steps)?.index_select(&step_of, 1)?;
        let selectors = last(inputs.selectors, 2 * sizes.selector_width())?;
        let selectors = selectors.reshape(((), 2, sizes.groups, sizes.state_size))?.contiguous()?;
        let rates = match scan.granularity {
            Granularity::Head => scan.rates.index_select(&step_of, 0)?.unsqueeze(1)?,
            Granularity::Channel => scan.rates.reshape((sizes.state_size, channels))?.t()?,
        };
        let empty = Tensor::zeros((channels, sizes.state_size), Float::F32, DEVICE)?;
        let results = self.recur(2 * layer + 1, &empty, batch, |state, row| {
            let (step, selectors) =
                (steps.get(row)?.unsqueeze(1)?, selectors.get(row)?.index_select(&group_of, 1)?);
            let written = selectors.get(0)?.broadcast_mul(&(x.get(row)?.unsqueeze(1)? * &step)?)?;
            *state = (state.broadcast_mul(&rates.broadcast_mul(&step)?.exp()?)? + written)?;
            Ok((&*state * selectors.get(1)?)?.sum(D::Minus1)?)
        })?;
        let skipped = x.broadcast_mul(&scan.skip.index_select(&step_of, 0)?)?;
        out.0 = ((results + skipped)? * inputs.gate.0.narrow(1, 0, channels)?.silu()?)?;
        Ok(())
    }

    fn delta_scan(
        &mut self,
        layer: usize,
        rule: &DeltaRule<Self>,
        qkv: &Rows,
        controls: &Rows,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        out.0 = self.delta_rule(layer, rule, &qkv.0, &controls.0, batch)?;
        Ok(())
    }
}

fn apply_activation(function: ActivationFunction, x: &Tensor) -> Result<Tensor> {
    Ok(match function {
        ActivationFunction::Scaled(factor) => (x * f64::from(factor))?,
        ActivationFunction::Capped(cap) => ((x / f64::from(cap))?.tanh()? * f64::from(cap))?,
        ActivationFunction::Sigmoid => sigmoid(x)?,
        ActivationFunction::Silu => x.silu()?,
        ActivationFunction::Gelu => x.gelu()?,
    })
}

pub fn softplus(x: &Tensor) -> Result<Tensor> {
    Ok((x.relu()? + (x.abs()?.neg()?.exp()? + 1.0)?.log()?)?)
}

pub fn sigmoid(x: &Tensor) -> Result<Tensor> {
    Ok((x.neg()?.exp()? + 1.0)?.recip()?)
}

fn activate(x: &Tensor, mlp: &Mlp<Candle>) -> Result<Tensor> {
    let up = mlp.up.apply(x)?;
    Ok(match &mlp.activation {
        Activation::SquaredRelu => up.relu()?.sqr()?,
        Activation::Gelu => up.gelu()?,
        Activation::GeluGated { gate } => (gate.apply(x)?.gelu()? * up)?,
        Activation::Gated { gate } => (gate.apply(x)?.silu()? * up)?,
        Activation::Clamped { gate, steepness, limit } => {
            let gate = gate.apply(x)?.minimum(*limit)?;
            (&gate * sigmoid(&(&gate * f64::from(*steepness))?)? * (up.clamp(-limit, *limit)? + 1.0)?)?
        }
    })
}
