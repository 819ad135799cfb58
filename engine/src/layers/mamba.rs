//! Mamba-1 and Mamba-2: a short convolution, then a selective scan.

use super::Activations;
use crate::backend::extended::{Convolution, Recurrence, Scan, ScanInputs};
use crate::backend::{Backend, Norm};
use crate::{Batch, Result};

pub struct Mamba<B: Backend> {
    pub norm: Norm<B>,
    pub sizes: Recurrence,
    /// Gives the gate, the channels to be convolved and, in Mamba-2, the steps.
    pub input: B::Matrix,
    pub convolution: Convolution<B>,
    pub selection: Selection<B>,
    pub scan: Scan<B>,
    pub output: B::Matrix,
}

/// Where the steps and the selectors come from.
pub enum Selection<B: Backend> {
    /// Mamba-1 projects them from the convolved channels, the steps through a bottleneck.
    Projected {
        bottleneck: B::Matrix,
        step_norm: Norm<B>,
        steps: B::Matrix,
        selectors: B::Matrix,
        selector_norm: Norm<B>,
    },
    /// Mamba-2 has them among its inputs, and normalises each group of its result.
    Given { result_norm: Norm<B>, group_widths: Vec<usize> },
}

impl<B: Backend> Mamba<B> {
    pub fn forward(
        &self,
        backend: &mut B,
        layer: usize,
        batch: &Batch,
        rows: &mut Activations<B>,
    ) -> Result<()> {
        let Activations { residual, scratch: [input, x, result, first, second], .. } = rows;
        backend.project(residual, &self.norm, &self.input, input)?;
        backend.convolve(layer, &self.convolution, input, batch, x)?;
        match &self.selection {
            Selection::Projected { bottleneck, step_norm, steps, selectors, selector_norm } => {
                backend.transform(x, bottleneck, result)?;
                backend.project(result, step_norm, steps, first)?;
                backend.transform(x, selectors, result)?;
                backend.normalize(result, selector_norm, &[self.sizes.state_size; 2], second)?;
                let inputs = ScanInputs { x, gate: input, steps: first, selectors: second };
                backend.scan(layer, &self.scan, &inputs, batch, result)?;
            }
            Selection::Given { result_norm, group_widths } => {
                let inputs = ScanInputs { x, gate: input, steps: input, selectors: x };
                backend.scan(layer, &self.scan, &inputs, batch, first)?;
                backend.normalize(first, result_norm, group_widths, result)?;
            }
        }
        backend.project_add(result, &self.output, residual)
    }
}
