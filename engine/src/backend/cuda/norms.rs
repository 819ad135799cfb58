//! Normalisation of runs of a row's columns.

use super::Cuda;
use super::gpu::Gpu;
use super::kernel::{Argument, Kernel};
use super::program::Program;
use super::rows::Rows;
use crate::Result;
use crate::backend::Norm;

const WARP: usize = 32;
/// A warp takes a run of up to this many columns, and a whole block a longer one.
pub const SHORT_RUN: usize = 512;

pub struct Norms {
    short_runs: Kernel,
    long_runs: Kernel,
}

impl Norms {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let kernel = |name| Kernel::new(gpu, &Program::rows(), name);
        Ok(Self { short_runs: kernel("normalize_short_runs")?, long_runs: kernel("normalize_long_runs")? })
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
            // As `Runs` in `norms.cu`.
            let runs = [first, width, copied, end].map(|column| column as u32);
            let arguments: [&dyn Argument; _] =
                [&x.floats(), &x.width, &runs, &norm.weight.address(), &norm.epsilon, &out];
            // SAFETY: the runs lie within the weights, `x` and `out`.
            unsafe { kernel.launch(gpu, grid, &arguments) };
            first = copied;
        }
        Ok(())
    }
}
