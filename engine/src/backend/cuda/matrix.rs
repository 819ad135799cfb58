//! Matrices in device memory, each with the kernels that read its format.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::gpu::{Address, Argument, Buffer, Gpu, Kernel};
use super::layout::{self, Format, Operand, padded};
use super::program::Program;
use super::rows::{Rows, Vector};
use crate::Result;
use crate::files::Tensor;

/// What one block of a kernel in `matrix.cu` multiplies.
#[derive(Clone, Copy)]
pub struct Shape {
    pub tokens: usize,
    /// Of weights.
    pub rows: usize,
}

const SHAPES: [Shape; 3] =
    [Shape { tokens: 8, rows: 16 }, Shape { tokens: 16, rows: 16 }, Shape { tokens: 32, rows: 32 }];

pub struct Multiplier {
    pub shape: Shape,
    pub dense: Kernel,
    pub bundled: Kernel,
}

/// Everything that reads one format.
pub struct Kernels {
    pub format: Format,
    multipliers: Vec<Multiplier>,
    pub expand: Kernel,
    embed: Kernel,
}

impl Kernels {
    fn new(gpu: &Gpu, format: Format, operand: Operand) -> Result<Self> {
        let module = Program::Matrix(format).load(gpu, operand)?;
        let multiplier = |shape: Shape| {
            let kernel = |name| module.kernel(&format!("{name}_{}", shape.tokens));
            Ok(Multiplier { shape, dense: kernel("multiply")?, bundled: kernel("multiply_bundles")? })
        };
        let multipliers = SHAPES.into_iter().map(multiplier).collect::<Result<_>>()?;
        Ok(Self { format, multipliers, expand: module.kernel("expand")?, embed: module.kernel("embed")? })
    }

    /// The smallest that takes `tokens` at once, or else the largest.
    pub fn multiplier(&self, tokens: usize) -> &Multiplier {
        &self.multipliers[SHAPES.partition_point(|shape| shape.tokens < tokens).min(SHAPES.len() - 1)]
    }
}

/// As `Weights` in `matrix.cu`.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Weights {
    pub bytes: Address,
    /// Null for none.
    bias: Address,
    pub row_bytes: u32,
    outputs: u32,
    inputs: u32,
    padding: u32,
}

impl Argument for Weights {}

/// Consecutive rows of one format.
pub struct Part {
    pub kernels: Rc<Kernels>,
    pub weights: Weights,
    _memory: Buffer,
}

impl Part {
    pub fn outputs(&self) -> usize {
        self.weights.outputs as usize
    }
}

pub struct Matrix {
    pub parts: Vec<Part>,
    pub bias: Option<Vector>,
    pub inputs: usize,
    pub outputs: usize,
}

/// Compiles each format's kernels when the first matrix of it is loaded.
pub struct Library {
    operand: Operand,
    formats: Vec<Rc<Kernels>>,
}

impl Library {
    pub fn new(operand: Operand) -> Self {
        Self { operand, formats: Vec::new() }
    }

    pub fn load(&mut self, gpu: &Gpu, tensors: &[Tensor]) -> Result<Matrix> {
        let (inputs, rows) =
            (tensors[0].columns(), |tensors: &[Tensor]| tensors.iter().map(Tensor::rows).sum());
        let parts = tensors.chunk_by(|a, b| Format::of(a.dtype) == Format::of(b.dtype)).map(|tensors| {
            let (format, memory) =
                (Format::of(tensors[0].dtype), layout::upload(gpu, tensors, self.operand)?);
            let [row_bytes, outputs, inputs] =
                [format.row_bytes(inputs), rows(tensors), padded(inputs)].map(|size| size as u32);
            let weights =
                Weights { bytes: memory.address(), row_bytes, outputs, inputs, ..Weights::default() };
            Ok(Part { kernels: self.kernels(gpu, format)?, weights, _memory: memory })
        });
        Ok(Matrix { parts: parts.collect::<Result<_>>()?, bias: None, inputs, outputs: rows(tensors) })
    }

    fn kernels(&mut self, gpu: &Gpu, format: Format) -> Result<Rc<Kernels>> {
        if let Some(kernels) = self.formats.iter().find(|kernels| kernels.format == format) {
            return Ok(kernels.clone());
        }
        let kernels = Rc::new(Kernels::new(gpu, format, self.operand)?);
        self.formats.push(kernels.clone());
        Ok(kernels)
    }
}

impl Matrix {
    pub fn set_bias(&mut self, bias: Vector) {
        assert_eq!(bias.length, self.outputs);
        let mut next = bias.address();
        for part in &mut self.parts {
            (part.weights.bias, next) = (next, next.at::<f32>(part.outputs()));
        }
        self.bias = Some(bias);
    }

    /// `out` = the row for each of `count` tokens.
    ///
    /// # Safety
    /// `tokens` must hold that many numbers of rows.
    pub unsafe fn embed(&self, gpu: &Gpu, tokens: Address, count: usize, out: &mut Rows) -> Result<()> {
        let [Part { kernels, weights, .. }] = &self.parts[..] else {
            unreachable!("an embedding is one tensor")
        };
        let out = out.reshape(gpu, count, self.inputs)?;
        // SAFETY: the caller's, and `out` has room.
        unsafe { kernels.embed.launch(gpu, [count, 1], &[weights, &tokens, &out, &self.inputs]) }
    }
}
