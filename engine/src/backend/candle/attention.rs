//! Attention, and the pages that it reads.

use candle_core::{D, Tensor};

use super::{Candle, DEVICE, softmax};
use crate::backend::Heads;
use crate::backend::extended::AttentionOptions;
use crate::{Batch, CachePool, Chunk, PAGE_TOKENS, Result};

impl Candle {
    pub(super) fn attention(
        &mut self,
        layer: usize,
        options: &AttentionOptions<Self>,
        qkv: &Tensor,
        angles: &Tensor,
        batch: &Batch,
    ) -> Result<Tensor> {
        let heads = self.heads[&options.pool()][layer];
        let (query_width, key_width) = (heads.query_width(), heads.key_width());
        let queries = rotate(&qkv.narrow(1, 0, query_width)?, heads.size, angles)?;
        let fresh = || -> Result<Tensor> {
            let keys = rotate(&qkv.narrow(1, query_width, key_width)?, heads.size, angles)?;
            Ok(Tensor::cat(&[keys, qkv.narrow(1, query_width + key_width, key_width)?], 1)?)
        };
        let fresh = (!options.borrows).then(fresh).transpose()?;

        let mut attended = Vec::new();
        for chunk in batch.chunks() {
            let own = |rows: &Tensor| rows.narrow(0, chunk.rows.start, chunk.rows.len());
            let stored = match &fresh {
                Some(fresh) => self.append(options.pool(), layer, batch, chunk, &own(fresh)?)?,
                None => Tensor::cat(&self.stored(options.pool(), layer, batch, chunk, chunk.end())?, 0)?,
            };
            attended.push(attend(&own(&queries)?, &stored, heads, options)?);
        }
        Ok(Tensor::cat(&attended, 0)?)
    }

    /// What each of a chunk's pages holds before the position `end`.
    fn stored(
        &self,
        pool: CachePool,
        layer: usize,
        batch: &Batch,
        chunk: &Chunk,
        end: usize,
    ) -> Result<Vec<Tensor>> {
        let (first, pages) = batch.pages_in(pool, chunk);
        let parts = pages.iter().zip((first * PAGE_TOKENS..end).step_by(PAGE_TOKENS)).map(|(page, start)| {
            Ok(self.items[&(pool, *page)][&layer].narrow(0, 0, PAGE_TOKENS.min(end - start))?)
        });
        parts.collect()
    }

    /// Writes `fresh` to a chunk's pages, and returns all the keys and values that those hold.
    fn append(
        &mut self,
        pool: CachePool,
        layer: usize,
        batch: &Batch,
        chunk: &Chunk,
        fresh: &Tensor,
    ) -> Result<Tensor> {
        let (first, pages) = batch.pages_in(pool, chunk);
        let before = chunk.position - first * PAGE_TOKENS;
        let mut parts = self.stored(pool, layer, batch, chunk, chunk.position)?;
        parts.push(fresh.clone());
        let whole = Tensor::cat(&parts, 0)?;
        for (index, page) in pages.iter().enumerate().skip(before / PAGE_TOKENS) {
            let start = index * PAGE_TOKENS;
            let written = whole.narrow(0, start, PAGE_TOKENS.min(whole.dim(0)? - start))?;
            self.items.entry((pool, *page)).or_default().insert(layer, written.force_contiguous()?);
        }
        Ok(whole)
    }
}

fn rotate(x: &Tensor, head_size: usize, angles: &Tensor) -> Result<Tensor> {
    let (rows, rotated) = angles.dims2()?;
    let x = x.reshape((rows, (), head_size))?;
    let halves = x.narrow(D::Minus1, 0, rotated)?.chunk(2, D::Minus1)?;
    let angles = angles.unsqueeze(1)?.chunk(2, D::Minus1)?;
    let (cos, sin) = (&angles[0], &angles[1]);
    let first = (halves[0].broadcast_mul(cos)? - halves[1].broadcast_mul(sin)?)?;
    let second = (halves[1].broadcast_mul(cos)? + halves[0].broadcast_mul(sin)?)?;
    let mut parts = vec![first, second];
    if rotated < head_size {
        parts.push(x.narrow(D::Minus1, rotated, head_size - rotated)?);
    }
    Ok(Tensor::cat(&parts, D::Minus1)?.flatten_from(1)?)
}

/// Causal attention of `queries`, which are the last tokens of the sequence in `stored`.
fn attend(
    queries: &Tensor,
    stored: &Tensor,
    heads: Heads,
    options: &AttentionOptions<Candle>,
) -> Result<Tensor> {
    let (rows, length) = (queries.dim(0)?, stored.dim(0)?);
    let by_head = |x: &Tensor| x.reshape((x.dim(0)?, (), heads.size))?.transpose(0, 1)?.contiguous();
    let queries = by_head(queries)?.reshape((heads.keys, heads.group() * rows, heads.size))?;
    let stored = by_head(stored)?.chunk(2, 0)?;

    let sees =
        |query: usize, key: usize| key <= query && options.window.is_none_or(|window| query - key < window);
    let hidden = (length - rows..length)
        .flat_map(|query| (0..length).map(move |key| if sees(query, key) { 0.0 } else { f32::NEG_INFINITY }));
    let mask = Tensor::from_iter(hidden, DEVICE)?.reshape((rows, length))?.repeat((heads.group(), 1))?;
    let scale = f64::from(heads.scale() * options.sharpness);
    let mut scores = (queries.matmul(&stored[0].t()?)? * scale)?.broadcast_add(&mask)?;
    if let Some(sinks) = &options.sinks {
        let sinks = sinks.unsqueeze(1)?.repeat((1, rows))?.reshape((heads.keys, (), 1))?;
        scores = Tensor::cat(&[scores, sinks], D::Minus1)?;
    }
    let weights = softmax(&scores)?.narrow(D::Minus1, 0, length)?.contiguous()?;
    let attended = weights.matmul(&stored[1])?.reshape((heads.queries, rows, heads.size))?;
    Ok(attended.transpose(0, 1)?.flatten_from(1)?)
}
