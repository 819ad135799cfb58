//! The short causal convolution in front of a scan.

use super::Rows;
use super::memory::Divided;
use super::simd::{LANES, Simd};
use super::states::LayerStates;
use super::thread_pool::ThreadPool;
use crate::Batch;

/// Long enough a run of each row for the hardware to prefetch it.
const BLOCK_CHANNELS: usize = 1024;

pub struct Convolution<'a> {
    pub weights: &'a [f32],
    pub bias: &'a [f32],
    pub x: &'a Rows,
    pub batch: &'a Batch,
    pub states: LayerStates<'a>,
}

impl Convolution<'_> {
    pub fn run<S: Simd>(&self, simd: S, pool: &mut ThreadPool, out: &mut Rows) {
        let (sizes, chunks) = (self.states.sizes, self.batch.chunks());
        let out = Divided::new(out.reshape(self.x.count, sizes.convolved));
        pool.run(sizes.convolved.div_ceil(BLOCK_CHANNELS) * chunks.len(), |task, _| {
            let (chunk, first) = (&chunks[task % chunks.len()], task / chunks.len() * BLOCK_CHANNELS);
            let width = BLOCK_CHANNELS.min(sizes.convolved - first);
            let input =
                |token: usize| &self.x.row(chunk.rows.start + token)[sizes.channels() + first..][..width];
            // SAFETY: each task has its own channels of its own chunk's states.
            let tail =
                unsafe { self.states.tail(chunk.state.expect("the engine checked the batch"), first, width) };
            if chunk.position == 0 {
                tail.fill(0.0);
            }
            simd.enter(
                #[inline(always)]
                || {
                    for (token, row) in chunk.rows.clone().enumerate() {
                        // SAFETY: each task has its own channels of its own chunk's rows.
                        let out = unsafe { out.part(row * sizes.convolved + first, width) };
                        out.copy_from_slice(&self.bias[first..][..width]);
                        for tap in 0..sizes.taps {
                            let values = match (token + tap).checked_sub(sizes.taps - 1) {
                                Some(token) => input(token),
                                None => &tail[(token + tap) * width..],
                            };
                            let weights = &self.weights[tap * sizes.convolved + first..];
                            for ((out, value), weight) in out.iter_mut().zip(values).zip(weights) {
                                *out += value * weight;
                            }
                        }
                        for out in out.chunks_mut(LANES) {
                            simd.store_partial(simd.silu(simd.load_padded(out)), out);
                        }
                    }
                },
            );
            for &(position, to) in self.batch.saves(chunk) {
                // SAFETY: as for the chunk's own state, which is another.
                let saved = unsafe { self.states.tail(to, first, width) };
                saved.copy_from_slice(tail);
                shift_in(saved, width, position - chunk.position, input);
            }
            shift_in(tail, width, chunk.rows.len(), input);
        });
    }
}

/// Moves `tail` on by a chunk's first `tokens` inputs.
fn shift_in<'a>(tail: &mut [f32], width: usize, tokens: usize, input: impl Fn(usize) -> &'a [f32]) {
    tail.copy_within(tail.len().min(tokens * width).., 0);
    for (place, token) in tail.rchunks_exact_mut(width).zip((0..tokens).rev()) {
        place.copy_from_slice(input(token));
    }
}
