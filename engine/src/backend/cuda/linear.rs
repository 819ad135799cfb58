//! Products with a matrix: our own kernel for few tokens, and cuBLAS for many.

use std::rc::Rc;

use super::blas::Blas;
use super::elements::{Activator, Elements};
use super::gpu::{Address, Argument, Buffer, Gpu};
use super::layout::{Format, Operand, padded};
use super::matrix::{Matrix, Part, Weights};
use super::rows::Rows;
use crate::Result;

/// Up to these many tokens we use our kernel. For cuBLAS, quantized weights must be expanded first.
const FEW_TOKENS: usize = 16;
const FEW_TOKENS_IF_QUANTIZED: usize = 64;
/// How many quantized weights are expanded at a time.
const SLAB_WEIGHTS: usize = 64 << 20;

/// What becomes of a product. As `Finish` in `matrix.cu`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Finish {
    Set,
    Add,
    /// With a second product as its gate.
    Activate,
}

impl Argument for Finish {}

pub struct Linear {
    elements: Rc<Elements>,
    blas: Blas,
    slab: Buffer,
    rounded: Rows,
    gates: Rows,
    ups: Rows,
}

impl Linear {
    pub fn new(gpu: &Gpu, operand: Operand, elements: Rc<Elements>) -> Result<Self> {
        let (slab, rounded, gates, ups) = Default::default();
        Ok(Self { elements, blas: Blas::new(gpu, operand)?, slab, rounded, gates, ups })
    }

    /// Sets `out` to `matrix` · `x`, or adds that to it.
    pub fn multiply(
        &mut self,
        gpu: &Gpu,
        matrix: &Matrix,
        x: &Rows,
        finish: Finish,
        out: &mut Rows,
    ) -> Result<()> {
        assert!(x.width == matrix.inputs && finish != Finish::Activate);
        let x = self.elements.operands(gpu, x, &mut self.rounded)?;
        let (mut to, stride) = (out.reshape(gpu, x.count, matrix.outputs)?, matrix.outputs);
        let is_few = are_few(x, matrix);
        for part in &matrix.parts {
            // SAFETY: `x` has the matrix's width, and `out` has just been given room for every part.
            unsafe {
                match is_few {
                    true => multiply_few(gpu, part, Default::default(), x, finish, (to, stride))?,
                    false => multiply_many(gpu, (&self.blas, &mut self.slab), part, x, finish, (to, stride))?,
                }
            }
            to = to.at::<f32>(part.outputs());
        }
        match &matrix.bias {
            Some(bias) if !is_few => self.elements.add_to_each_row(gpu, bias, out),
            _ => Ok(()),
        }
    }

    /// `out` = what `how` makes of `gate` · `x` and `up` · `x`, as operands.
    pub fn activate(
        &mut self,
        gpu: &Gpu,
        (how, gate): (Activator, Option<&Matrix>),
        up: &Matrix,
        x: &Rows,
        out: &mut Rows,
    ) -> Result<()> {
        if let (Some([gates]), [ups]) = (gate.map(|gate| &gate.parts[..]), &up.parts[..])
            && gates.kernels.format == ups.kernels.format
            && are_few(x, up)
        {
            assert!(
                gate.is_some_and(
                    |gate| [gate.inputs, up.inputs] == [x.width; 2] && gate.outputs == up.outputs
                )
            );
            let to = (out.reshape_for_operands(gpu, x.count, up.outputs)?, out.stride());
            out.zero_padding(gpu)?;
            // SAFETY: the two parts have one format and shape, and `out` has room for the result.
            return unsafe { multiply_few(gpu, gates, (ups.weights, how), x, Finish::Activate, to) };
        }
        let (mut gates, mut ups) = (std::mem::take(&mut self.gates), std::mem::take(&mut self.ups));
        gate.map(|gate| self.multiply(gpu, gate, x, Finish::Set, &mut gates)).transpose()?;
        self.multiply(gpu, up, x, Finish::Set, &mut ups)?;
        self.elements.activate(gpu, how, [gate.map_or(&ups, |_| &gates), &ups], out)?;
        (self.gates, self.ups) = (gates, ups);
        Ok(())
    }
}

fn are_few(x: &Rows, matrix: &Matrix) -> bool {
    let is_quantized = matrix.parts.iter().any(|part| part.kernels.format != Format::Operands);
    x.count <= if is_quantized { FEW_TOKENS_IF_QUANTIZED } else { FEW_TOKENS }
}

/// # Safety
/// `x` must be as wide as the weights, and `out` have a row of outputs for each row of `x`, `stride` apart.
/// To activate, `ups` must be of the same format and shape.
unsafe fn multiply_few(
    gpu: &Gpu,
    part: &Part,
    (ups, how): (Weights, Activator),
    x: &Rows,
    finish: Finish,
    (out, stride): (Address, usize),
) -> Result<()> {
    let multiplier = part.kernels.multiplier(x.count);
    let rows = multiplier.shape.rows / if finish == Finish::Activate { 2 } else { 1 };
    let grid = [x.count.div_ceil(multiplier.shape.tokens), part.outputs().div_ceil(rows)];
    let arguments: [&dyn Argument; _] =
        [&part.weights, &ups, &x.operands(), &x.count, &finish, &how, &out, &stride];
    // SAFETY: the caller's.
    unsafe { multiplier.dense.launch(gpu, grid, &arguments) }
}

/// It leaves out any bias.
///
/// # Safety
/// As for [`multiply_few`].
unsafe fn multiply_many(
    gpu: &Gpu,
    (blas, slab): (&Blas, &mut Buffer),
    part: &Part,
    x: &Rows,
    finish: Finish,
    (out, stride): (Address, usize),
) -> Result<()> {
    let (outputs, kept) = (part.outputs(), f32::from(finish == Finish::Add));
    if part.kernels.format == Format::Operands {
        // SAFETY: the caller's.
        return unsafe { blas.multiply((part.weights.bytes, outputs), x, kept, (out, stride)) };
    }
    let most = padded(SLAB_WEIGHTS / x.stride()).min(outputs);
    let slab = slab.reserve::<u16>(gpu, most * x.stride())?;
    for first in (0..outputs).step_by(most) {
        let rows = most.min(outputs - first);
        // SAFETY: the caller's, and the slab has room for these rows.
        unsafe {
            part.kernels.expand.launch(gpu, [rows, 1], &[&part.weights, &first, &slab])?;
            blas.multiply((slab, rows), x, kept, (out.at::<f32>(first), stride))?;
        }
    }
    Ok(())
}
