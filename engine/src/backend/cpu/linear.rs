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
    SquaredRelu,
    Gelu,
    /// Set to its SiLU times the product with this second matrix.
    Gate(&'a Matrix),
    GeluGate(&'a Matrix),
    /// The same for [`Activation::Clamped`](crate::backend::extended::Activation::Clamped).
    ClampedGate {
        up: &'a Matrix,
        steepness: f32,
        limit: f32,
    },
}

impl<'a> Finish<'a> {
    pub fn second_matrix(self) -> Option<&'a Matrix> {
        match self {
            Self::Gate(up) | Self::GeluGate(up) | Self::ClampedGate { up, .. } => Some(up),
            Self::Set | Self::Add | Self::SquaredRelu | Self::Gelu => None,
        }
    }

    /// What becomes of `first`, given the product with the second matrix if there is one.
    #[inline(always)]
    fn activate<S: Simd>(self, simd: S, first: S::F32, second: S::F32) -> S::F32 {
        match self {
            Self::Set | Self::Add => first,
            Self::SquaredRelu => simd.mul(simd.max(first, simd.splat(0.0)), first),
            Self::Gelu => simd.gelu(first),
            Self::GeluGate(_) => simd.mul(simd.gelu(first), second),
            Self::Gate(_) => simd.mul(simd.silu(first), second),
            Self::ClampedGate { steepness, limit, .. } => {
                let up = simd.max(simd.min(second, simd.splat(limit)), simd.splat(-limit));
                let gate = simd.swish(simd.min(first, simd.splat(limit)), steepness);
                simd.mul(gate, simd.add(up, simd.splat(1.0)))
            }
        }
    }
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
                if let Some(up) = self.finish.second_matrix() {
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
                            for panel in 0..STRIP_PANELS {
                                let (first, second) = (&mut tile.0[row][panel], &second.0[row][panel]);
                                *first = simd.to_array(self.finish.activate(
                                    simd,
                                    simd.load(first),
                                    simd.load(second),
                                ));
                            }
                            match self.finish {
                                Finish::Add => combine(out, tile.row(row), |old, new| old + new),
                                _ => combine(out, tile.row(row), |_, new| new),
                            }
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
