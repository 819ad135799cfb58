//! Attention, over the whole sequence or within a window.

use super::Activations;
use super::norms::{RunNorm, add_projected, normalized};
use crate::backend::extended::{ActivationFunction, AttentionOptions, Mlp};
use crate::backend::{Backend, Heads, Norm};
use crate::{Batch, Result};

pub struct Attention<B: Backend> {
    pub norm: Norm<B>,
    pub qkv: B::Matrix,
    /// Of each head on its own, before it is rotated.
    pub head_norms: Option<RunNorm<B>>,
    /// Which of the model's ropes it uses.
    pub rope: usize,
    pub heads: Heads,
    pub options: AttentionOptions<B>,
    /// The sigmoid of its product with the input multiplies what was attended to.
    pub gate: Option<B::Matrix>,
    pub output: B::Matrix,
    pub output_norm: Option<RunNorm<B>>,
    /// A network that has the same input as the attention, instead of following it.
    pub beside: Option<Mlp<B>>,
}

impl<B: Backend> Attention<B> {
    pub fn forward(
        &self,
        backend: &mut B,
        layer: usize,
        batch: &Batch,
        rows: &mut Activations<B>,
    ) -> Result<()> {
        let Activations { residual, angles, scratch: [qkv, attended, first, second, inner], .. } = rows;
        let angles = &angles[self.rope];
        backend.project(residual, &self.norm, &self.qkv, qkv)?;
        let qkv = normalized(backend, &self.head_norms, qkv, first)?;
        backend.attend(layer, &self.options, qkv, angles, batch, attended)?;
        if let Some(gate) = &self.gate {
            backend.project(residual, &self.norm, gate, first)?;
            backend.gate(ActivationFunction::Sigmoid, first, 0, attended)?;
        }
        if let Some(mlp) = &self.beside {
            backend.activate(residual, &self.norm, mlp, inner)?;
            backend.project_add(inner, &mlp.down, residual)?;
        }
        add_projected(backend, attended, &self.output, &self.output_norm, [first, second], residual)
    }
}
