//! The parts of models beyond dense transformers, and the operations on them.

use super::{Backend, Norm};
use crate::{Batch, CachePool, PageId, Result};

/// What an attention layer looks at.
pub struct AttentionOptions<B: Backend> {
    /// The most positions that a query sees. Such a layer has its keys and values in the window pages.
    pub window: Option<usize>,
    /// For each query head, the score of a key that is always there and has no value.
    pub sinks: Option<B::Vector>,
    /// Multiplies the scores, on top of [`Heads::scale`](super::Heads::scale).
    pub sharpness: f32,
    /// The layer has queries alone, and stores nothing. They attend to what the earlier layer with the
    /// same number, heads and window has stored, this batch's tokens included.
    pub borrows: bool,
}

impl<B: Backend> AttentionOptions<B> {
    pub const PLAIN: Self = Self { window: None, sinks: None, sharpness: 1.0, borrows: false };

    pub fn pool(&self) -> CachePool {
        if self.window.is_some() { CachePool::WindowPages } else { CachePool::Pages }
    }
}

/// `down` · activation(`up` · x)
pub struct Mlp<B: Backend> {
    pub up: B::Matrix,
    pub activation: Activation<B::Matrix>,
    pub down: B::Matrix,
}

pub enum Activation<Matrix> {
    SquaredRelu,
    /// [`ActivationFunction::Gelu`] of up.
    Gelu,
    /// gelu(`gate` · x) × up
    GeluGated {
        gate: Matrix,
    },
    /// silu(`gate` · x) × up
    Gated {
        gate: Matrix,
    },
    /// g × sigmoid(`steepness` × g) × (up + 1), with g = `gate` · x at most `limit` and up within ±`limit`.
    Clamped {
        gate: Matrix,
        steepness: f32,
        limit: f32,
    },
}

/// A function of one value.
#[derive(Clone, Copy)]
pub enum ActivationFunction {
    /// x times this.
    Scaled(f32),
    /// c × tanh(x / c)
    Capped(f32),
    Sigmoid,
    Silu,
    /// The usual approximation: x / 2 × (1 + tanh(√(2 / π) × (x + 0.044715 x³))).
    Gelu,
}

/// How a token's scores pick its experts and weigh them.
pub struct Routing<B: Backend> {
    pub used: usize,
    pub weighing: Weighing,
    /// Added to each expert's weight for the purpose of picking, and no other.
    pub preferences: B::Vector,
    /// Whether the weights of those picked are made to sum to one, before each is multiplied by its scale.
    pub normalized: bool,
    /// One for each expert.
    pub scales: B::Vector,
}

#[derive(Clone, Copy)]
pub enum Weighing {
    Softmax,
    Sigmoid,
}

/// The sizes of a recurrent layer's state.
#[derive(Clone, Copy, Debug)]
pub struct Recurrence {
    pub heads: usize,
    /// The channels of a head.
    pub head_size: usize,
    /// Runs of heads that share what is written to the state and read from it.
    pub groups: usize,
    /// The values that each channel remembers.
    pub state_size: usize,
    /// The channels of the convolution before the scan.
    pub convolved: usize,
    pub taps: usize,
}

impl Recurrence {
    pub fn channels(self) -> usize {
        self.heads * self.head_size
    }

    /// The width of the writes of all groups, and also of their reads.
    pub fn selector_width(self) -> usize {
        self.groups * self.state_size
    }
}

/// Causal, each channel on its own.
pub struct Convolution<B: Backend> {
    /// Tap by tap, the oldest first.
    pub weights: B::Vector,
    pub bias: B::Vector,
}

/// A selective state space. For each token and channel, with Δ = softplus(step + `step_bias`):
///
/// state ← exp(Δ × `rates`) × state + Δ × x × write, and y = state · read + `skip` × x.
pub struct Scan<B: Backend> {
    pub granularity: Granularity,
    pub step_bias: B::Vector,
    pub rates: B::Vector,
    pub skip: B::Vector,
}

/// What steps, and the vectors of a [`Scan`], have a value for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Granularity {
    /// Mamba-2.
    Head,
    /// Mamba-1, where there is moreover a row of rates for each of a channel's state values.
    Channel,
}

/// Rows may be wider than what is taken from them.
pub struct ScanInputs<'a, B: Backend> {
    /// The first columns.
    pub x: &'a B::Rows,
    /// The first columns.
    pub gate: &'a B::Rows,
    /// The last columns.
    pub steps: &'a B::Rows,
    /// The last columns: each group's write, then each group's read.
    pub selectors: &'a B::Rows,
}

/// A gated delta net. Each head has a matrix S of `state_size` rows by `head_size` channels, and for each token:
///
/// 1. S ← S × exp(`rates` × softplus(step + `step_bias`))
/// 2. S ← S + key ⊗ (value − keyᵀ S) × sigmoid(strength)
/// 3. y = queryᵀ S
///
/// Steps, strengths and the two vectors have a value for each head. Keys and queries are those of its group.
pub struct DeltaRule<B: Backend> {
    pub step_bias: B::Vector,
    pub rates: B::Vector,
    /// Whether heads are dealt to the groups in turn, as in GGUF, rather than in runs.
    pub dealt: bool,
}

impl<B: Backend> DeltaRule<B> {
    pub fn group_of(&self, head: usize, sizes: Recurrence) -> usize {
        if self.dealt { head % sizes.groups } else { head / (sizes.heads / sizes.groups) }
    }
}

/// `layer` counts only the layers that share a pool.
pub trait Extended<B: Backend> {
    /// From now on, products with `matrix` have `bias` added.
    fn add_bias(&mut self, matrix: &mut B::Matrix, bias: Vec<f32>) -> Result<()>;

    fn state_bytes(&self, layers: &[Recurrence]) -> usize;

    fn reserve_states(&mut self, layers: &[Recurrence], count: usize) -> Result<()>;

    /// Copies a state, or at least the first `tokens` tokens of a page.
    fn copy(&mut self, pool: CachePool, from: PageId, to: PageId, tokens: usize) -> Result<()>;

    /// Gives the memory back, for the other pools to use.
    fn discard(&mut self, pool: CachePool, id: PageId) -> Result<()>;

    /// `out` = norm(`x`), where runs of columns of these `widths` are normalised apart.
    /// Any columns after the last run are copied as they are.
    fn normalize(&mut self, x: &B::Rows, norm: &Norm<B>, widths: &[usize], out: &mut B::Rows) -> Result<()>;

    /// `out` = `weights` · `x`
    fn transform(&mut self, x: &B::Rows, weights: &B::Matrix, out: &mut B::Rows) -> Result<()>;

    /// `residual` += `x`
    fn add(&mut self, x: &B::Rows, residual: &mut B::Rows) -> Result<()>;

    /// `x` = `function`(`x`)
    fn apply_activation(&mut self, function: ActivationFunction, x: &mut B::Rows) -> Result<()>;

    /// `x` ×= `function` of as many columns of `gates`, from the `first` on. If `gates` has a single column,
    /// that serves every column of `x`.
    fn gate(
        &mut self,
        function: ActivationFunction,
        gates: &B::Rows,
        first: usize,
        x: &mut B::Rows,
    ) -> Result<()>;

    /// `out` = what `mlp` makes of norm(`x`), before its `down`.
    fn activate(&mut self, x: &B::Rows, norm: &Norm<B>, mlp: &Mlp<B>, out: &mut B::Rows) -> Result<()>;

    /// `out` = the weighted sum of what each row's experts make of it.
    fn mix_experts(
        &mut self,
        x: &B::Rows,
        scores: &B::Rows,
        routing: &Routing<B>,
        experts: &[Mlp<B>],
        out: &mut B::Rows,
    ) -> Result<()>;

    /// Rotates the two halves of each query and key head by `angles`, stores keys and values in the batch's
    /// pages, and lets each query attend to what is stored up to its own position. If `angles` are narrower
    /// than a head, only that many of its first dimensions are rotated.
    fn attend(
        &mut self,
        layer: usize,
        options: &AttentionOptions<B>,
        qkv: &B::Rows,
        angles: &B::Rows,
        batch: &Batch,
        out: &mut B::Rows,
    ) -> Result<()>;

    /// `out` = silu of the convolution of the columns of `x` that follow the gate.
    /// Advances and saves the part of each chunk's state that holds the latest inputs.
    fn convolve(
        &mut self,
        layer: usize,
        convolution: &Convolution<B>,
        x: &B::Rows,
        batch: &Batch,
        out: &mut B::Rows,
    ) -> Result<()>;

    /// `out` = y × silu(gate). Advances and saves the rest of each chunk's state.
    fn scan(
        &mut self,
        layer: usize,
        scan: &Scan<B>,
        inputs: &ScanInputs<'_, B>,
        batch: &Batch,
        out: &mut B::Rows,
    ) -> Result<()>;

    /// `out` = y, head by head. Advances and saves the same part of each chunk's state as [`Self::scan`].
    /// `qkv` has each group's query, each group's key, then each head's value.
    /// The last columns of `controls` are each head's strength, then each head's step.
    fn delta_scan(
        &mut self,
        layer: usize,
        rule: &DeltaRule<B>,
        qkv: &B::Rows,
        controls: &B::Rows,
        batch: &Batch,
        out: &mut B::Rows,
    ) -> Result<()>;
}
