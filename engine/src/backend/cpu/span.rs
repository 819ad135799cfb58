//! Attention over one span of keys, and the merging of spans.
//!
//! Spans start at fixed positions and are merged in order, so a query's result is the same whether one
//! thread walks them or several share them out, and whichever queries share its tile.

use std::ops::Range;

use super::pages::{HeadSlot, Pages, Scales};
use super::pairs::{self, Pair};
use super::simd::{LANES, Simd};
use super::tile::{MAX_ROWS, STRIP, STRIP_PANELS};
use crate::{PAGE_TOKENS, PageId};

const SPAN_PAGES: usize = 4;
pub const SPAN_TOKENS: usize = SPAN_PAGES * PAGE_TOKENS;

/// Room for a tile of queries.
#[repr(C, align(64))]
pub struct Scores {
    rows: [[f32; SPAN_TOKENS]; MAX_ROWS],
    /// What each page's values are multiplied by, and then their sum.
    weights: [[[i16; PAGE_TOKENS]; MAX_ROWS]; SPAN_PAGES],
    weight_scales: [[f32; MAX_ROWS]; SPAN_PAGES],
}

impl Default for Scores {
    fn default() -> Self {
        Self { rows: [[0.0; _]; _], weights: [[[0; _]; _]; _], weight_scales: [[0.0; _]; _] }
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

/// Queries end to end, each of `head_size` codes and padded to whole pairs.
#[derive(Clone, Copy)]
pub struct Queries<'a> {
    pub codes: &'a [Pair],
    pub scales: &'a [f32],
    pub head_size: usize,
}

impl Queries<'_> {
    pub fn starting_at(self, first: usize) -> Self {
        Self {
            codes: &self.codes[first * self.head_size.div_ceil(2)..],
            scales: &self.scales[first..],
            ..self
        }
    }
}

/// The keys and values of one head in up to [`SPAN_TOKENS`] positions.
#[derive(Clone, Copy)]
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
    pub fn attend<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        queries: Queries<'_>,
        visible: &[Range<usize>; MAX_ROWS],
        scores: &mut Scores,
        partials: &mut [f32],
    ) {
        // Keys that are skipped would have had weights of zero, which change no bit of any sum.
        let keys = visible[0].start..visible[ROWS - 1].end;
        let pages = keys.start / PAGE_TOKENS..keys.end.div_ceil(PAGE_TOKENS);
        self.score::<S, ROWS>(simd, queries, keys.clone(), scores);
        for (row, partial) in partials.chunks_exact_mut(Partial::length(queries.head_size)).enumerate() {
            scores.rows[row][pages.start * PAGE_TOKENS..visible[row].start].fill(f32::NEG_INFINITY);
            scores.rows[row][visible[row].end..pages.end * PAGE_TOKENS].fill(f32::NEG_INFINITY);
            let (values, rest) = partial.split_at_mut(partial.len() - 2);
            values.fill(0.0);
            rest.copy_from_slice(&self.weigh(simd, row, pages.clone(), scores));
        }
        for page in pages {
            let depth = (keys.end - page * PAGE_TOKENS).min(PAGE_TOKENS).div_ceil(2);
            self.add_values::<S, ROWS>(simd, page, depth, queries.head_size, scores, partials);
        }
    }

    #[inline(always)]
    fn page(&self, index: usize) -> PageId {
        self.pages[(index - self.pages_gone).min(self.pages.len() - 1)]
    }

    #[inline(always)]
    fn score<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        queries: Queries<'_>,
        keys: Range<usize>,
        scores: &mut Scores,
    ) {
        let (Self { store, slot, .. }, depth) = (*self, queries.head_size.div_ceil(2));
        for first in (keys.start / STRIP * STRIP..keys.end).step_by(STRIP) {
            let (index, strip) = (first / PAGE_TOKENS, first % PAGE_TOKENS / STRIP);
            let next = match (index + 1) * PAGE_TOKENS < keys.end {
                true => store.keys(slot, self.page(index + 1), 0),
                false => store.values(slot, self.page(keys.start / PAGE_TOKENS), 0),
            };
            let (page, next) = (self.page(index), next.as_ptr().wrapping_add(strip * depth));
            let scales = store.scales(slot, page);
            for panel in first % PAGE_TOKENS / LANES..first % PAGE_TOKENS / LANES + STRIP_PANELS {
                simd.prefetch(scales[0][panel].as_ptr().cast());
                simd.prefetch(scales[1][panel].as_ptr().cast());
            }
            let strip = store.keys(slot, page, strip);
            let dots = pairs::multiply::<S, ROWS>(simd, queries.codes, depth, strip, next);
            for panel in 0..STRIP_PANELS {
                let scales = simd.load(&scales[0][first % PAGE_TOKENS / LANES + panel]);
                for row in 0..ROWS {
                    let score = simd.mul(simd.mul(dots[row][panel], scales), simd.splat(queries.scales[row]));
                    scores.rows[row].as_chunks_mut().0[first / LANES + panel] = simd.to_array(score);
                }
            }
        }
    }

    /// Turns a row's scores into weights relative to the highest, times the scales of their values.
    /// Returns the sum of the plain weights, and that score.
    #[inline(always)]
    fn weigh<S: Simd>(&self, simd: S, row: usize, pages: Range<usize>, scores: &mut Scores) -> [f32; 2] {
        let by_page: &[Scales] = bytemuck::cast_slice(&scores.rows[row]);
        let mut highest = simd.splat(f32::MIN);
        for scores in by_page[pages.clone()].as_flattened() {
            highest = simd.max(highest, simd.load(scores));
        }
        let (highest, mut sum) = (simd.max_lane(highest), simd.splat(0.0));
        for page in pages {
            let scales = &self.store.scales(self.slot, self.page(page))[1];
            let mut weights = [simd.splat(0.0); PAGE_TOKENS / LANES];
            for panel in 0..PAGE_TOKENS / LANES {
                let plain = simd.exp(simd.sub(simd.load(&by_page[page][panel]), simd.splat(highest)));
                sum = simd.add(sum, plain);
                weights[panel] = simd.mul(plain, simd.load(&scales[panel]));
            }
            scores.weight_scales[page][row] =
                pairs::narrow_by_sum(simd, weights, &mut scores.weights[page][row]);
        }
        [simd.sum_lanes(sum), highest]
    }

    /// Adds the first `depth` pairs of a page's values.
    #[inline(always)]
    fn add_values<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        page: usize,
        depth: usize,
        head_size: usize,
        scores: &Scores,
        partials: &mut [f32],
    ) {
        let (Self { store, slot, .. }, strips) = (*self, head_size.div_ceil(STRIP));
        let weights = scores.weights[page].as_flattened().as_chunks().0;
        let next = match page + 1 < SPAN_PAGES {
            true => store.values(slot, self.page(page + 1), 0),
            false => store.keys(slot, self.page(page + 1), 0),
        };
        for strip in 0..strips {
            let next = next.as_ptr().wrapping_add(strip * PAGE_TOKENS / 2);
            let values = store.values(slot, self.page(page), strip);
            let dots = pairs::multiply::<S, ROWS>(simd, weights, PAGE_TOKENS / 2, &values[..depth], next);
            for row in 0..ROWS {
                let sums =
                    partials[row * Partial::length(head_size) + strip * STRIP..][..STRIP].as_chunks_mut().0;
                let scale = simd.splat(scores.weight_scales[page][row]);
                for panel in 0..STRIP_PANELS {
                    sums[panel] =
                        simd.to_array(simd.mul_add(dots[row][panel], scale, simd.load(&sums[panel])));
                }
            }
        }
    }
}
