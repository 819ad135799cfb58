//! Weights repacked into strips of panels, whatever their type.

use std::sync::{Mutex, OnceLock};

use super::formats::{Format, match_dtype};
use super::inputs::{Forms, Inputs};
use super::memory::{Allocation, Arena, Divided};
use super::pool::Pool;
use super::quantized;
use super::simd::{Element, LANES, Simd};
use super::tile::{STRIP, STRIP_PANELS, Tile, multiply_floats};
use crate::Result;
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
    dtype: DType,
    outputs: usize,
    strip_bytes: usize,
    packed: Allocation,
}

/// The weights of up to [`STRIP`] consecutive outputs.
pub struct Strip<'a> {
    pub first_output: usize,
    pub outputs: usize,
    dtype: DType,
    bytes: &'a [u8],
    bias: Option<&'a [f32]>,
}

impl Matrix {
    pub fn load(tensors: &[Tensor], arena: &mut Arena, pool: &mut Pool) -> Result<Self> {
        Ok(Self {
            inputs: tensors[0].columns(),
            outputs: tensors.iter().map(Tensor::rows).sum(),
            parts: tensors.iter().map(|tensor| Part::load(tensor, arena, pool)).collect::<Result<_>>()?,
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
            *(if part.dtype.is_quantized() { &mut forms.quantized } else { &mut forms.floats }) = true;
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
                    dtype: part.dtype,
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
        simd.enter(
            #[inline(always)]
            || {
                match_dtype!(strip.dtype,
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

    fn load(tensor: &Tensor, arena: &mut Arena, pool: &mut Pool) -> Result<Self> {
        let (outputs, inputs) = (tensor.rows(), tensor.columns());
        let (panel_bytes, pack_row): (usize, PackRow) = match_dtype!(tensor.dtype,
            float E => (inputs * size_of::<[E; LANES]>(), pack_float_row::<{ size_of::<E>() }>),
            quantized F => (inputs / F::LAYOUT.inputs * F::LAYOUT.bytes(), quantized::pack_row::<F>),
        );
        let (strips, strip_bytes) = (outputs.div_ceil(STRIP), STRIP_PANELS * panel_bytes);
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
            let out = unsafe { memory.part(strip * strip_bytes, strip_bytes) };
            for (index, row) in stored.chunks_exact(tensor.row_bytes()).enumerate() {
                pack_row(row, index, out);
            }
        });
        failure.into_inner().map_or(Ok(Self { dtype: tensor.dtype, outputs, strip_bytes, packed }), Err)
    }
}

type PackRow = fn(row: &[u8], output: usize, strip: &mut [u8]);

fn pack_float_row<const BYTES: usize>(row: &[u8], output: usize, strip: &mut [u8]) {
    let steps = strip.as_chunks_mut::<BYTES>().0.chunks_exact_mut(STRIP);
    steps.zip(row.as_chunks().0).for_each(|(step, value)| step[output] = *value);
}

impl Strip<'_> {
    /// Sets `out` to the products with the tile of `rows` rows that starts at row `first`.
    pub fn multiply<S: Simd>(&self, simd: S, inputs: &Inputs, first: usize, rows: usize, out: &mut Tile) {
        match_dtype!(self.dtype,
            float E => multiply_floats::<S, E>(simd, inputs.floats(first, rows), bytemuck::cast_slice(self.bytes), out),
            quantized F => quantized::multiply::<S, F>(simd, inputs.blocks(first, rows), rows, self.bytes, out),
        );
        if let Some(bias) = self.bias {
            for sums in &mut out.0[..rows] {
                sums.as_flattened_mut().iter_mut().zip(bias).for_each(|(sum, bias)| *sum += bias);
            }
        }
    }
}
