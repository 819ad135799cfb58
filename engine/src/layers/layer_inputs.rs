//! Gemma 4's per-layer embeddings: each layer is handed a short vector of its own for each token.

use std::f32::consts::FRAC_1_SQRT_2;

use super::Activations;
use super::norms::{RunNorm, add_projected};
use crate::backend::Backend;
use crate::backend::extended::ActivationFunction;
use crate::{Batch, Result};

/// Makes the vectors of all layers, side by side, from a table and from the main embedding.
pub struct LayerInputs<B: Backend> {
    pub table: B::Matrix,
    pub table_scale: f32,
    pub projection: B::Matrix,
    pub norm: RunNorm<B>,
}

/// Adds one layer's vector to the residual stream, through a gate.
pub struct Injection<B: Backend> {
    pub first_column: usize,
    pub gate: B::Matrix,
    pub output: B::Matrix,
    pub output_norm: Option<RunNorm<B>>,
}

impl<B: Backend> LayerInputs<B> {
    pub fn forward(&self, backend: &mut B, batch: &Batch, rows: &mut Activations<B>) -> Result<()> {
        let Activations { residual, layer_inputs, scratch: [x, ..], .. } = rows;
        backend.transform(residual, &self.projection, x)?;
        self.norm.apply(backend, x, layer_inputs)?;
        backend.embed(&self.table, batch, x)?;
        backend.apply_activation(ActivationFunction::Scaled(self.table_scale), x)?;
        backend.add(x, layer_inputs)
    }
}

impl<B: Backend> Injection<B> {
    pub fn forward(&self, backend: &mut B, rows: &mut Activations<B>) -> Result<()> {
        let Activations { residual, layer_inputs, scratch: [x, first, second, ..], .. } = rows;
        backend.transform(residual, &self.gate, x)?;
        backend.apply_activation(ActivationFunction::Gelu, x)?;
        backend.gate(ActivationFunction::Scaled(FRAC_1_SQRT_2), layer_inputs, self.first_column, x)?;
        add_projected(backend, x, &self.output, &self.output_norm, [first, second], residual)
    }
}
