//! Turns the rows of a stored matrix into a strip.

use super::simd::Simd;
use super::tile::{STRIP, STRIP_PANELS};
use super::{int16, quantized};
use crate::backend::quantized::{Format, match_dtype};
use crate::files::{DType, Tensor};

/// All rows are packed this many inputs at a time, so that what they write to stays in the L1 cache.
/// It is a whole number of every type's blocks.
const PIECE_INPUTS: usize = int16::GROUP;

#[derive(Clone, Copy)]
pub struct Packing {
    pub dtype: DType,
    /// Floats that are held as i16: see [`int16`].
    pub is_narrowed: bool,
}

impl Packing {
    pub fn new(dtype: DType, needs_f32: bool) -> Self {
        Self { dtype, is_narrowed: matches!(dtype, DType::F16 | DType::BF16) && !needs_f32 }
    }

    pub fn strip_bytes(self, inputs: usize) -> usize {
        match_dtype!(self.dtype,
            float E => if self.is_narrowed { int16::strip_bytes(inputs) } else { inputs * size_of::<[E; STRIP]>() },
            quantized F => STRIP_PANELS * inputs / F::LAYOUT.inputs * F::LAYOUT.bytes(),
        )
    }

    /// `stored` is up to [`STRIP`] rows of `tensor`.
    pub fn pack<S: Simd>(self, simd: S, tensor: &Tensor, stored: &[u8], strip: &mut [u8]) {
        let (block_inputs, block_bytes) = self.dtype.block();
        let piece_bytes = PIECE_INPUTS / block_inputs * block_bytes;
        for (piece, out) in strip.chunks_mut(self.strip_bytes(PIECE_INPUTS)).enumerate() {
            for (output, row) in stored.chunks_exact(tensor.row_bytes()).enumerate() {
                let row = &row[piece * piece_bytes..row.len().min((piece + 1) * piece_bytes)];
                match_dtype!(self.dtype,
                    float E => match self.is_narrowed {
                        true => simd.enter(#[inline(always)] || int16::pack_row::<S, E>(simd, row, output, out)),
                        false => pack_float_row::<{ size_of::<E>() }>(row, output, out),
                    },
                    quantized F => quantized::pack_row::<F>(row, output, out),
                )
            }
        }
    }
}

fn pack_float_row<const BYTES: usize>(row: &[u8], output: usize, strip: &mut [u8]) {
    let steps = strip.as_chunks_mut::<BYTES>().0.as_chunks_mut::<STRIP>().0;
    steps.iter_mut().zip(row.as_chunks().0).for_each(|(step, value)| step[output] = *value);
}
