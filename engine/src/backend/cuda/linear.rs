//! Products with a matrix: our own kernel for few tokens, and cuBLAS for many.

use std::rc::Rc;

use super::blas::Gemm;
use super::elements::{Activator, Elements};
use super::gpu::Gpu;
use super::kernel::Argument;
use super::layout::{Format, TILE_ROWS, padded};
use super::matrix::{Matrix, Part};
use super::memory::{Address, Buffer};
use super::operands::Rounding;
use super::rows::Rows;
use crate::Result;

/// Up to these many tokens we use our kernel. For cuBLAS, quantized weights must be expanded first.
const FEW_TOKENS: usize = 16;
pub const FEW_TOKENS_IF_QUANTIZED: usize = 64;
/// How many quantized weights are expanded at a time.
const SLAB_WEIGHTS: usize = 64 << 20;

/// What becomes of a product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finish {
    Set,
    Add,
}

pub struct Linear {
    elements: Rc<Elements>,
    rounding: Rc<Rounding>,
    slab: Buffer,
    rounded: Rows,
    gates: Rows,
    ups: Rows,
}

impl Linear {
    pub fn new(elements: Rc<Elements>, rounding: Rc<Rounding>) -> Self {
        let (slab, rounded, gates, ups) = Default::default();
        Self { elements, rounding, slab, rounded, gates, ups }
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
        assert_eq!(x.width, matrix.inputs);
        let x = self.rounding.round(gpu, x, &mut self.rounded)?;
        let (mut to, stride) = (out.reshape(gpu, x.count, matrix.outputs)?, matrix.outputs);
        let is_few = are_few(x, matrix);
        if !is_few && finish == Finish::Add {
            self.rounding.rescale(gpu, x, true, out);
        }
        for part in &matrix.parts {
            // SAFETY: `x` has the matrix's width, and `out` has just been given room for every part.
            unsafe {
                match is_few {
                    true => multiply_few(gpu, part, x, finish, (to, stride)),
                    false => multiply_many(gpu, &mut self.slab, part, x, finish, (to, stride))?,
                }
            }
            to = to.at::<f32>(part.outputs());
        }
        if !is_few {
            self.rounding.rescale(gpu, x, false, out);
            matrix.bias.iter().for_each(|bias| self.elements.add_to_each_row(gpu, bias, out));
        }
        Ok(())
    }

    /// `out` = what `how` makes of `gate` · `x` and `up` · `x`.
    pub fn activate(
        &mut self,
        gpu: &Gpu,
        (how, gate): (Activator, Option<&Matrix>),
        up: &Matrix,
        x: &Rows,
        out: &mut Rows,
    ) -> Result<()> {
        if let Some(gate) = gate
            && let ([gates], [ups]) = (&gate.parts[..], &up.parts[..])
            && gates.kernels.format == ups.kernels.format
            && are_few(x, up)
        {
            assert!([gate.inputs, up.inputs] == [x.width; 2] && gate.outputs == up.outputs);
            let (multiplier, to) = (ups.kernels.multiplier(x.count), out.reshape(gpu, x.count, up.outputs)?);
            let grid = [x.count.div_ceil(multiplier.shape.tokens), up.outputs.div_ceil(TILE_ROWS)];
            let arguments: [&dyn Argument; _] =
                [&gates.weights, &ups.weights, &x.operands(), &x.count, &how, &to];
            // SAFETY: the two parts have one format and shape, and `out` has room for the result.
            unsafe { multiplier.gated.launch(gpu, grid, &arguments) };
            return Ok(());
        }
        let (mut gates, mut ups) = (std::mem::take(&mut self.gates), std::mem::take(&mut self.ups));
        // Even after an error these must outlive the commands that the stream holds back.
        let outcome = (gate.map_or(Ok(()), |gate| self.multiply(gpu, gate, x, Finish::Set, &mut gates)))
            .and_then(|()| self.multiply(gpu, up, x, Finish::Set, &mut ups));
        (self.gates, self.ups) = (gates, ups);
        outcome?;
        self.rounding.activate(gpu, how, [gate.map_or(&self.ups, |_| &self.gates), &self.ups], out)
    }
}

fn are_few(x: &Rows, matrix: &Matrix) -> bool {
    let is_quantized = matrix.parts.iter().any(|part| part.kernels.format != Format::F16);
    x.count <= if is_quantized { FEW_TOKENS_IF_QUANTIZED } else { FEW_TOKENS }
}

/// # Safety
/// `x` must be as wide as the weights, and `out` have a row of outputs for each row of `x`, `stride` apart.
unsafe fn multiply_few(gpu: &Gpu, part: &Part, x: &Rows, finish: Finish, (out, stride): (Address, usize)) {
    let multiplier = part.kernels.multiplier(x.count);
    let grid = [x.count.div_ceil(multiplier.shape.tokens), part.outputs().div_ceil(multiplier.shape.rows)];
    let arguments: [&dyn Argument; _] =
        [&part.weights, &x.operands(), &x.count, &u32::from(finish == Finish::Add), &out, &stride];
    // SAFETY: the caller's.
    unsafe { multiplier.dense.launch(gpu, grid, &arguments) }
}

/// It leaves out any bias, and the scales of `x`.
///
/// # Safety
/// As for [`multiply_few`].
unsafe fn multiply_many(
    gpu: &Gpu,
    slab: &mut Buffer,
    part: &Part,
    x: &Rows,
    finish: Finish,
    (out, out_stride): (Address, usize),
) -> Result<()> {
    let (outputs, inputs) = (part.outputs(), x.stride());
    let gemm = |weights: Address, first: usize, outputs: usize| Gemm {
        weights: weights.0,
        x: x.operands().values.0,
        out: out.at::<f32>(first).0,
        out_stride,
        tokens: x.count,
        inputs,
        outputs,
        scale: part.weights.scale,
        adds: finish == Finish::Add,
    };
    let Some(expand) = &part.kernels.expand else {
        // SAFETY: the caller's.
        unsafe { gpu.stream.multiply(gemm(part.weights.bytes, 0, outputs)) };
        return Ok(());
    };
    let most = padded(SLAB_WEIGHTS / inputs).min(outputs.next_multiple_of(TILE_ROWS));
    let slab = slab.reserve::<u16>(gpu, most * inputs)?;
    for first in (0..outputs).step_by(most) {
        let rows = most.min(outputs - first);
        let grid = [part.weights.blocks_per_tile(expand), rows.div_ceil(TILE_ROWS)];
        // SAFETY: the caller's, and the slab has room for these tiles.
        unsafe {
            expand.launch(gpu, grid, &[&part.weights, &(first / TILE_ROWS), &slab]);
            gpu.stream.multiply(gemm(slab, first, rows));
        }
    }
    Ok(())
}
