//! Attention over one span of keys.
//!
//! Spans start at fixed positions and are merged in order, so a query's result is the same whether one
//! thread walks them or several share them out, and whichever queries share its tile.

use std::ops::Range;

use super::kv_cache::{HeadSlot, Pages};
use super::pairs::{self, Pair, Step, Weights};
use super::partial::{NO_SCORE, Partial};
use super::prefetch::Ahead;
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
        for row in 0..ROWS {
            scores.rows[row][pages.start * PAGE_TOKENS..visible[row].start].fill(f32::NEG_INFINITY);
            scores.rows[row][visible[row].end..pages.end * PAGE_TOKENS].fill(f32::NEG_INFINITY);
        }
        let totals = self.weigh::<S, ROWS>(simd, queries, pages.clone(), scores);
        for (partial, totals) in partials.chunks_exact_mut(Partial::length(queries.head_size)).zip(totals) {
            let (values, rest) = partial.split_at_mut(partial.len() - 2);
            values.fill(0.0);
            rest.copy_from_slice(&totals);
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

    /// The scores still lack their queries' scales.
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
            let page = self.page(index);
            let scales = store.scales(slot, page);
            for panel in first % PAGE_TOKENS / LANES..first % PAGE_TOKENS / LANES + STRIP_PANELS {
                simd.prefetch(scales[0][panel].as_ptr().cast());
                simd.prefetch(scales[1][panel].as_ptr().cast());
            }
            let ahead = ahead(store.keys(slot, page, 0), next, strip, PAGE_TOKENS / STRIP);
            let strip = store.keys(slot, page, strip);
            let dots = pairs::multiply::<S, ROWS>(simd, queries.codes, depth, strip, ahead);
            for panel in 0..STRIP_PANELS {
                let scales = simd.load(&scales[0][first % PAGE_TOKENS / LANES + panel]);
                for row in 0..ROWS {
                    let score = simd.mul(dots[row][panel], scales);
                    scores.rows[row].as_chunks_mut().0[first / LANES + panel] = simd.to_array(score);
                }
            }
        }
    }

    /// Turns each row's scores into weights relative to its highest, times the scales of their values.
    /// Returns the sum of its plain weights, and that score.
    ///
    /// Each stage goes over all rows before the next begins, so that no sum across lanes is waited for.
    #[inline(always)]
    fn weigh<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        queries: Queries<'_>,
        pages: Range<usize>,
        scores: &mut Scores,
    ) -> [[f32; 2]; ROWS] {
        let rows: &mut [[Weights; SPAN_PAGES]; MAX_ROWS] = bytemuck::cast_mut(&mut scores.rows);
        let mut tops = [simd.splat(NO_SCORE); ROWS];
        for page in pages.clone() {
            for panel in 0..PAGE_TOKENS / LANES {
                for row in 0..ROWS {
                    tops[row] = simd.max(tops[row], simd.load(&rows[row][page][panel]));
                }
            }
        }
        let mut highest = [NO_SCORE; ROWS];
        for row in 0..ROWS {
            let top = simd.max_lane(tops[row]);
            highest[row] = if top > NO_SCORE { top * queries.scales[row] } else { NO_SCORE };
        }
        let mut sums = [simd.splat(0.0); ROWS];
        for page in pages.clone() {
            let value_scales = &self.store.scales(self.slot, self.page(page))[1];
            for row in 0..ROWS {
                let (scale, offset) = (simd.splat(queries.scales[row]), simd.splat(highest[row]));
                for (score, value_scale) in rows[row][page].iter_mut().zip(value_scales) {
                    let plain = simd.rough_exp2(simd.sub(simd.mul(simd.load(score), scale), offset));
                    sums[row] = simd.add(sums[row], plain);
                    *score = simd.to_array(simd.mul(plain, simd.load(value_scale)));
                }
            }
            for row in 0..ROWS {
                scores.weight_scales[page][row] = pairs::scale_by_sum(simd, &rows[row][page]);
            }
        }
        for page in pages {
            for row in 0..ROWS {
                let scale = scores.weight_scales[page][row];
                pairs::narrow_weights(simd, &rows[row][page], scale, &mut scores.weights[page][row]);
            }
        }
        let mut totals = [[0.0; 2]; ROWS];
        for row in 0..ROWS {
            totals[row] = [simd.sum_lanes(sums[row]), highest[row]];
        }
        totals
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
            let ahead = ahead(store.values(slot, self.page(page), 0), next, strip, strips);
            let values = store.values(slot, self.page(page), strip);
            let dots = pairs::multiply::<S, ROWS>(simd, weights, PAGE_TOKENS / 2, &values[..depth], ahead);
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

/// For the `strip`th of a page's `strips`, given its first and the first that is read from the `next` page.
/// Pages lie too far apart for the hardware to see them coming.
#[inline(always)]
fn ahead(first: &[Step], next: &[Step], strip: usize, strips: usize) -> Ahead {
    let at = |start: &[Step], strip: usize| start.as_ptr().wrapping_add(strip * first.len());
    Ahead::new(at(next, strip), if strip + 1 < strips { at(first, strip + 1) } else { at(next, 0) })
}
