//! Rounds activations to F16 for a product, with a scale for each row where they might not fit.

use super::Cuda;
use super::elements::Activator;
use super::gpu::Gpu;
use super::kernel::{Argument, Kernel};
use super::program::Program;
use super::rows::{Precision, Rows, Vector};
use crate::Result;
use crate::backend::Norm;

/// Rows whose largest value is in this range need no scale, as in `operands.cu`.
const UNSCALED: std::ops::RangeInclusive<f32> = 1.0 / 64.0..=32768.0;

pub struct Rounding {
    round: Kernel,
    activate: Kernel,
    normalize: Kernel,
    rescale: Kernel,
}

impl Rounding {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let kernel = |name| Kernel::new(gpu, &Program::rows(), name);
        Ok(Self {
            round: kernel("round_rows")?,
            activate: kernel("activate")?,
            normalize: kernel("normalize")?,
            rescale: kernel("rescale_rows")?,
        })
    }

    /// `x` itself if it has been rounded, or else `spare` with `x` rounded into it.
    pub fn round<'a>(&self, gpu: &Gpu, x: &'a Rows, spare: &'a mut Rows) -> Result<&'a Rows> {
        if x.precision != Precision::F32 {
            return Ok(x);
        }
        let out = spare.reshape_for_operands(gpu, [x.count, x.width], Precision::ScaledF16)?;
        // SAFETY: both have one shape.
        unsafe { self.round.launch(gpu, [x.count, 1], &[&x.floats(), &x.width, &out]) };
        Ok(spare)
    }

    pub fn activate(
        &self,
        gpu: &Gpu,
        how: Activator,
        [gates, ups]: [&Rows; 2],
        out: &mut Rows,
    ) -> Result<()> {
        assert_eq!((gates.count, gates.width), (ups.count, ups.width));
        let out = out.reshape_for_operands(gpu, [ups.count, ups.width], Precision::ScaledF16)?;
        let arguments: [&dyn Argument; _] = [&how, &gates.floats(), &ups.floats(), &ups.width, &out];
        // SAFETY: all three have one shape.
        unsafe { self.activate.launch(gpu, [ups.count, 1], &arguments) };
        Ok(())
    }

    pub fn normalize<'a>(
        &self,
        gpu: &Gpu,
        x: &Rows,
        norm: &Norm<Cuda>,
        out: &'a mut Rows,
    ) -> Result<&'a Rows> {
        let Norm { weight, bias, epsilon } = norm;
        assert_eq!(x.width, weight.length);
        // No value of a normalised row exceeds the square root of its width.
        let bound = (x.width as f32).sqrt() * weight.largest + bias.as_ref().map_or(0.0, |bias| bias.largest);
        let fits = UNSCALED.contains(&bound) && UNSCALED.contains(&weight.largest);
        let precision = if fits { Precision::F16 } else { Precision::ScaledF16 };
        let to = out.reshape_for_operands(gpu, [x.count, x.width], precision)?;
        let arguments: [&dyn Argument; _] =
            [&x.floats(), &x.width, &weight.address(), &Vector::address_of(bias), epsilon, &to];
        // SAFETY: the norm and `out` are as wide as `x`.
        unsafe { self.normalize.launch(gpu, [x.count, 1], &arguments) };
        Ok(out)
    }

    /// Multiplies or divides each row of `out` by the scale of that row of `x`.
    pub fn rescale(&self, gpu: &Gpu, x: &Rows, divides: bool, out: &mut Rows) {
        assert_eq!(x.count, out.count);
        if x.precision == Precision::ScaledF16 {
            let arguments: [&dyn Argument; _] =
                [&out.floats(), &out.width, &x.operands().scales, &u32::from(divides)];
            // SAFETY: each row has a scale.
            unsafe { self.rescale.launch(gpu, [out.count, 1], &arguments) };
        }
    }
}
