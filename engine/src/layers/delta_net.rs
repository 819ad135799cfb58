//! The gated delta net: a short convolution, then a memory that each token corrects.

use super::{Activations, RunNorm};
use crate::backend::extended::{ActivationFunction, Convolution, DeltaRule, Recurrence};
use crate::backend::{Backend, Norm};
use crate::{Batch, Result};

pub struct DeltaNet<B: Backend> {
    pub norm: Norm<B>,
    pub sizes: Recurrence,
    /// Gives the gate, the queries, keys and values to be convolved, the strengths and the steps.
    pub input: B::Matrix,
    pub convolution: Convolution<B>,
    /// Brings each query and key to a fixed length.
    pub selector_norm: RunNorm<B>,
    pub rule: DeltaRule<B>,
    pub result_norm: RunNorm<B>,
    pub output: B::Matrix,
}

impl<B: Backend> DeltaNet<B> {
    pub fn forward(
        &self,
        backend: &mut B,
        layer: usize,
        batch: &Batch,
        rows: &mut Activations<B>,
    ) -> Result<()> {
        let Activations { residual, scratch: [input, first, second, ..], .. } = rows;
        backend.project(residual, &self.norm, &self.input, input)?;
        backend.convolve(layer, &self.convolution, input, batch, first)?;
        self.selector_norm.apply(backend, first, second)?;
        backend.delta_scan(layer, &self.rule, second, input, batch, first)?;
        self.result_norm.apply(backend, first, second)?;
        backend.gate(ActivationFunction::Silu, input, 0, second)?;
        backend.project_add(second, &self.output, residual)
    }
}
