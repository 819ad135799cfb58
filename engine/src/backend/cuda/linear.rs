//! Matrices and their products: our own kernel for few tokens, and cuBLAS for many.

use std::rc::Rc;

use super::blas::Blas;
use super::gpu::{Address, Buffer, Gpu, Kernel};
use super::layout::{self, Format, Operand, padded};
use super::program::Program;
use super::rows::Rows;
use crate::Result;
use crate::files::Tensor;

/// The kernels of `matrix.cu`, with the tokens and the rows of weights that a block of each takes.
const MULTIPLIERS: [(&str, usize, usize); 3] =
    [("multiply_8", 8, 16), ("multiply_16", 16, 16), ("multiply_32", 32, 32)];
/// Up to these many tokens we use our kernel. For cuBLAS, quantized weights must be expanded first.
const FEW_TOKENS: usize = 16;
const FEW_TOKENS_IF_QUANTIZED: usize = 64;
/// How many quantized weights are expanded at a time.
const SLAB_WEIGHTS: usize = 64 << 20;

/// Everything that reads one format.
struct Kernels {
    format: Format,
    multipliers: Vec<Kernel>,
    expand: Kernel,
    embed: Kernel,
}

/// Consecutive rows of one format.
struct Part {
    kernels: Rc<Kernels>,
    buffer: Buffer,
    row_bytes: usize,
    outputs: usize,
}

pub struct Matrix {
    parts: Vec<Part>,
    inputs: usize,
    pub outputs: usize,
}

/// What becomes of a product. The numbers are those in `matrix.cu`.
#[derive(Clone, Copy)]
pub enum Finish {
    Set = 0,
    Add = 1,
}

/// Stands in for a [`Finish`] when a kernel gates one product by another.
const GATE: usize = 2;

pub struct Linear {
    operand: Operand,
    formats: Vec<Rc<Kernels>>,
    blas: Blas,
    slab: Buffer,
    gate: Kernel,
    gates: Rows,
    ups: Rows,
}

impl Linear {
    pub fn new(gpu: &Gpu, operand: Operand, gate: Kernel) -> Result<Self> {
        let (formats, slab, gates, ups) = Default::default();
        Ok(Self { operand, formats, blas: Blas::new(gpu, operand)?, slab, gate, gates, ups })
    }

    pub fn load(&mut self, gpu: &Gpu, tensors: &[Tensor]) -> Result<Matrix> {
        let (inputs, outputs) = (tensors[0].columns(), tensors.iter().map(Tensor::rows).sum());
        let parts = tensors.chunk_by(|a, b| a.dtype == b.dtype).map(|tensors| {
            let format = Format::of(tensors[0].dtype);
            Ok(Part {
                kernels: self.kernels(gpu, format)?,
                buffer: layout::upload(gpu, tensors, self.operand)?,
                row_bytes: format.row_bytes(inputs),
                outputs: tensors.iter().map(Tensor::rows).sum(),
            })
        });
        Ok(Matrix { parts: parts.collect::<Result<_>>()?, inputs, outputs })
    }

    fn kernels(&mut self, gpu: &Gpu, format: Format) -> Result<Rc<Kernels>> {
        if let Some(kernels) = self.formats.iter().find(|kernels| kernels.format == format) {
            return Ok(kernels.clone());
        }
        let module = Program::Matrix(format).load(gpu, self.operand)?;
        let find = |name| Kernel::find(&module, name);
        let multipliers = MULTIPLIERS.iter().map(|(name, ..)| find(name)).collect::<Result<_>>()?;
        let kernels =
            Rc::new(Kernels { format, multipliers, expand: find("expand")?, embed: find("embed")? });
        self.formats.push(kernels.clone());
        Ok(kernels)
    }

    /// Sets `out` to `weights` · `x`, or adds that to it.
    pub fn multiply(
        &mut self,
        gpu: &Gpu,
        weights: &Matrix,
        x: &Rows,
        finish: Finish,
        out: &mut Rows,
    ) -> Result<()> {
        assert_eq!(x.width, weights.inputs);
        let (mut to, stride) = (out.reshape(gpu, x.count, weights.outputs)?, weights.outputs);
        for part in &weights.parts {
            // SAFETY: `x` has the matrix's width, and `out` has just been given room for every part.
            unsafe {
                match part.suits_own_kernel(x) {
                    true => part.multiply(gpu, Address::default(), x, finish as usize, (to, stride))?,
                    false => self.multiply_with_blas(gpu, part, x, finish, (to, stride))?,
                }
            }
            to = to.at::<f32>(part.outputs);
        }
        Ok(())
    }

    /// `out` = silu(`gate` · `x`) × (`up` · `x`), as operands.
    pub fn multiply_gated(
        &mut self,
        gpu: &Gpu,
        gate: &Matrix,
        up: &Matrix,
        x: &Rows,
        out: &mut Rows,
    ) -> Result<()> {
        assert_eq!((x.width, x.width, gate.outputs), (gate.inputs, up.inputs, up.outputs));
        let (to, stride) = (out.reshape_for_operands(gpu, x.count, gate.outputs)?, out.stride());
        if let ([gate], [up]) = (&gate.parts[..], &up.parts[..])
            && gate.kernels.format == up.kernels.format
            && gate.suits_own_kernel(x)
        {
            // SAFETY: the two parts have one format and shape, and `out` has room for the result.
            return unsafe { gate.multiply(gpu, up.buffer.address(), x, GATE, (to, stride)) };
        }
        let (mut gates, mut ups) = (std::mem::take(&mut self.gates), std::mem::take(&mut self.ups));
        self.multiply(gpu, gate, x, Finish::Set, &mut gates)?;
        self.multiply(gpu, up, x, Finish::Set, &mut ups)?;
        // SAFETY: all three have the same rows and width.
        unsafe {
            self.gate.launch(gpu, [x.count, 1], [&gates.floats(), &ups.floats(), &out.width, &to, &stride])?
        };
        (self.gates, self.ups) = (gates, ups);
        Ok(())
    }

    /// # Safety
    /// As for [`Part::multiply`].
    unsafe fn multiply_with_blas(
        &mut self,
        gpu: &Gpu,
        part: &Part,
        x: &Rows,
        finish: Finish,
        (out, stride): (Address, usize),
    ) -> Result<()> {
        let (weights, inputs, kept) = (part.buffer.address(), x.stride(), f32::from(finish as u8));
        if part.kernels.format == Format::Operands {
            // SAFETY: the caller's.
            return unsafe { self.blas.multiply((weights, part.outputs), x, kept, (out, stride)) };
        }
        let most = padded(SLAB_WEIGHTS / inputs).min(part.outputs);
        let slab = self.slab.reserve::<u16>(gpu, most * inputs)?;
        for first in (0..part.outputs).step_by(most) {
            let (from, outputs) = (weights.at::<u8>(first * part.row_bytes), most.min(part.outputs - first));
            // SAFETY: the caller's, and the slab has room for these rows.
            unsafe {
                part.kernels.expand.launch(gpu, [outputs, 1], [&from, &part.row_bytes, &inputs, &slab])?;
                self.blas.multiply((slab, outputs), x, kept, (out.at::<f32>(first), stride))?;
            }
        }
        Ok(())
    }
}

impl Part {
    fn suits_own_kernel(&self, x: &Rows) -> bool {
        x.count <= if self.kernels.format == Format::Operands { FEW_TOKENS } else { FEW_TOKENS_IF_QUANTIZED }
    }

    /// # Safety
    /// `x` must be as wide as the weights, and `out` have a row of outputs for each row of `x`, `stride`
    /// apart. To gate, `ups` must be weights of the same format and shape.
    unsafe fn multiply(
        &self,
        gpu: &Gpu,
        ups: Address,
        x: &Rows,
        finish: usize,
        (out, stride): (Address, usize),
    ) -> Result<()> {
        let fitting = MULTIPLIERS.iter().position(|&(_, tokens, _)| x.count <= tokens);
        let index = fitting.unwrap_or(MULTIPLIERS.len() - 1);
        let (_, tokens, rows) = MULTIPLIERS[index];
        let grid =
            [x.count.div_ceil(tokens), self.outputs.div_ceil(if finish == GATE { rows / 2 } else { rows })];
        let Self { buffer, row_bytes, outputs, .. } = self;
        // SAFETY: the caller's.
        unsafe {
            self.kernels.multipliers[index].launch(
                gpu,
                grid,
                [
                    &buffer.address(),
                    row_bytes,
                    outputs,
                    &x.stride(),
                    &ups,
                    &x.operands(),
                    &x.count,
                    &finish,
                    &out,
                    &stride,
                ],
            )
        }
    }
}

impl Matrix {
    /// `out` = the row for each of `count` tokens.
    ///
    /// # Safety
    /// `tokens` must hold that many numbers of rows.
    pub unsafe fn embed(&self, gpu: &Gpu, tokens: Address, count: usize, out: &mut Rows) -> Result<()> {
        let [Part { kernels, buffer, row_bytes, .. }] = &self.parts[..] else {
            unreachable!("an embedding is one tensor")
        };
        let (out, inputs) = (out.reshape(gpu, count, self.inputs)?, padded(self.inputs));
        // SAFETY: the caller's, and `out` has room.
        unsafe {
            kernels.embed.launch(
                gpu,
                [count, 1],
                [&buffer.address(), row_bytes, &inputs, &tokens, &out, &self.inputs],
            )
        }
    }
}
