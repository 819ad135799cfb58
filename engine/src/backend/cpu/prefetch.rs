//! Asks for memory before a kernel comes to it.
//!
//! A tile of few rows is quicker than memory, so it asks for more lines than the processor can wait for, and some
//! requests are dropped. Asking again at half the distance spares it a full wait for each of those.

use super::simd::Simd;

/// Well past the latency of a busy memory.
const FAR_BYTES: usize = 8192;
const MAX_ROWS_BOUND_BY_MEMORY: usize = 4;
const LINE_BYTES: usize = 64;

/// What will be read a while after the place at hand, and what sooner. Neither need be valid.
#[derive(Clone, Copy)]
pub struct Ahead {
    far: *const u8,
    near: *const u8,
}

impl Ahead {
    #[inline(always)]
    pub fn new<T>(far: *const T, near: *const T) -> Self {
        Self { far: far.cast(), near: near.cast() }
    }

    /// In an unbroken stream.
    #[inline(always)]
    pub fn of<T>(at: &[T]) -> Self {
        Self::new(at.as_ptr().wrapping_byte_add(FAR_BYTES), at.as_ptr().wrapping_byte_add(FAR_BYTES / 2))
    }

    /// Call it for each run of `bytes` that a tile of `ROWS` reads, `offset` past the place at hand.
    #[inline(always)]
    pub fn request<S: Simd, const ROWS: usize>(self, simd: S, offset: usize, bytes: usize) {
        for line in 0..bytes.div_ceil(LINE_BYTES) {
            simd.prefetch_far(self.far.wrapping_add(offset + line * LINE_BYTES));
        }
        if ROWS <= MAX_ROWS_BOUND_BY_MEMORY {
            for line in 0..bytes.div_ceil(LINE_BYTES) {
                simd.prefetch_far(self.near.wrapping_add(offset + line * LINE_BYTES));
            }
        }
    }
}
