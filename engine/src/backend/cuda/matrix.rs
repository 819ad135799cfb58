//! Matrices in device memory, each with the kernels that read its format.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

use super::gpu::Gpu;
use super::kernel::Kernel;
use super::layout::{Format, STEP, padded};
use super::memory::{Address, Buffer, PinnedBuffer};
use super::rows::{Rows, Vector};
use super::upload::upload;
use crate::Result;
use crate::files::Tensor;

const WARP: usize = 32;

/// What one block of a kernel in `matrix.cu` multiplies.
#[derive(Clone, Copy)]
pub struct Shape {
    pub tokens: usize,
    /// Of weights.
    pub rows: usize,
}

pub const SHAPES: [Shape; 3] =
    [Shape { tokens: 8, rows: 16 }, Shape { tokens: 16, rows: 16 }, Shape { tokens: 32, rows: 32 }];

pub struct Multiplier {
    pub shape: Shape,
    pub dense: Kernel,
    /// A block takes one tile of each of two matrices, whatever the shape.
    pub gated: Kernel,
    pub bundled: Kernel,
}

/// Everything that reads one format.
pub struct Kernels {
    pub format: Format,
    /// The first tensor that was loaded in this format.
    pub sample: Tensor,
    multipliers: Vec<Multiplier>,
    /// F16 needs none.
    pub expand: Option<Kernel>,
    embed: Kernel,
}

impl Kernels {
    fn new(gpu: &Gpu, sample: &Tensor) -> Result<Self> {
        let format = Format::of(sample.dtype);
        let kernel = |name: &str| Kernel::new(gpu, &format.program(), name);
        let multiplier = |shape: Shape| {
            let kernel = |name| kernel(&format!("{name}_{}", shape.tokens));
            let (dense, gated) = (kernel("multiply")?, kernel("multiply_gated")?);
            Ok(Multiplier { shape, dense, gated, bundled: kernel("multiply_bundles")? })
        };
        Ok(Self {
            format,
            sample: sample.clone(),
            multipliers: SHAPES.into_iter().map(multiplier).collect::<Result<_>>()?,
            expand: (format != Format::F16).then(|| kernel("expand")).transpose()?,
            embed: kernel("embed")?,
        })
    }

    /// The smallest that takes `tokens` at once, or else the largest.
    pub fn multiplier(&self, tokens: usize) -> &Multiplier {
        &self.multipliers[SHAPES.partition_point(|shape| shape.tokens < tokens).min(SHAPES.len() - 1)]
    }
}

/// As `Weights` in `matrix.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Weights {
    pub bytes: Address,
    /// Null for none.
    bias: Address,
    tile_bytes: u32,
    outputs: u32,
    inputs: u32,
    pub scale: f32,
}

impl Weights {
    /// For a kernel that gives each step of a tile to a warp.
    pub fn blocks_per_tile(&self, kernel: &Kernel) -> usize {
        (self.inputs as usize / STEP).div_ceil(kernel.threads / WARP)
    }
}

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
#[derive(Default)]
pub struct Library {
    pub formats: Vec<Rc<Kernels>>,
    staging: PinnedBuffer,
}

impl Library {
    pub fn load(&mut self, gpu: &Gpu, tensors: &[Tensor]) -> Result<Matrix> {
        let (inputs, rows) =
            (tensors[0].columns(), |tensors: &[Tensor]| tensors.iter().map(Tensor::rows).sum());
        let parts = tensors.chunk_by(|a, b| Format::of(a.dtype) == Format::of(b.dtype)).map(|tensors| {
            let (kernels, (memory, scale)) =
                (self.kernels(gpu, &tensors[0])?, upload(gpu, tensors, &mut self.staging)?);
            let [tile_bytes, outputs, inputs] =
                [kernels.format.tile_bytes(inputs), rows(tensors), padded(inputs)].map(|size| size as u32);
            let (bytes, bias) = (memory.address(), Address::default());
            let weights = Weights { bytes, bias, tile_bytes, outputs, inputs, scale };
            Ok(Part { kernels, weights, _memory: memory })
        });
        Ok(Matrix { parts: parts.collect::<Result<_>>()?, bias: None, inputs, outputs: rows(tensors) })
    }

    fn kernels(&mut self, gpu: &Gpu, tensor: &Tensor) -> Result<Rc<Kernels>> {
        Ok(match self.formats.iter().find(|kernels| kernels.format == Format::of(tensor.dtype)) {
            Some(kernels) => kernels.clone(),
            None => self.formats.push_mut(Rc::new(Kernels::new(gpu, tensor)?)).clone(),
        })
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
        let (grid, out) =
            ([count, weights.blocks_per_tile(&kernels.embed)], out.reshape(gpu, count, self.inputs)?);
        // SAFETY: the caller's, and `out` has room.
        unsafe { kernels.embed.launch(gpu, grid, &[weights, &tokens, &out, &self.inputs]) };
        Ok(())
    }
}
