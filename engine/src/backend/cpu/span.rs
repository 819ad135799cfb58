//! Attention over one span of keys, and the merging of spans.
//!
//! Spans start at fixed positions and are merged in order, so a query's result is the same whether one
//! thread walks them or several share them out, and whichever queries share its tile.

use std::ops::Range;

use super::pages::{HeadSlot, Pages};
use super::simd::{LANES, Simd};
use super::tile::{MAX_ROWS, STRIP, STRIP_PANELS, Strided, Tile, multiply_floats};
use crate::{PAGE_TOKENS, PageId};

pub const SPAN_TOKENS: usize = 4 * PAGE_TOKENS;
/// Padded, because rows a power of two apart would compete for the same cache sets.
const SCORE_STRIDE: usize = SPAN_TOKENS + LANES;

#[repr(align(64))]
pub struct Scores {
    rows: [f32; MAX_ROWS * SCORE_STRIDE],
    value_scales: [[f32; LANES]; SPAN_TOKENS / LANES],
}

impl Default for Scores {
    fn default() -> Self {
        Self { rows: [0.0; _], value_scales: [[0.0; _]; _] }
    }
}

/// One query's attention over some keys, before it is divided by the sum of the weights: the weighted
/// values, then that sum, then the highest score, which the weights are relative to.
pub struct Partial;

impl Partial {
    pub fn length(head_size: usize) -> usize {
        head_size.next_multiple_of(STRIP) + 2
    }

    /// The attention over no keys but the sink, if there is one.
    pub fn start(partial: &mut [f32], sink: Option<f32>) {
        let (values, rest) = partial.split_at_mut(partial.len() - 2);
        values.fill(0.0);
        rest.copy_from_slice(&sink.map_or([0.0, f32::MIN], |score| [1.0, score]));
    }

    /// Merging a span that the query cannot see changes nothing, to the bit.
    #[inline(always)]
    pub fn merge<S: Simd>(simd: S, total: &mut [f32], next: &[f32]) {
        let last = total.len() - 1;
        let highest = total[last].max(next[last]);
        let decay = simd.to_array(simd.exp(simd.splat(total[last].min(next[last]) - highest)))[0];
        let (kept, added) = if total[last] < highest { (decay, 1.0) } else { (1.0, decay) };
        for (total, next) in total[..last].iter_mut().zip(next) {
            *total = *total * kept + next * added;
        }
        total[last] = highest;
    }

    #[inline(always)]
    pub fn finish(total: &[f32], out: &mut [f32]) {
        let inverse = 1.0 / total[total.len() - 2];
        out.iter_mut().zip(total).for_each(|(out, value)| *out = value * inverse);
    }
}

/// The keys and values of one head in up to [`SPAN_TOKENS`] positions.
pub struct Span<'a> {
    pub store: &'a Pages,
    pub slot: HeadSlot,
    /// From the span's start, but for the first `pages_gone`, which lie before every query's window.
    pub pages: &'a [PageId],
    pub pages_gone: usize,
}

impl Span<'_> {
    /// Writes a [`Partial`] for each of a tile of queries, which see the `visible` keys, in ascending order.
    #[inline(always)]
    pub fn attend<S: Simd>(
        &self,
        simd: S,
        queries: Strided<'_>,
        visible: &[Range<usize>],
        scores: &mut Scores,
        partials: &mut [f32],
    ) {
        let (rows, head_size) = (queries.rows, queries.stride);
        let (keys, length) = (visible[rows - 1].end, Partial::length(head_size));
        // Keys that are skipped would have had weights of zero, which change no bit of any sum.
        let start = visible[0].start / PAGE_TOKENS * PAGE_TOKENS;
        let page = |key: usize| self.pages[key / PAGE_TOKENS - self.pages_gone];
        let mut tile = Tile::default();

        for first in (visible[0].start / STRIP * STRIP..keys).step_by(STRIP) {
            let (page, strip) = (page(first), first % PAGE_TOKENS / STRIP);
            let [scales, value_scales] = self.store.scales(self.slot, page, strip);
            scores.value_scales[first / LANES..][..STRIP_PANELS].copy_from_slice(value_scales);
            multiply_floats(
                simd,
                queries,
                self.store.keys(self.slot, page, strip),
                head_size,
                false,
                &mut tile,
            );
            for row in 0..rows {
                let scores = scores.rows[row * SCORE_STRIDE + first..].as_chunks_mut().0;
                for panel in 0..STRIP_PANELS {
                    scores[panel] =
                        simd.to_array(simd.mul(simd.load(&tile.0[row][panel]), simd.load(&scales[panel])));
                }
            }
        }
        let value_scales = &scores.value_scales[start / LANES..];
        for row in 0..rows {
            let scores = &mut scores.rows[row * SCORE_STRIDE..][..keys.next_multiple_of(LANES)];
            scores[start..visible[row].start].fill(f32::NEG_INFINITY);
            scores[visible[row].end..].fill(f32::NEG_INFINITY);
            partials[(row + 1) * length - 2..][..2].copy_from_slice(&weigh(
                simd,
                scores[start..].as_chunks_mut().0,
                value_scales,
            ));
        }
        for strip in 0..head_size.div_ceil(STRIP) {
            for first in (start..keys).step_by(PAGE_TOKENS) {
                let weights = Strided { values: &scores.rows[first..], stride: SCORE_STRIDE, rows };
                let values = self.store.values(self.slot, page(first), strip);
                multiply_floats(
                    simd,
                    weights,
                    values,
                    PAGE_TOKENS.min(keys - first),
                    first > start,
                    &mut tile,
                );
            }
            for row in 0..rows {
                partials[row * length + strip * STRIP..][..STRIP].copy_from_slice(tile.row(row));
            }
        }
    }
}

/// Turns scores into weights relative to the highest, times the scales of their values.
/// Returns the sum of the plain weights, and that score.
#[inline(always)]
fn weigh<S: Simd>(simd: S, scores: &mut [[f32; LANES]], value_scales: &[[f32; LANES]]) -> [f32; 2] {
    let mut highest = simd.splat(f32::MIN);
    for scores in &*scores {
        highest = simd.max(highest, simd.load(scores));
    }
    let (highest, mut sum) = (simd.max_lane(highest), simd.splat(0.0));
    for (scores, scales) in scores.iter_mut().zip(value_scales) {
        let weights = simd.exp(simd.sub(simd.load(scores), simd.splat(highest)));
        sum = simd.add(sum, weights);
        *scores = simd.to_array(simd.mul(weights, simd.load(scales)));
    }
    [simd.sum_lanes(sum), highest]
}
