//! Activations made ready for a product: normalised, and in the type that the weights call for.
//!
//! Each row is treated alone, so nothing here depends on the rest of the batch.

use std::ops::Range;

use super::Cpu;
use super::formats::BLOCK;
use super::int16::{self, Narrowed, RUN};
use super::memory::{Divided, grow};
use super::pairs::Pair;
use super::simd::{LANES, Simd};
use super::thread_pool::ThreadPool;
use super::tile::Strided;
use crate::backend::Norm;

/// Rows pass over all the weights in bands of about this many inputs, which stay in the L2 cache.
const BAND_INPUTS: usize = 1 << 18;
/// Fewer rows than this would not repay fetching the weights once more.
const MIN_BAND_ROWS: usize = 64;

/// Thirty-two inputs as 8-bit integers, with the sums that the weights' zeros and minimums call for.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct InputBlock {
    /// Four inputs each.
    pub steps: [i32; BLOCK / 4],
    pub scale: f32,
    negated_sum: f32,
    /// Negated sums, times the zeros of Q8_0 and of Q6_K, whose kernels then only have to load them.
    offset: i32,
    half_offsets: [i32; 2],
}

const OFFSET_BITS: u32 = 8;
const HALF_OFFSET_BITS: u32 = 6;

impl InputBlock {
    /// Of the `index`th group of `size` inputs.
    #[inline(always)]
    pub fn negated_sum(&self, size: usize, index: usize) -> f32 {
        if size == BLOCK { self.negated_sum } else { self.offset(size, index, 1) as f32 }
    }

    /// The same, times the zero of codes of `bits` bits.
    #[inline(always)]
    pub fn offset(&self, size: usize, index: usize, bits: u32) -> i32 {
        match size {
            BLOCK => self.offset >> (OFFSET_BITS - bits),
            _ => self.half_offsets[index] >> (HALF_OFFSET_BITS - bits),
        }
    }
}

/// The forms that the matrices of one product need.
#[derive(Clone, Copy, Default)]
pub struct Forms {
    pub floats: bool,
    pub pairs: bool,
    pub quantized: bool,
}

/// Rows that pass over the weights of their group together.
pub struct Band {
    pub group: usize,
    pub rows: Range<usize>,
}

#[derive(Default)]
pub struct Inputs {
    width: usize,
    pub bands: Vec<Band>,
    tiles: Vec<Range<usize>>,
    floats: Vec<f32>,
    pairs: Vec<Pair>,
    pair_scales: Vec<f32>,
    /// Tile by tile; within a tile, block by block; within a block, row by row.
    blocks: Vec<InputBlock>,
}

impl Inputs {
    pub fn rows(&self) -> usize {
        self.tiles.last().map_or(0, |tile| tile.end)
    }

    /// Divides groups of rows, each for weights of its own, into bands and tiles.
    pub fn arrange<S: Simd>(&mut self, width: usize, group_sizes: impl IntoIterator<Item = usize>) {
        self.width = width;
        self.bands.clear();
        self.tiles.clear();
        let cut =
            |rows: Range<usize>, size| rows.clone().step_by(size).map(move |at| at..rows.end.min(at + size));
        for (group, size) in group_sizes.into_iter().enumerate().filter(|&(_, size)| size > 0) {
            let (rows, bands) =
                (self.rows()..self.rows() + size, size.div_ceil((BAND_INPUTS / width).max(MIN_BAND_ROWS)));
            let band_rows = size.div_ceil(bands).next_multiple_of(S::TILE_ROWS);
            self.bands.extend(cut(rows.clone(), band_rows).map(|rows| Band { group, rows }));
            self.tiles.extend(cut(rows, S::TILE_ROWS));
        }
    }

    /// Takes in the rows that have been arranged.
    pub fn prepare<'a, S: Simd>(
        &mut self,
        simd: S,
        pool: &mut ThreadPool,
        row_at: impl Fn(usize) -> &'a [f32] + Sync,
        norm: Option<&Norm<Cpu<S>>>,
        forms: Forms,
    ) {
        let (count, width, stride, row_blocks) = (self.rows(), self.width, self.stride(), self.width / BLOCK);
        // A row that is only passing through has its thread's place, which is in cache.
        let floats =
            Divided::new(grow(&mut self.floats, if forms.floats { count } else { pool.threads() } * stride));
        let blocks = Divided::new(grow(&mut self.blocks, count * row_blocks));
        let (narrowed, runs) = (if forms.pairs { count } else { 0 }, width.div_ceil(RUN));
        let pairs = Divided::new(grow(&mut self.pairs, narrowed * pair_stride(width)));
        let pair_scales = Divided::new(grow(&mut self.pair_scales, narrowed * runs));
        pool.run(self.tiles.len(), |tile, thread| {
            let (first, rows) = (self.tiles[tile].start, self.tiles[tile].len());
            // SAFETY: each task takes the rows of its own tile.
            let blocks = unsafe { blocks.part(first * row_blocks, rows * row_blocks) };
            simd.enter(
                #[inline(always)]
                || {
                    for row in 0..rows {
                        let (mut values, place) =
                            (row_at(first + row), if forms.floats { first + row } else { thread });
                        // SAFETY: the place is that of the task's own row, or of its thread.
                        let copy = unsafe { floats.part(place * stride, width) };
                        if let Some(Norm { weight, bias, epsilon }) = norm {
                            match bias {
                                None => normalize(simd, values, weight, *epsilon, copy),
                                Some(bias) => layer_norm(simd, values, weight, bias, *epsilon, copy),
                            }
                            values = copy;
                        } else if forms.floats {
                            copy.copy_from_slice(values);
                        }
                        if forms.pairs {
                            let at = first + row;
                            // SAFETY: the row is the task's own.
                            let (codes, scales) = unsafe {
                                (
                                    pairs.part(at * pair_stride(width), width.div_ceil(2)),
                                    pair_scales.part(at * runs, runs),
                                )
                            };
                            int16::narrow_row(simd, values, codes, scales);
                        }
                        if forms.quantized {
                            for (block, values) in values.as_chunks::<BLOCK>().0.iter().enumerate() {
                                blocks[block * rows + row] = quantize(simd, values);
                            }
                        }
                    }
                },
            );
        });
    }

    /// The tile of `rows` rows that starts at row `first`.
    pub fn floats(&self, first: usize, rows: usize) -> Strided<'_> {
        Strided { values: &self.floats[first * self.stride()..], stride: self.stride(), rows }
    }

    pub fn narrowed(&self, first: usize) -> Narrowed<'_> {
        let (stride, runs) = (pair_stride(self.width), self.width.div_ceil(RUN));
        Narrowed {
            codes: &self.pairs[first * stride..],
            stride,
            scales: &self.pair_scales[first * runs..],
            runs,
        }
    }

    pub fn blocks(&self, first: usize, rows: usize) -> &[InputBlock] {
        let row_blocks = self.width / BLOCK;
        &self.blocks[first * row_blocks..][..rows * row_blocks]
    }

    /// Padded, because rows a power of two apart would compete for the same cache sets.
    fn stride(&self) -> usize {
        self.width + LANES
    }
}

/// Padded like [`Inputs::stride`].
fn pair_stride(width: usize) -> usize {
    width.div_ceil(2) + LANES
}

#[inline(always)]
fn inverse_root_mean_square<S: Simd>(simd: S, x: &[f32], epsilon: f32) -> f32 {
    let (vectors, tail) = x.as_chunks();
    let mut squares = simd.splat(0.0);
    for vector in vectors {
        squares = simd.mul_add(simd.load(vector), simd.load(vector), squares);
    }
    let squares = tail.iter().fold(simd.sum_lanes(squares), |sum, value| sum + value * value);
    1.0 / (squares / x.len() as f32 + epsilon).sqrt()
}

#[inline(always)]
pub fn normalize<S: Simd>(simd: S, x: &[f32], weight: &[f32], epsilon: f32, out: &mut [f32]) {
    let factor = inverse_root_mean_square(simd, x, epsilon);
    for ((out, x), weight) in out.iter_mut().zip(x).zip(weight) {
        *out = x * factor * weight;
    }
}

#[inline(always)]
fn layer_norm<S: Simd>(simd: S, x: &[f32], weight: &[f32], bias: &[f32], epsilon: f32, out: &mut [f32]) {
    let mut sums = simd.splat(0.0);
    for values in x.chunks(LANES) {
        sums = simd.add(sums, simd.load_padded(values));
    }
    let mean = simd.sum_lanes(sums) / x.len() as f32;
    for (out, x) in out.iter_mut().zip(x) {
        *out = x - mean;
    }
    let factor = inverse_root_mean_square(simd, out, epsilon);
    for ((out, weight), bias) in out.iter_mut().zip(weight).zip(bias) {
        *out = *out * factor * weight + bias;
    }
}

#[inline(always)]
fn quantize<S: Simd>(simd: S, values: &[f32; BLOCK]) -> InputBlock {
    let halves = values.as_chunks::<LANES>().0;
    let halves = [simd.load(&halves[0]), simd.load(&halves[1])];
    let most_negative = simd.sub(simd.splat(0.0), simd.min(halves[0], halves[1]));
    // The floor keeps the inverse finite for a block of zeros.
    let largest = simd.max_lane(simd.max(simd.max(halves[0], halves[1]), most_negative)).max(1e-30);

    let mut codes = [[0i8; LANES]; 2];
    let mut negated_half_sums = [0; 2];
    for half in 0..2 {
        let rounded = simd.round(simd.mul(halves[half], simd.splat(127.0 / largest)));
        negated_half_sums[half] = -simd.sum_lanes(simd.to_float(rounded)) as i32;
        codes[half] = simd.to_i8(rounded);
    }
    let negated_sum = negated_half_sums[0] + negated_half_sums[1];
    InputBlock {
        steps: bytemuck::cast(codes),
        scale: largest / 127.0,
        negated_sum: negated_sum as f32,
        offset: negated_sum << (OFFSET_BITS - 1),
        half_offsets: [
            negated_half_sums[0] << (HALF_OFFSET_BITS - 1),
            negated_half_sums[1] << (HALF_OFFSET_BITS - 1),
        ],
    }
}
