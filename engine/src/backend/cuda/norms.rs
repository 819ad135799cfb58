//! Normalisation of rows, and of runs of their columns.

use super::Cuda;
use super::gpu::{Argument, Gpu, Kernel, Module};
use super::rows::{Rows, Vector};
use crate::Result;
use crate::backend::Norm;

const WARP: usize = 32;
/// A warp takes a run of up to this many columns, and a whole block a longer one.
const SHORT_RUN: usize = 512;

/// As `Runs` in `norms.cu`.
#[repr(C)]
struct Runs([u32; 4]);

impl Argument for Runs {}

pub struct Norms {
    normalize: Kernel,
    short_runs: Kernel,
    long_runs: Kernel,
    normalized: Rows,
}

impl Norms {
    pub fn new(module: &Module) -> Result<Self> {
        Ok(Self {
            normalize: module.kernel("normalize")?,
            short_runs: module.kernel("normalize_short_runs")?,
            long_runs: module.kernel("normalize_long_runs")?,
            normalized: Rows::default(),
        })
    }

    /// norm(`x`), rounded for a product.
    pub fn operands(&mut self, gpu: &Gpu, x: &Rows, norm: &Norm<Cuda>) -> Result<&Rows> {
        assert_eq!(x.width, norm.weight.length);
        let (weight, bias) = (norm.weight.address(), Vector::address_of(&norm.bias));
        let out = self.normalized.reshape_for_operands(gpu, x.count, x.width)?;
        let arguments: [&dyn Argument; _] =
            [&x.floats(), &x.width, &weight, &bias, &norm.epsilon, &out, &self.normalized.stride()];
        // SAFETY: the norm and `out` are as wide as `x`.
        unsafe { self.normalize.launch(gpu, [x.count, 1], &arguments) }?;
        Ok(&self.normalized)
    }

    /// Runs of one width take one launch, and the last launch copies any columns after them.
    pub fn runs(
        &self,
        gpu: &Gpu,
        x: &Rows,
        norm: &Norm<Cuda>,
        widths: &[usize],
        out: &mut Rows,
    ) -> Result<()> {
        let total: usize = widths.iter().sum();
        assert!(total <= norm.weight.length.min(x.width));
        let (out, mut first) = (out.reshape(gpu, x.count, x.width)?, 0);
        for alike in widths.chunk_by(usize::eq) {
            let (width, copied) = (alike[0], first + alike[0] * alike.len());
            let end = if copied == total { x.width } else { copied };
            let (kernel, teams) = match width <= SHORT_RUN {
                true => (&self.short_runs, self.short_runs.threads / WARP),
                false => (&self.long_runs, 1),
            };
            let grid = [x.count, (end - first).div_ceil(width * teams)];
            let runs = Runs([first, width, copied, end].map(|column| column as u32));
            let arguments: [&dyn Argument; _] =
                [&x.floats(), &x.width, &runs, &norm.weight.address(), &norm.epsilon, &out];
            // SAFETY: the runs lie within the weights, `x` and `out`.
            unsafe { kernel.launch(gpu, grid, &arguments) }?;
            first = copied;
        }
        Ok(())
    }
}
