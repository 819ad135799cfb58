//! Where the fields of a quantized type lie once it is repacked for the CPU.

use super::simd::LANES;
use crate::backend::quantized::Layout;

/// The inputs that share one activation scale. Every type's blocks are whole multiples of it.
pub const BLOCK: usize = 32;

/// How sixteen rows of a type are laid out in a panel; a strip has each field for one panel and then the other.
/// For each stored block, in this order:
///
/// | Field | Bytes |
/// |---|---|
/// | scale, f16 (for float codes, the exponent of an f32) | 2 × 16 (16) |
/// | scale of the minimums, f16 (if any) | 2 × 16 |
/// | and for each 32 inputs: multiplier of the scale, i8, per group (if nested) | 16 each |
/// | multiplier of the minimum, i8, per group (if it needs a byte) | 16 each |
/// | codes | `bits` × 64 |
///
/// That is the order in which they are read, so the processor sees one stream.
/// Sixty-four bytes of codes hold four consecutive inputs of each row: a *step*. Narrow codes pack their
/// low four bits two steps to the byte, or their low two bits four steps to the byte, and then any high bits likewise.
impl Layout {
    pub const STEP_BYTES: usize = 4 * LANES;

    /// Of 32 inputs' multipliers of the scale, and of the minimum.
    const fn multiplier_bytes(self) -> [usize; 2] {
        let bytes = BLOCK / self.group * LANES;
        [self.is_nested() as usize * bytes, self.has_minimum_bytes() as usize * bytes]
    }

    /// Where the fields of the `block`th 32 inputs start.
    const fn block_at(self, block: usize) -> usize {
        let [multipliers, minimums] = self.multiplier_bytes();
        self.scale_bytes() * LANES * (1 + self.has_minimums as usize)
            + block * (multipliers + minimums + self.code_bytes())
    }

    pub const fn multiplier_at(self, group: usize) -> usize {
        let each = BLOCK / self.group;
        self.block_at(group / each) + group % each * LANES
    }

    pub const fn minimum_at(self, group: usize) -> usize {
        self.multiplier_at(group) + self.multiplier_bytes()[1]
    }

    pub const fn codes_at(self, block: usize) -> usize {
        self.block_at(block + 1) - self.code_bytes()
    }

    pub const fn code_bytes(self) -> usize {
        self.bits as usize * Self::STEP_BYTES
    }

    pub const fn bytes(self) -> usize {
        self.block_at(self.inputs / BLOCK)
    }
}
