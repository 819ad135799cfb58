//! Small pieces of work which between them launch every kernel.

use std::fmt;

use super::probe::{Outcome, Probe, Transfer};
use crate::backend::Heads;
use crate::backend::cuda::linear::FEW_TOKENS_IF_QUANTIZED;
use crate::backend::cuda::matrix::SHAPES;
use crate::backend::cuda::norms::SHORT_RUN;
use crate::backend::extended::{
    Activation, ActivationFunction, AttentionOptions, Convolution, DeltaRule, Granularity, Mlp, Recurrence,
    Routing, Scan, ScanInputs, Weighing,
};
use crate::files::Tensor;
use crate::{Batch, PAGE_TOKENS, PageId, Result, Selected, Selection};

/// Of rows that fit F16, overflow it and underflow it.
const MAGNITUDES: [f32; 3] = [1.0, 1e6, 1e-6];
/// Whole blocks of every type.
const BLOCK: usize = 256;
/// Of each of a case's two sequences.
const PAGES: usize = 3;

pub enum Case {
    Rows,
    /// With weights made from a tensor of the model.
    Products(Tensor),
    Experts(Tensor),
    Attention {
        heads: Heads,
        rotated: usize,
        has_window: bool,
        has_sinks: bool,
    },
    Mamba(Recurrence, Granularity),
    DeltaNet {
        sizes: Recurrence,
        dealt: bool,
    },
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows => out.write_str("f32 rows"),
            Self::Products(sample) | Self::Experts(sample) => write!(out, "{:?} weights", sample.dtype),
            Self::Attention { heads, has_window: true, .. } => write!(out, "{heads:?} in a window"),
            Self::Attention { heads, .. } => write!(out, "{heads:?}"),
            Self::Mamba(sizes, _) | Self::DeltaNet { sizes, .. } => write!(out, "{sizes:?}"),
        }
    }
}

impl Case {
    pub fn run<B: Transfer>(&self, mut probe: Probe<B>) -> Result<Vec<Outcome>> {
        match *self {
            Self::Rows => probe.elements().and_then(|()| probe.selections()),
            Self::Products(ref sample) => probe.products(sample),
            Self::Experts(ref sample) => probe.experts(sample),
            Self::Attention { heads, rotated, has_window, has_sinks } => {
                let sinks = has_sinks.then(|| probe.vector(heads.queries, [0.0, 4.0])).transpose()?;
                let window = has_window.then_some(PAGE_TOKENS + 9);
                probe.attention(
                    heads,
                    rotated,
                    &AttentionOptions { window, sinks, ..AttentionOptions::PLAIN },
                )
            }
            Self::Mamba(sizes, granularity) => {
                probe.convolution(sizes).and_then(|()| probe.scan(sizes, granularity))
            }
            Self::DeltaNet { sizes, dealt } => {
                probe.convolution(sizes).and_then(|()| probe.delta_scan(sizes, dealt))
            }
        }?;
        Ok(probe.outcomes)
    }
}

/// For each sequence, its position and the number of its tokens.
fn batch(chunks: &[(usize, usize)]) -> Batch {
    let mut batch = Batch::default();
    for (sequence, &(position, length)) in chunks.iter().enumerate() {
        let pages = ((sequence * PAGES) as u32..).map(PageId);
        batch.push(
            &Vec::from_iter((0..length as u32).map(|at| (at * 7 + 9) % 40)),
            position,
            pages.clone(),
            1,
        );
        batch.set_window_pages(0, pages);
        batch.set_state(PageId(sequence as u32));
    }
    batch
}

/// Two prompts, and then a token of each.
fn prefill_and_decode(length: usize) -> [Batch; 2] {
    [batch(&[(0, length), (0, 2)]), batch(&[(length, 1), (2, 1)])]
}

/// The fewest tokens that each kernel for products is given.
fn token_counts() -> impl Iterator<Item = usize> {
    std::iter::once(1).chain(SHAPES[..SHAPES.len() - 1].iter().map(|shape| shape.tokens + 1))
}

impl<B: Transfer> Probe<'_, B> {
    fn elements(&mut self) -> Result<()> {
        let (batch, widths) = (&batch(&[(0, 2), (0, 1)]), [40, 40, SHORT_RUN + 1]);
        let width = widths.iter().sum::<usize>() + 7;
        let (x, norm, out) =
            (self.rows(3, width, &[2.0])?, self.norm(width, false)?, &mut B::Rows::default());
        self.note("norms of runs", batch, out, |backend, out| backend.normalize(&x, &norm, &widths, out))?;
        for function in [
            ActivationFunction::Scaled(3.0),
            ActivationFunction::Capped(2.0),
            ActivationFunction::Silu,
            ActivationFunction::Gelu,
            ActivationFunction::Sigmoid,
        ] {
            self.note("an activation function", batch, out, |backend, out| {
                backend.apply_activation(function, out)
            })?;
        }
        self.note("a gate", batch, out, |backend, out| backend.gate(ActivationFunction::Silu, &x, 0, out))?;
        // The second of these becomes a graph, and the third replays it.
        for _ in 0..3 {
            self.note("a sum", batch, out, |backend, out| backend.add(&x, out))?;
        }
        self.note("the output rows", batch, out, |backend, out| backend.keep_output_rows(batch, out))
    }

    fn selections(&mut self) -> Result<()> {
        const WIDTH: usize = 3000;
        let (logits, mask) = (self.rows(2, WIDTH, &[8.0])?, [0x1234_5678; 50]);
        let selections = [(0, 1, None), (1, 90, None), (1, 40, Some(&mask[..]))];
        let selections = selections.map(|(row, count, mask)| Selection { row, top: Some(count), mask });
        for selected in self.backend.select(&logits, WIDTH, &selections)? {
            let Selected::Top(top) = selected else { unreachable!("no whole row was asked for") };
            let tokens = top.tokens.iter().flat_map(|token| [token.id as f32, token.logit]);
            let values = tokens.chain([top.log_total]).collect();
            self.outcomes.push(Outcome { what: "the highest logits".into(), values, width: 1 });
        }
        Ok(())
    }

    fn products(&mut self, sample: &Tensor) -> Result<()> {
        // Wide enough that every warp comes back for more, and not a whole number of tiles.
        const INPUTS: usize = 17 * BLOCK;
        const OUTPUTS: usize = 40;
        let weights = sample.tiled(2 * OUTPUTS, INPUTS)?;
        let mut matrix = |first| self.backend.matrix(&[weights.select_rows(first, OUTPUTS, 1)]);
        let mut mlp = Mlp {
            activation: Activation::Gated { gate: matrix(0)? },
            up: matrix(OUTPUTS)?,
            down: matrix(0)?,
        };
        let bias = self.values(OUTPUTS, [-0.1, 0.1]);
        self.backend.add_bias(&mut mlp.up, bias)?;

        let (out, plain) = (&mut B::Rows::default(), &mlp.down);
        for tokens in token_counts().chain([FEW_TOKENS_IF_QUANTIZED + 1]) {
            let (batch, x) = (&batch(&[(0, tokens)]), self.rows(tokens, INPUTS, &MAGNITUDES)?);
            let norm = self.norm(INPUTS, tokens == 1)?;
            self.note("a product", batch, out, |backend, out| backend.transform(&x, plain, out))?;
            self.note("an added product", batch, out, |backend, out| backend.project_add(&x, plain, out))?;
            self.note("a gated product", batch, out, |backend, out| backend.activate(&x, &norm, &mlp, out))?;
        }
        let batch = &batch(&[(0, 3)]);
        self.note("embeddings", batch, out, |backend, out| backend.embed(plain, batch, out))
    }

    fn experts(&mut self, sample: &Tensor) -> Result<()> {
        const EXPERTS: usize = 4;
        let weights = sample.tiled(2 * EXPERTS * BLOCK, BLOCK)?;
        let mut matrix = |index| self.backend.matrix(&[weights.select_rows(index * BLOCK, BLOCK, 1)]);
        let experts = (0..EXPERTS).map(|index| {
            Ok(Mlp {
                up: matrix(2 * index)?,
                activation: Activation::SquaredRelu,
                down: matrix(2 * index + 1)?,
            })
        });
        let (experts, out) = (experts.collect::<Result<Vec<_>>>()?, &mut B::Rows::default());
        for (tokens, weighing) in
            token_counts().zip([Weighing::Softmax, Weighing::Sigmoid].into_iter().cycle())
        {
            let (preferences, scales) =
                (self.vector(EXPERTS, [0.0, 0.1])?, self.vector(EXPERTS, [0.5, 1.5])?);
            let routing = Routing { used: 2, weighing, preferences, normalized: tokens > 1, scales };
            let (x, scores) = (self.rows(tokens, BLOCK, &[1.0, 1e6])?, self.rows(tokens, EXPERTS, &[2.0])?);
            self.note("experts", &batch(&[(0, tokens)]), out, |backend, out| {
                backend.mix_experts(&x, &scores, &routing, &experts, out)
            })?;
        }
        Ok(())
    }

    fn attention(&mut self, heads: Heads, rotated: usize, options: &AttentionOptions<B>) -> Result<()> {
        self.backend.reserve_pages(options.pool(), &[heads], 2 * PAGES)?;
        let (frequencies, [angles, out]) = (self.vector(rotated / 2, [0.0, 1.0])?, &mut Default::default());
        for batch in &prefill_and_decode((PAGES - 1) * PAGE_TOKENS + 5) {
            let qkv = self.rows(batch.tokens().len(), heads.query_width() + 2 * heads.key_width(), &[2.0])?;
            self.note("attention", batch, out, |backend, out| {
                backend.angles(&frequencies, batch, angles)?;
                backend.attend(0, options, &qkv, angles, batch, out)?;
                backend.gate(ActivationFunction::Sigmoid, &qkv, 0, out)
            })?;
        }
        Ok(())
    }

    /// `operation` gets rows that are `width` wide.
    fn recur(
        &mut self,
        what: &str,
        sizes: Recurrence,
        (width, magnitude): (usize, f32),
        operation: impl Fn(&mut B, &B::Rows, &Batch, &mut B::Rows) -> Result<()>,
    ) -> Result<()> {
        self.backend.reserve_states(&[sizes], 2)?;
        prefill_and_decode(sizes.taps + 2).iter().try_for_each(|batch| {
            let x = self.rows(batch.tokens().len(), width, &[magnitude])?;
            self.note(what, batch, &mut B::Rows::default(), |backend, out| operation(backend, &x, batch, out))
        })
    }

    fn convolution(&mut self, sizes: Recurrence) -> Result<()> {
        let weights = self.vector(sizes.taps * sizes.convolved, [-1.0, 1.0])?;
        let convolution = Convolution { weights, bias: self.vector(sizes.convolved, [-1.0, 1.0])? };
        self.recur(
            "a convolution",
            sizes,
            (sizes.channels() + sizes.convolved, 1.0),
            |backend, x, batch, out| backend.convolve(0, &convolution, x, batch, out),
        )
    }

    fn scan(&mut self, sizes: Recurrence, granularity: Granularity) -> Result<()> {
        let (steps, rates) = match granularity {
            Granularity::Head => (sizes.heads, sizes.heads),
            Granularity::Channel => (sizes.channels(), sizes.channels() * sizes.state_size),
        };
        let (step_bias, skip) = (self.vector(steps, [-1.0, 1.0])?, self.vector(steps, [-1.0, 1.0])?);
        let scan = Scan { granularity, step_bias, rates: self.vector(rates, [-1.0, 0.0])?, skip };
        self.recur(
            "a scan",
            sizes,
            (sizes.channels() + 2 * sizes.selector_width(), 1.0),
            |backend, x, batch, out| {
                backend.scan(0, &scan, &ScanInputs { x, gate: x, steps: x, selectors: x }, batch, out)
            },
        )
    }

    fn delta_scan(&mut self, sizes: Recurrence, dealt: bool) -> Result<()> {
        let (step_bias, rates) =
            (self.vector(sizes.heads, [-1.0, 1.0])?, self.vector(sizes.heads, [-1.0, 0.0])?);
        let rule = DeltaRule { step_bias, rates, dealt };
        // Keys of about unit length keep the state bounded.
        let rows = (2 * sizes.selector_width() + sizes.channels(), (3.0 / sizes.state_size as f32).sqrt());
        self.recur("a delta rule", sizes, rows, |backend, x, batch, out| {
            backend.delta_scan(0, &rule, x, x, batch, out)
        })
    }
}
