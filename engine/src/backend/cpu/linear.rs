//! Spreads a matrix product over the threads, and finishes each tile while it is still in cache.

use super::Rows;
use super::inputs::Inputs;
use super::matrix::Matrix;
use super::memory::{Arena, Divided};
use super::pool::Pool;
use super::simd::Simd;
use super::tile::{STRIP_PANELS, Tile};

/// Rows pass over all the weights in bands of about this many inputs, which stay in the L2 cache.
const BAND_INPUTS: usize = 1 << 18;
/// Fewer rows than this would not repay fetching the weights once more.
const MIN_BAND_ROWS: usize = 64;

/// What becomes of the product.
#[derive(Clone, Copy)]
pub enum Finish<'a> {
    Set,
    Add,
    /// Set to its SiLU times the product with this second matrix.
    Gate(&'a Matrix),
}

pub struct Product<'a> {
    pub arena: &'a Arena,
    pub inputs: &'a Inputs,
    pub weights: &'a Matrix,
    pub finish: Finish<'a>,
}

impl Product<'_> {
    pub fn run<S: Simd>(&self, simd: S, pool: &mut Pool, out: &mut Rows) {
        let (row_count, width, strips) = (out.count, out.width, self.weights.strips());
        let bands = row_count.div_ceil((BAND_INPUTS / self.weights.inputs).max(MIN_BAND_ROWS));
        let band_rows = row_count.div_ceil(bands).next_multiple_of(S::TILE_ROWS);
        let out = Divided::new(out.values_mut());

        pool.run(bands * strips, |task, _| {
            let (band_start, strip_index) = (task / strips * band_rows, task % strips);
            let strip = self.weights.strip(self.arena, strip_index);
            let (mut tile, mut second) = (Tile::default(), Tile::default());
            for first in (band_start..row_count.min(band_start + band_rows)).step_by(S::TILE_ROWS) {
                let rows = S::TILE_ROWS.min(row_count - first);
                strip.multiply(simd, self.inputs, first, rows, &mut tile);
                if let Finish::Gate(up) = self.finish {
                    up.strip(self.arena, strip_index).multiply(simd, self.inputs, first, rows, &mut second);
                }
                simd.enter(
                    #[inline(always)]
                    || {
                        for row in 0..rows {
                            // SAFETY: each task has its own band of rows and strip of columns.
                            let out = unsafe {
                                out.part((first + row) * width + strip.first_output, strip.outputs)
                            };
                            match self.finish {
                                Finish::Set => {}
                                Finish::Add => {
                                    combine(out, tile.row(row), |old, new| old + new);
                                    continue;
                                }
                                Finish::Gate(_) => gate(simd, &mut tile, &second, row),
                            }
                            combine(out, tile.row(row), |_, new| new);
                        }
                    },
                );
            }
        });
    }
}

/// A whole strip, as nearly all are, has a length that the compiler knows.
#[inline(always)]
fn combine(out: &mut [f32], strip: &[f32], rule: impl Fn(f32, f32) -> f32) {
    if out.len() == strip.len() {
        (0..strip.len()).for_each(|index| out[index] = rule(out[index], strip[index]));
    } else {
        out.iter_mut().zip(strip).for_each(|(out, new)| *out = rule(*out, *new));
    }
}

#[inline(always)]
fn gate<S: Simd>(simd: S, gates: &mut Tile, values: &Tile, row: usize) {
    for panel in 0..STRIP_PANELS {
        let gate = simd.load(&gates.0[row][panel]);
        let silu = simd.div(gate, simd.add(simd.splat(1.0), simd.exp(simd.sub(simd.splat(0.0), gate))));
        gates.0[row][panel] = simd.to_array(simd.mul(silu, simd.load(&values.0[row][panel])));
    }
}
