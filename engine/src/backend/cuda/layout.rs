//! How weights lie in device memory. `kernels/formats.cuh` reads them.
//!
//! A matrix is a run of *tiles* of sixteen rows. A tile of floats is its rows in F16, as cuBLAS takes them.
//! A quantized tile is a run of *steps* of 128 inputs, each of which a warp reads in a few whole loads. Lane
//! `l` has the `l % 4`th 32 inputs of rows `l / 4` and `l / 4 + 8`. In a step come, each for one lane after
//! another:
//!
//! 1. the low bits of the codes, sixteen bytes of a lane at a time;
//! 2. the high bits likewise, if a code's width is not a power of two;
//! 3. the lane's scale and offset or, where blocks are 256 inputs, its multipliers of them.
//!
//! Such a block's own scale and offset, for each pair of rows, stand between its two steps.

use std::fmt;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::program::{Program, sources};
use crate::backend::quantized::{self, Codes, FLOAT_CODES, LEVEL_CODES, Layout, Unpacked, match_dtype};
use crate::files::DType;

pub const TILE_ROWS: usize = 16;
/// Rows of weights and of operands are padded with zeros to a multiple of this.
pub const STEP: usize = 128;
const LANES: usize = 32;
/// A lane's inputs of one row in a step.
const PART: usize = 32;

pub fn padded(inputs: usize) -> usize {
    inputs.next_multiple_of(STEP)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    F16,
    Quantized(DType),
}

impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::F16 => out.write_str("F16"),
            Self::Quantized(dtype) => write!(out, "{dtype:?}"),
        }
    }
}

impl Format {
    pub fn of(dtype: DType) -> Self {
        if dtype.is_quantized() { Self::Quantized(dtype) } else { Self::F16 }
    }

    pub fn tile_bytes(self, inputs: usize) -> usize {
        match self.steps() {
            None => TILE_ROWS * padded(inputs) * size_of::<f16>(),
            Some(steps) => steps.offset(inputs.div_ceil(STEP)),
        }
    }

    /// The kernels that read it.
    pub fn program(self) -> Program {
        let constants = self.steps().map_or(vec![("BITS", 16)], Steps::constants);
        Program { name: format!("{self} matrices"), source: sources!("formats.cuh", "matrix.cu"), constants }
    }

    fn steps(self) -> Option<Steps> {
        let Self::Quantized(dtype) = self else { return None };
        match_dtype!(dtype, float _E => None, quantized F => Some(Steps(<F as quantized::Format>::LAYOUT)))
    }
}

/// Writes up to sixteen `rows`, each weight divided by `scale`, to a tile of zeros.
pub fn pack_floats(rows: &mut [f32], inputs: usize, scale: f32, tile: &mut [u8]) {
    rows.iter_mut().for_each(|weight| *weight *= scale.recip());
    let tile: &mut [f16] = bytemuck::cast_slice_mut(tile);
    for (row, out) in rows.chunks_exact(inputs).zip(tile.chunks_exact_mut(padded(inputs))) {
        out[..inputs].convert_from_f32_slice(row);
    }
}

/// Writes the stored bytes of up to sixteen `rows` to a tile of zeros.
pub fn pack_quantized(dtype: DType, rows: &[u8], inputs: usize, tile: &mut [u8]) {
    match_dtype!(dtype, float _E => unreachable!("it is quantized"), quantized F => pack::<F>(rows, inputs, tile))
}

fn pack<F: quantized::Format>(rows: &[u8], inputs: usize, tile: &mut [u8]) {
    let (layout, steps, block_bytes) = (F::LAYOUT, Steps(F::LAYOUT), F::DTYPE.block().1);
    let mut block = Unpacked::default();
    for (row, stored) in rows.chunks_exact(inputs / layout.inputs * block_bytes).enumerate() {
        for (first, stored) in (0..).step_by(layout.inputs).zip(stored.chunks_exact(block_bytes)) {
            F::unpack(stored, &mut block);
            // The minimum is subtracted, and an offset added.
            let scales = [block.scale, [block.minimum_scale[0], block.minimum_scale[1] ^ 0x80]];
            let (scales, side) = (scales.as_flattened(), row / 8);
            let at = steps.offset(first / STEP) + steps.bytes() + (row % 8 * 2 + side) * steps.scale_bytes();
            tile[at..][..steps.scale_bytes()].copy_from_slice(&scales[..steps.scale_bytes()]);

            for (part, codes) in block.codes[..layout.inputs].as_chunks().0.iter().enumerate() {
                let input = first + part * PART;
                let (step, lane) =
                    (&mut tile[steps.offset(input / STEP)..], row % 8 * 4 + input % STEP / PART);
                let (low, rest) = step.split_at_mut(Steps::plane_bytes(steps.low_bits()));
                let (high, fields) = rest.split_at_mut(Steps::plane_bytes(steps.high_bits()));
                steps.pack_plane(codes, 0, steps.low_bits(), [lane, side], low);
                steps.pack_plane(codes, steps.low_bits(), steps.high_bits(), [lane, side], high);
                let multipliers = steps.multipliers(&block, part);
                let own = if layout.is_nested() { &multipliers[..] } else { scales };
                let size = steps.field_bytes();
                fields[(2 * lane + side) * size..][..size].copy_from_slice(&own[..size]);
            }
        }
    }
}

/// The sizes of a quantized type's steps.
#[derive(Clone, Copy)]
struct Steps(Layout);

impl Steps {
    const fn low_bits(self) -> usize {
        1 << self.0.bits.ilog2()
    }

    const fn high_bits(self) -> usize {
        self.0.bits as usize - self.low_bits()
    }

    const fn plane_bytes(bits: usize) -> usize {
        TILE_ROWS * STEP * bits / 8
    }

    /// Of a scale, and any offset.
    const fn factor_bytes(self) -> usize {
        self.0.scale_bytes() * (1 + self.0.has_minimums as usize)
    }

    /// For each row, between a block's two steps.
    const fn scale_bytes(self) -> usize {
        if self.0.is_nested() { self.factor_bytes() } else { 0 }
    }

    /// For each of a lane's two rows, in each step.
    const fn field_bytes(self) -> usize {
        let multipliers = PART / self.0.group + self.0.has_minimum_bytes() as usize;
        if self.0.is_nested() { multipliers } else { self.factor_bytes() }
    }

    const fn bytes(self) -> usize {
        Self::plane_bytes(self.0.bits as usize) + 2 * LANES * self.field_bytes()
    }

    /// Where in a tile a step starts.
    const fn offset(self, step: usize) -> usize {
        step * self.bytes() + step.div_ceil(2) * TILE_ROWS * self.scale_bytes()
    }

    /// Signed multipliers have 128 added.
    fn multipliers(self, block: &Unpacked, part: usize) -> [u8; 2] {
        let first = part * PART / self.0.group;
        let second =
            if self.0.has_minimum_bytes() { block.minimums[part] } else { block.multipliers[first + 1] };
        [block.multipliers[first], second]
            .map(|byte| byte ^ if self.0.shares_multiplier_bytes() { 0 } else { 0x80 })
    }

    /// Integers go in pairs, one in each half of a word. Codes that are looked up go in their own order.
    #[inline(always)]
    fn pack_plane(
        self,
        codes: &[u8; PART],
        first_bit: usize,
        bits: usize,
        [lane, side]: [usize; 2],
        out: &mut [u8],
    ) {
        for index in 0..bits {
            let (count, mask) = (PART / bits, (1 << bits) - 1);
            let word = (0..count).fold(0u32, |word, at| {
                let shift =
                    if self.0.codes == Codes::Integers { at % 2 * 16 + at / 2 * bits } else { at * bits };
                word | (u32::from(codes[index * count + at]) >> first_bit & mask) << shift
            });
            let (own, at_once) = (side * bits + index, (2 * bits).min(4));
            let at = (own / at_once * LANES + lane) * at_once + own % at_once;
            out[4 * at..][..4].copy_from_slice(&word.to_le_bytes());
        }
    }

    fn constants(self) -> Vec<(&'static str, usize)> {
        let Layout { bits, group, has_minimums, codes, .. } = self.0;
        let table = u128::from_le_bytes(if codes == Codes::Floats { FLOAT_CODES } else { LEVEL_CODES });
        vec![
            ("BITS", bits as usize),
            ("LOW_BITS", self.low_bits()),
            ("GROUP", group),
            ("HAS_MINIMUMS", has_minimums.into()),
            ("ZERO", if has_minimums { 0 } else { 1 << (self.0.integer_bits() - 1) }),
            ("FIELD_BYTES", self.field_bytes()),
            ("SCALE_BYTES", self.scale_bytes()),
            ("CODES", codes as usize),
            ("LOW_TABLE", table as usize),
            ("HIGH_TABLE", (table >> 64) as usize),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_type_grows_by_more_than_four_bytes_in_256_weights() {
        for dtype in super::super::tests::QUANTIZED {
            let (values, bytes) = dtype.block();
            let (stored, loaded) = (256 / values * bytes, Format::of(dtype).tile_bytes(256) / TILE_ROWS);
            assert!((stored..=stored + 4).contains(&loaded), "{dtype:?}: {stored} to {loaded}");
        }
    }
}
