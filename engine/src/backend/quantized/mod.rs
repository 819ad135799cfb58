//! GGUF's quantized types, reduced to one form: `weight = scale × (code − zero) − minimum`.
//!
//! A new type needs only a [`Layout`] and a way to unpack its blocks. Each backend's repacking and kernel
//! follow.

pub mod unpack;

use crate::files::{DType, IQ4_LEVELS};

#[derive(Clone, Copy)]
pub struct Layout {
    pub bits: u32,
    /// The inputs in a stored block.
    pub inputs: usize,
    /// The inputs that share a scale.
    pub group: usize,
    /// Types with minimums have a zero of 0, and the others of half their range.
    pub has_minimums: bool,
    pub codes: Codes,
}

/// What the stored codes stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codes {
    Integers,
    /// 4-bit floats, which [`FLOAT_CODES`] turns into 5-bit integers.
    Floats,
    /// Unevenly spaced 8-bit integers: [`LEVEL_CODES`].
    Levels,
}

/// [`IQ4_LEVELS`] plus a zero of 128.
pub const LEVEL_CODES: [u8; 16] = {
    let (mut codes, mut index) = ([0; 16], 0);
    while index < 16 {
        codes[index] = IQ4_LEVELS[index] as u8 ^ 0x80;
        index += 1;
    }
    codes
};

/// Twice the value of each of MXFP4's codes, plus a zero of 16.
pub const FLOAT_CODES: [u8; 16] = [16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4];

impl Layout {
    pub const fn is_nested(self) -> bool {
        self.group < self.inputs
    }

    pub const fn groups(self) -> usize {
        self.inputs / self.group
    }

    /// Of a code as it is multiplied.
    pub const fn integer_bits(self) -> u32 {
        match self.codes {
            Codes::Integers => self.bits,
            Codes::Floats => 5,
            Codes::Levels => 8,
        }
    }

    pub const fn scale_bytes(self) -> usize {
        if let Codes::Floats = self.codes { 1 } else { 2 }
    }

    /// Two-bit codes have multipliers of four bits, and the minimum's is in the top half of the scale's byte.
    pub const fn shares_multiplier_bytes(self) -> bool {
        self.bits == 2
    }

    pub const fn has_minimum_bytes(self) -> bool {
        self.has_minimums && self.is_nested() && !self.shares_multiplier_bytes()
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
            Q4_1 Q4Offset, Q5_1 Q5Offset, Q2_K Q2K, Q3_K Q3K, IQ4_NL Iq4, IQ4_XS Iq4Nested, MXFP4 Mxfp4)
    };
    ($dtype:expr, $E:ident, $float:expr, $F:ident, $quantized:expr;
        $($plain:ident $element:ty),*; $($packed:ident $format:ident),*) => {
        match $dtype {
            $(DType::$plain => { type $E = $element; $float })*
            $(DType::$packed => { type $F = $crate::backend::quantized::unpack::$format; $quantized })*
        }
    };
}
pub(super) use match_dtype;
