//! The unit of all matrix products: a few rows of inputs against one strip of outputs.
//!
//! Weights are stored in *panels* of sixteen outputs, one per lane. Each output is then
//! summed in one lane in input order, so it does not matter how many rows share a tile.
//!
//! The two panels of a *strip* take turns in memory, so that a thread reads one unbroken stream. Two short
//! streams side by side come from memory at little over half the speed.

use super::prefetch::Ahead;
use super::simd::{Element, LANES, Simd};

pub const MAX_ROWS: usize = 8;
pub const STRIP_PANELS: usize = 2;
/// The outputs of a tile.
pub const STRIP: usize = STRIP_PANELS * LANES;

#[derive(Default)]
#[repr(align(64))]
pub struct Tile(pub [[[f32; LANES]; STRIP_PANELS]; MAX_ROWS]);

impl Tile {
    pub fn row(&self, row: usize) -> &[f32] {
        self.0[row].as_flattened()
    }
}

/// The panels that a tile of `rows` takes in one pass over a strip.
#[inline(always)]
pub const fn panels_at_once<S: Simd>(rows: usize) -> usize {
    if rows * STRIP_PANELS <= S::TILE_SUMS { STRIP_PANELS } else { 1 }
}

/// Evaluates `$kernel` for `$simd` with the constant `ROWS` equal to `$rows`, so that it can be unrolled.
macro_rules! with_rows {
    ($simd:ident: $S:ty, $rows:expr, $kernel:expr) => {
        with_rows!($simd: $S, $rows, $kernel; 1 2 3 4 5 6 7 8)
    };
    ($simd:ident: $S:ty, $rows:expr, $kernel:expr; $($count:literal)*) => {
        match $rows {
            $($count if const { $count <= <$S>::TILE_ROWS } => {
                const ROWS: usize = $count;
                $simd.enter(#[inline(always)] || $kernel)
            })*
            rows => unreachable!("a tile of {rows} rows"),
        }
    };
}
pub(super) use with_rows;

/// Rows of f32 that start `stride` apart.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    pub values: &'a [f32],
    pub stride: usize,
    pub rows: usize,
}

/// Sets `out` to the products of each row with `strip`.
pub fn multiply_floats<S: Simd, E: Element>(
    simd: S,
    inputs: Strided<'_>,
    strip: &[[[E; LANES]; STRIP_PANELS]],
    out: &mut Tile,
) {
    with_rows!(simd: S, inputs.rows, float_tile::<S, E, ROWS>(simd, inputs, strip, out));
}

#[inline(always)]
fn float_tile<S: Simd, E: Element, const ROWS: usize>(
    simd: S,
    inputs: Strided<'_>,
    strip: &[[[E; LANES]; STRIP_PANELS]],
    out: &mut Tile,
) {
    assert!((ROWS - 1) * inputs.stride + strip.len() <= inputs.values.len());
    for first in (0..STRIP_PANELS).step_by(panels_at_once::<S>(ROWS)) {
        let mut sums = [[simd.splat(0.0); STRIP_PANELS]; ROWS];
        for (step, stored) in strip.iter().enumerate() {
            Ahead::of(stored).request::<S, ROWS>(simd, 0, size_of_val(stored));
            let mut weights = [simd.splat(0.0); STRIP_PANELS];
            for panel in 0..panels_at_once::<S>(ROWS) {
                weights[panel] = E::load(simd, &stored[first + panel]);
            }
            for row in 0..ROWS {
                // SAFETY: in bounds by the assertion above.
                let input = simd.splat(unsafe { *inputs.values.get_unchecked(row * inputs.stride + step) });
                for panel in 0..panels_at_once::<S>(ROWS) {
                    sums[row][panel] = simd.mul_add(input, weights[panel], sums[row][panel]);
                }
            }
        }
        for row in 0..ROWS {
            for panel in 0..panels_at_once::<S>(ROWS) {
                out.0[row][first + panel] = simd.to_array(sums[row][panel]);
            }
        }
    }
}
