//! Divides a batch's attention among the threads.
//!
//! The queries that share a key head are lined up token by token, so that each key is loaded once for
//! a whole tile of them, in decoding too.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::Rows;
use super::kv_cache::Pages;
use super::memory::{Divided, grow};
use super::pairs::{self, Pair};
use super::partial::Partial;
use super::simd::Simd;
use super::span::{Queries, SPAN_TOKENS, Scores, Span};
use super::thread_pool::ThreadPool;
use super::tile::{MAX_ROWS, with_rows};
use crate::backend::Heads;
use crate::batch::Chunk;
use crate::{Batch, PAGE_TOKENS, PageId};

/// The queries that pass over a span while it is in cache.
const BUNDLE_QUERIES: usize = 64;
/// Few enough queries that a partial result for each span takes little memory.
const MAX_SPLIT_QUERIES: usize = 16;
const BUNDLES_WANTED_PER_THREAD: usize = 4;
/// Enough that the keys of one decoded token need no barrier.
const STORE_TASK_KEYS: usize = 16;

/// Buffers that are kept from call to call.
#[derive(Default)]
pub struct Attention {
    /// Rotated, by key head, then row, then query head.
    queries: Vec<Pair>,
    query_scales: Vec<f32>,
    /// The page and the token within it, for each row.
    places: Vec<(PageId, usize)>,
    bundles: Vec<Bundle>,
    tasks: Vec<Task>,
    split_partials: Vec<f32>,
    workspaces: Vec<Workspace>,
}

/// Consecutive queries of one chunk and key head.
struct Bundle {
    chunk: usize,
    head: usize,
    /// Counted from the chunk's first.
    queries: Range<usize>,
    spans: Range<usize>,
    /// Where its partial results wait to be merged, if its spans are shared out.
    split_at: Option<usize>,
}

struct Task {
    bundle: usize,
    spans: Range<usize>,
}

#[derive(Default)]
struct Workspace {
    scores: Scores,
    rotated: Vec<f32>,
    partials: Vec<f32>,
    totals: Vec<f32>,
}

pub struct Layer<'a> {
    pub index: usize,
    pub pool: crate::CachePool,
    pub window: usize,
    pub sinks: Option<&'a [f32]>,
    pub sharpness: f32,
    /// Whether `qkv` has keys and values.
    pub stores: bool,
    pub qkv: &'a Rows,
    pub angles: &'a Rows,
    pub batch: &'a Batch,
}

impl Layer<'_> {
    /// The positions that a query at `position` sees.
    fn visible(&self, position: usize) -> Range<usize> {
        (position + 1).saturating_sub(self.window)..position + 1
    }
}

impl Attention {
    pub fn run<S: Simd>(
        &mut self,
        simd: S,
        pool: &mut ThreadPool,
        pages: &mut Pages,
        layer: &Layer<'_>,
        out: &mut Rows,
    ) {
        let heads = pages.heads(layer.index);
        self.workspaces.resize_with(pool.threads(), Workspace::default);
        self.store(simd, pool, pages, layer);
        let split_length = self.plan(layer, heads, pool.threads());

        out.reshape(layer.qkv.count, heads.query_width());
        let queries = Queries { codes: &self.queries, scales: &self.query_scales, head_size: heads.size };
        let pass = Pass { simd, pages, layer, heads, queries, out: Divided::new(out.values_mut()) };
        let workspaces = Divided::new(&mut self.workspaces);
        let split_partials = Divided::new(grow(&mut self.split_partials, split_length));
        pool.run(self.tasks.len(), |task, thread| {
            let Task { bundle, spans } = &self.tasks[task];
            let bundle = &self.bundles[*bundle];
            let length = bundle.queries.len() * Partial::length(heads.size);
            // SAFETY: each thread has its own workspace, and each task of a split bundle its own span.
            let (workspace, kept) = unsafe {
                let place =
                    |at| split_partials.part(at + (spans.start - bundle.spans.start) * length, length);
                let kept = bundle.split_at.map(place);
                (&mut workspaces.part(thread, 1)[0], kept)
            };
            match kept {
                Some(kept) => pass.attend(bundle, spans.start, &mut workspace.scores, kept),
                None => pass.attend_whole(bundle, workspace),
            }
        });
        if split_length > 0 {
            pool.run(self.bundles.len(), |bundle, thread| {
                let bundle = &self.bundles[bundle];
                // SAFETY: each thread has its own workspace.
                let workspace = unsafe { &mut workspaces.part(thread, 1)[0] };
                if let Some(at) = bundle.split_at {
                    pass.merge_split(bundle, &self.split_partials[at..], &mut workspace.totals);
                }
            });
        }
    }

    /// Rotates queries and keys, and puts keys and values in their pages.
    fn store<S: Simd>(&mut self, simd: S, pool: &mut ThreadPool, pages: &mut Pages, layer: &Layer<'_>) {
        let Layer { qkv, angles, batch, .. } = layer;
        let (heads, slots) = (pages.heads(layer.index), pages.slots(layer.index));
        self.places.clear();
        for chunk in batch.chunks() {
            let (first, pages) = batch.pages_in(layer.pool, chunk);
            let place = |position| (pages[position / PAGE_TOKENS - first], position % PAGE_TOKENS);
            self.places.extend((chunk.position..chunk.end()).map(place));
        }
        let (group, pair_count, scale) =
            (heads.group(), heads.size.div_ceil(2), heads.scale() * layer.sharpness * LOG2_E);
        let codes = Divided::new(grow(&mut self.queries, qkv.count * heads.queries * pair_count));
        let scales = Divided::new(grow(&mut self.query_scales, qkv.count * heads.queries));
        let (workspaces, writer) = (Divided::new(&mut self.workspaces), pages.writer());
        let count = heads.keys * qkv.count;
        pool.run(count.div_ceil(STORE_TASK_KEYS), |task, thread| {
            // SAFETY: each thread has its own workspace.
            let rotated = grow(unsafe { &mut workspaces.part(thread, 1)[0].rotated }, heads.size);
            simd.enter(
                #[inline(always)]
                || {
                    for index in task * STORE_TASK_KEYS..count.min((task + 1) * STORE_TASK_KEYS) {
                        let (head, row) = (index / qkv.count, index % qkv.count);
                        let (queries, rest) = qkv.row(row).split_at(heads.query_width());
                        let queries = queries.chunks_exact(heads.size).skip(head * group);
                        for (at, query) in (index * group..(index + 1) * group).zip(queries) {
                            rotate(query, angles.row(row), rotated);
                            // SAFETY: each task has its own queries.
                            let (codes, own) =
                                unsafe { (codes.part(at * pair_count, pair_count), scales.part(at, 1)) };
                            own[0] = scale * pairs::narrow_by_length(simd, rotated, codes);
                        }
                        if layer.stores {
                            let (key, value) = rest[head * heads.size..].split_at(heads.key_width());
                            rotate(&key[..heads.size], angles.row(row), rotated);
                            let (page, token) = self.places[row];
                            // SAFETY: each task has its own keys, and no two rows of a batch have the same place.
                            unsafe {
                                writer.store(simd, slots(head), page, token, rotated, &value[..heads.size])
                            };
                        }
                    }
                },
            );
        });
    }

    /// Lists bundles and tasks. Returns the room needed for the partial results of split bundles.
    fn plan(&mut self, layer: &Layer<'_>, heads: Heads, threads: usize) -> usize {
        self.bundles.clear();
        for (index, chunk) in layer.batch.chunks().iter().enumerate() {
            let count = chunk.rows.len() * heads.group();
            for head in 0..heads.keys {
                for first in (0..count).step_by(BUNDLE_QUERIES) {
                    let queries = first..count.min(first + BUNDLE_QUERIES);
                    let visible = |query| layer.visible(chunk.position + query / heads.group());
                    let spans = visible(first).start / SPAN_TOKENS
                        ..visible(queries.end - 1).end.div_ceil(SPAN_TOKENS);
                    self.bundles.push(Bundle { chunk: index, head, queries, spans, split_at: None });
                }
            }
        }
        let too_few = threads > 1 && self.bundles.len() < BUNDLES_WANTED_PER_THREAD * threads;
        let mut split_length = 0;
        self.tasks.clear();
        for (index, bundle) in self.bundles.iter_mut().enumerate() {
            if too_few && bundle.spans.len() > 1 && bundle.queries.len() <= MAX_SPLIT_QUERIES {
                bundle.split_at = Some(split_length);
                split_length += bundle.spans.len() * bundle.queries.len() * Partial::length(heads.size);
                self.tasks
                    .extend(bundle.spans.clone().map(|span| Task { bundle: index, spans: span..span + 1 }));
            } else {
                self.tasks.push(Task { bundle: index, spans: bundle.spans.clone() });
            }
        }
        split_length
    }
}

/// `out` = one head `x`, rotated by `angles`.
#[inline(always)]
fn rotate(x: &[f32], angles: &[f32], out: &mut [f32]) {
    let half = angles.len() / 2;
    let (cos, sin) = (&angles[..half], &angles[half..][..half]);
    let ((low, high), (out_low, out_high)) = (x.split_at(half), out.split_at_mut(half));
    for index in 0..half {
        out_low[index] = low[index] * cos[index] - high[index] * sin[index];
        out_high[index] = high[index] * cos[index] + low[index] * sin[index];
    }
    out_high[half..].copy_from_slice(&high[half..]);
}

/// What all tasks of one layer share.
struct Pass<'a, S> {
    simd: S,
    pages: &'a Pages,
    layer: &'a Layer<'a>,
    heads: Heads,
    queries: Queries<'a>,
    out: Divided<'a, f32>,
}

impl<S: Simd> Pass<'_, S> {
    fn chunk(&self, bundle: &Bundle) -> &Chunk {
        &self.layer.batch.chunks()[bundle.chunk]
    }

    fn query_head(&self, bundle: &Bundle, query: usize) -> usize {
        bundle.head * self.heads.group() + query % self.heads.group()
    }

    fn attend_whole(&self, bundle: &Bundle, workspace: &mut Workspace) {
        let totals = self.start(bundle, &mut workspace.totals);
        let partials = grow(&mut workspace.partials, totals.len());
        for span in bundle.spans.clone() {
            self.attend(bundle, span, &mut workspace.scores, partials);
            self.merge(totals, partials);
        }
        self.finish(bundle, totals);
    }

    fn merge_split(&self, bundle: &Bundle, partials: &[f32], totals: &mut Vec<f32>) {
        let totals = self.start(bundle, totals);
        for partials in partials.chunks_exact(totals.len()).take(bundle.spans.len()) {
            self.merge(totals, partials);
        }
        self.finish(bundle, totals);
    }

    fn start<'b>(&self, bundle: &Bundle, totals: &'b mut Vec<f32>) -> &'b mut [f32] {
        let length = Partial::length(self.heads.size);
        let totals = grow(totals, bundle.queries.len() * length);
        for (query, total) in bundle.queries.clone().zip(totals.chunks_exact_mut(length)) {
            Partial::start(total, self.layer.sinks.map(|sinks| sinks[self.query_head(bundle, query)]));
        }
        totals
    }

    fn attend(&self, bundle: &Bundle, span: usize, scores: &mut Scores, partials: &mut [f32]) {
        let (chunk, group, size) = (self.chunk(bundle), self.heads.group(), self.heads.size);
        let (start, (first_page, pages)) =
            (span * SPAN_TOKENS, self.layer.batch.pages_in(self.layer.pool, chunk));
        let span = Span {
            store: self.pages,
            slot: self.pages.slots(self.layer.index)(bundle.head),
            pages: &pages[(start / PAGE_TOKENS).saturating_sub(first_page)..],
            pages_gone: first_page.saturating_sub(start / PAGE_TOKENS),
        };
        let chunk_start = (bundle.head * self.layer.qkv.count + chunk.rows.start) * group;
        let tiles = partials.chunks_mut(S::TILE_ROWS * Partial::length(size));
        for (first, partials) in bundle.queries.clone().step_by(S::TILE_ROWS).zip(tiles) {
            let rows = S::TILE_ROWS.min(bundle.queries.end - first);
            let visible: [_; MAX_ROWS] = std::array::from_fn(|row| {
                let visible = self.layer.visible(chunk.position + (first + row) / group);
                let within = |position: usize| position.saturating_sub(start).min(SPAN_TOKENS);
                within(visible.start)..within(visible.end)
            });
            let (simd, queries) = (self.simd, self.queries.starting_at(chunk_start + first));
            with_rows!(simd: S, rows, span.attend::<S, ROWS>(simd, queries, &visible, scores, partials));
        }
    }

    fn merge(&self, totals: &mut [f32], partials: &[f32]) {
        let length = Partial::length(self.heads.size);
        self.simd.enter(
            #[inline(always)]
            || {
                for (total, next) in totals.chunks_exact_mut(length).zip(partials.chunks_exact(length)) {
                    Partial::merge(self.simd, total, next);
                }
            },
        );
    }

    fn finish(&self, bundle: &Bundle, totals: &[f32]) {
        let (heads, group) = (self.heads, self.heads.group());
        for (query, total) in bundle.queries.clone().zip(totals.chunks_exact(Partial::length(heads.size))) {
            let (row, head) = (self.chunk(bundle).rows.start + query / group, self.query_head(bundle, query));
            // SAFETY: each query is in one bundle, and each bundle is finished by one task.
            Partial::finish(total, unsafe {
                self.out.part((row * heads.queries + head) * heads.size, heads.size)
            });
        }
    }
}
