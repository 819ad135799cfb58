//! GGUF's quantized types, reduced to one form: `weight = scale × (code − zero) − minimum`.
//!
//! A new type needs only a [`Layout`] and a way to unpack its blocks; repacking and the kernel follow.

use std::array::from_fn;

use super::simd::LANES;
use crate::files::DType;

/// The inputs that share one activation scale. Every type's blocks are whole multiples of it.
pub const BLOCK: usize = 32;

/// How sixteen rows of a type are laid out in a panel. For each stored block, in this order:
///
/// | Field | Bytes |
/// |---|---|
/// | scale, f16 (for float codes, the exponent of an f32) | 2 × 16 (16) |
/// | scale of the minimums, f16 (if any) | 2 × 16 |
/// | multiplier of the scale, i8, per group (if nested) | 16 each |
/// | multiplier of the minimum, i8, per group (if any) | 16 each |
/// | codes, per 32 inputs | `bits` × 64 |
///
/// Sixty-four bytes of codes hold four consecutive inputs of each row: a *step*. Narrow codes pack their
/// low nibbles two steps to the byte, and then their high bits eight or four steps to the byte.
#[derive(Clone, Copy)]
pub struct Layout {
    pub bits: u32,
    /// The inputs in a stored block.
    pub inputs: usize,
    /// The inputs that share a scale.
    pub group: usize,
    /// Types with minimums have a zero of 0, and the others of half their range.
    pub has_minimums: bool,
    /// Whether the stored codes are 4-bit floats, which [`FLOAT_CODES`] turns into 5-bit integers.
    pub has_float_codes: bool,
}

/// Twice the value of each of MXFP4's codes, plus a zero of 16.
pub const FLOAT_CODES: [u8; 16] = [16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4];

impl Layout {
    pub const STEP_BYTES: usize = 4 * LANES;

    pub const fn is_nested(self) -> bool {
        self.group < self.inputs
    }

    pub const fn groups(self) -> usize {
        self.inputs / self.group
    }

    /// Of a code as it is multiplied.
    pub const fn integer_bits(self) -> u32 {
        self.bits + self.has_float_codes as u32
    }

    pub const fn scale_bytes(self) -> usize {
        if self.has_float_codes { 1 } else { 2 }
    }

    pub const fn multipliers_at(self) -> usize {
        self.scale_bytes() * LANES * (1 + self.has_minimums as usize)
    }

    pub const fn minimums_at(self) -> usize {
        self.multipliers_at() + self.is_nested() as usize * self.groups() * LANES
    }

    /// Where the codes of the `block`th 32 inputs start.
    pub const fn codes_at(self, block: usize) -> usize {
        self.minimums_at() + self.has_minimums as usize * self.groups() * LANES + block * self.code_bytes()
    }

    pub const fn code_bytes(self) -> usize {
        self.bits as usize * Self::STEP_BYTES
    }

    pub const fn bytes(self) -> usize {
        self.codes_at(self.inputs / BLOCK)
    }
}

/// One stored block of one row. A type fills as much of each field as it has.
pub struct Unpacked {
    pub scale: [u8; 2],
    pub minimum_scale: [u8; 2],
    pub multipliers: [u8; 16],
    pub minimums: [u8; 8],
    pub codes: [u8; 256],
}

impl Default for Unpacked {
    fn default() -> Self {
        Self { scale: [0; 2], minimum_scale: [0; 2], multipliers: [0; 16], minimums: [0; 8], codes: [0; 256] }
    }
}

pub trait Format {
    const DTYPE: DType;
    const LAYOUT: Layout;

    fn unpack(block: &[u8], out: &mut Unpacked);
}

/// Evaluates `$float` with the element type `$E`, or `$quantized` with the [`Format`] `$F`.
macro_rules! match_dtype {
    ($dtype:expr, float $E:ident => $float:expr, quantized $F:ident => $quantized:expr $(,)?) => {
        match_dtype!($dtype, $E, $float, $F, $quantized;
            F32 f32, F16 half::f16, BF16 half::bf16; Q8_0 Q8, Q4_0 Q4, Q5_0 Q5, Q4_K Q4K, Q5_K Q5K, Q6_K Q6K,
            MXFP4 Mxfp4)
    };
    ($dtype:expr, $E:ident, $float:expr, $F:ident, $quantized:expr;
        $($plain:ident $element:ty),*; $($packed:ident $format:ident),*) => {
        match $dtype {
            $(DType::$plain => { type $E = $element; $float })*
            $(DType::$packed => { type $F = super::formats::$format; $quantized })*
        }
    };
}
pub(super) use match_dtype;

const fn flat(bits: u32) -> Layout {
    Layout { bits, inputs: 32, group: 32, has_minimums: false, has_float_codes: false }
}

pub struct Q8;
pub struct Q4;
pub struct Q5;
pub struct Q4K;
pub struct Q5K;
pub struct Q6K;
pub struct Mxfp4;

impl Format for Q8 {
    const DTYPE: DType = DType::Q8_0;
    const LAYOUT: Layout = flat(8);

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[..2]);
        out.codes.iter_mut().zip(&block[2..34]).for_each(|(code, signed)| *code = signed ^ 0x80);
    }
}

impl Format for Q4 {
    const DTYPE: DType = DType::Q4_0;
    const LAYOUT: Layout = flat(4);

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[..2]);
        split_nibbles(&block[2..18], &mut out.codes);
    }
}

impl Format for Q5 {
    const DTYPE: DType = DType::Q5_0;
    const LAYOUT: Layout = flat(5);

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[..2]);
        split_nibbles(&block[6..22], &mut out.codes);
        for (index, code) in out.codes[..32].iter_mut().enumerate() {
            *code |= (block[2 + index / 8] >> (index % 8) & 1) << 4;
        }
    }
}

impl Format for Q4K {
    const DTYPE: DType = DType::Q4_K;
    const LAYOUT: Layout = Layout { inputs: 256, has_minimums: true, ..flat(4) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        unpack_with_minimums(&block[..16], &block[16..144], out);
    }
}

impl Format for Q5K {
    const DTYPE: DType = DType::Q5_K;
    const LAYOUT: Layout = Layout { bits: 5, ..Q4K::LAYOUT };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        unpack_with_minimums(&block[..16], &block[48..176], out);
        for (group, codes) in out.codes.chunks_exact_mut(32).enumerate() {
            codes.iter_mut().zip(&block[16..48]).for_each(|(code, high)| *code |= (high >> group & 1) << 4);
        }
    }
}

impl Format for Q6K {
    const DTYPE: DType = DType::Q6_K;
    const LAYOUT: Layout = Layout { inputs: 256, group: 16, ..flat(6) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[208..210]);
        out.multipliers.copy_from_slice(&block[192..208]);
        for (half, codes) in out.codes.chunks_exact_mut(128).enumerate() {
            split_nibbles(&block[64 * half..][..64], codes);
            for (quarter, codes) in codes.chunks_exact_mut(32).enumerate() {
                let high = &block[128 + 32 * half..][..32];
                codes.iter_mut().zip(high).for_each(|(code, high)| *code |= (high >> (2 * quarter) & 3) << 4);
            }
        }
    }
}

impl Format for Mxfp4 {
    const DTYPE: DType = DType::MXFP4;
    const LAYOUT: Layout = Layout { has_float_codes: true, ..flat(4) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        // Halved, as the codes are doubled. The two smallest scales, below 10⁻³⁷, become zero.
        out.scale[0] = block[0].saturating_sub(1);
        split_nibbles(&block[1..17], &mut out.codes);
    }
}

/// All the low nibbles, then all the high ones.
#[inline(always)]
fn split_nibbles(packed: &[u8], codes: &mut [u8]) {
    let (low, high) = codes.split_at_mut(packed.len());
    for ((low, high), byte) in low.iter_mut().zip(high).zip(packed) {
        (*low, *high) = (byte & 0xF, byte >> 4);
    }
}

/// What Q4_K and Q5_K share: two f16, sixteen 6-bit multipliers in twelve bytes, and the low nibbles.
#[inline(always)]
fn unpack_with_minimums(header: &[u8], nibbles: &[u8], out: &mut Unpacked) {
    out.scale.copy_from_slice(&header[..2]);
    out.minimum_scale.copy_from_slice(&header[2..4]);
    let six_bits = |own: &[u8], shift: u32| -> [u8; 8] {
        from_fn(|group| match group {
            0..4 => own[group] & 0x3F,
            _ => (header[8 + group] >> shift & 0xF) | (own[group - 4] >> 6) << 4,
        })
    };
    out.multipliers[..8].copy_from_slice(&six_bits(&header[4..8], 0));
    out.minimums = six_bits(&header[8..12], 4);
    for (packed, codes) in nibbles.chunks_exact(32).zip(out.codes.chunks_exact_mut(64)) {
        split_nibbles(packed, codes);
    }
}
