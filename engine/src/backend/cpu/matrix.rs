//! Weights repacked into strips of panels, whatever their type.

use std::sync::{Mutex, OnceLock};

use super::inputs::{Forms, Inputs};
use super::int16;
use super::memory::{Allocation, Arena, Divided};
use super::packing::Packing;
use super::quantized;
use super::simd::{Element, LANES, Simd};
use super::thread_pool::ThreadPool;
use super::tile::{STRIP, STRIP_PANELS, Tile, multiply_floats};
use crate::Result;
use crate::backend::quantized::match_dtype;
use crate::files::{DType, Tensor};

pub struct Matrix {
    pub inputs: usize,
    pub outputs: usize,
    parts: Vec<Part>,
    /// Empty, or padded so that every strip has a whole strip of them.
    bias: Vec<f32>,
}

/// Outputs of one type, padded with zeros to whole strips.
struct Part {
    packing: Packing,
    outputs: usize,
    strip_bytes: usize,
    packed: Allocation,
}

/// The weights of up to [`STRIP`] consecutive outputs.
pub struct Strip<'a> {
    pub first_output: usize,
    pub outputs: usize,
    packing: Packing,
    bytes: &'a [u8],
    bias: Option<&'a [f32]>,
}

impl Matrix {
    pub fn load<S: Simd>(
        simd: S,
        tensors: &[Tensor],
        needs_f32: bool,
        arena: &mut Arena,
        pool: &mut ThreadPool,
    ) -> Result<Self> {
        Ok(Self {
            inputs: tensors[0].columns(),
            outputs: tensors.iter().map(Tensor::rows).sum(),
            parts: tensors
                .iter()
                .map(|tensor| Part::load(simd, tensor, needs_f32, arena, pool))
                .collect::<Result<_>>()?,
            bias: Vec::new(),
        })
    }

    pub fn set_bias(&mut self, bias: Vec<f32>) {
        self.bias = bias;
        self.bias.resize(self.outputs + STRIP, 0.0);
    }

    /// The forms of input that `matrices` need between them.
    pub fn input_forms<'a>(matrices: impl Iterator<Item = &'a Self>) -> Forms {
        let mut forms = Forms::default();
        for part in matrices.flat_map(|matrix| &matrix.parts) {
            match part.packing {
                Packing { is_narrowed: true, .. } => forms.pairs = true,
                Packing { dtype, .. } if dtype.is_quantized() => forms.quantized = true,
                _ => forms.floats = true,
            }
        }
        forms
    }

    pub fn strips(&self) -> usize {
        self.parts.iter().map(Part::strips).sum()
    }

    pub fn strip<'a>(&'a self, arena: &'a Arena, mut index: usize) -> Strip<'a> {
        let mut first_output = 0;
        for part in &self.parts {
            if index < part.strips() {
                return Strip {
                    first_output: first_output + index * STRIP,
                    outputs: STRIP.min(part.outputs - index * STRIP),
                    packing: part.packing,
                    bytes: &arena.get(&part.packed)[index * part.strip_bytes..][..part.strip_bytes],
                    bias: self.bias.get(first_output + index * STRIP..first_output + (index + 1) * STRIP),
                };
            }
            index -= part.strips();
            first_output += part.outputs;
        }
        unreachable!("a strip past the end of the matrix")
    }

    /// Reads a row back from an unstacked matrix, so that a tied embedding is held only once.
    pub fn read_row<S: Simd>(&self, simd: S, arena: &Arena, row: usize, out: &mut [f32]) {
        let strip = self.strip(arena, row / STRIP);
        let output = row % STRIP;
        if strip.packing.is_narrowed {
            return int16::read_row(strip.bytes, output, out);
        }
        simd.enter(
            #[inline(always)]
            || {
                match_dtype!(strip.packing.dtype,
                    float E => for (out, stored) in out.iter_mut().zip(bytemuck::cast_slice::<_, [_; STRIP_PANELS]>(strip.bytes)) {
                        *out = simd.to_array(E::load(simd, &stored[output / LANES]))[output % LANES];
                    },
                    quantized F => quantized::read_row::<S, F>(simd, strip.bytes, output, out),
                )
            },
        );
    }
}

impl Part {
    fn strips(&self) -> usize {
        self.outputs.div_ceil(STRIP)
    }

    fn load<S: Simd>(
        simd: S,
        tensor: &Tensor,
        needs_f32: bool,
        arena: &mut Arena,
        pool: &mut ThreadPool,
    ) -> Result<Self> {
        let (outputs, inputs) = (tensor.rows(), tensor.columns());
        let strips = outputs.div_ceil(STRIP);
        let packing = Packing::new(tensor.dtype, needs_f32);
        let strip_bytes = packing.strip_bytes(inputs);
        let (packed, memory) = arena.allocate(strips * strip_bytes)?;

        let memory = Divided::new(memory);
        let buffers: Vec<Mutex<Vec<u8>>> = (0..pool.threads()).map(|_| Mutex::default()).collect();
        let failure = OnceLock::new();
        pool.run(strips, |strip, thread| {
            let mut stored = buffers[thread].lock().expect("a compute thread aborts rather than panics");
            if let Err(error) = tensor.read_rows(strip * STRIP..outputs.min((strip + 1) * STRIP), &mut stored)
            {
                failure.get_or_init(|| error);
                return;
            }
            // SAFETY: each task takes its own strip.
            packing.pack(simd, tensor, &stored, unsafe { memory.part(strip * strip_bytes, strip_bytes) });
        });
        failure.into_inner().map_or(Ok(Self { packing, outputs, strip_bytes, packed }), Err)
    }
}

impl Strip<'_> {
    /// Sets `out` to the products with the tile of `rows` rows that starts at row `first`.
    pub fn multiply<S: Simd>(&self, simd: S, inputs: &Inputs, first: usize, rows: usize, out: &mut Tile) {
        match_dtype!(self.packing.dtype,
            float E => match self.packing.is_narrowed {
                true => int16::multiply(simd, inputs.narrowed(first), rows, self.bytes, out),
                false => multiply_floats::<S, E>(simd, inputs.floats(first, rows), bytemuck::cast_slice(self.bytes), out),
            },
            quantized F => quantized::multiply::<S, F>(simd, inputs.blocks(first, rows), rows, self.bytes, out),
        );
        if let Some(bias) = self.bias {
            for sums in &mut out.0[..rows] {
                sums.as_flattened_mut().iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
            }
        }
    }
}
