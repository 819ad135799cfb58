//! The scan of a gated delta net.
//!
//! Each channel has a lane and needs no other, so a few panels of a head go through a whole chunk, token by
//! token, while they stay in the L1 cache.

use super::memory::Divided;
use super::simd::{LANES, Simd};
use super::states::LayerStates;
use super::thread_pool::ThreadPool;
use super::{Cpu, Rows};
use crate::backend::extended::DeltaRule;
use crate::{Batch, Chunk};

/// Enough separate sums to hide the latency of each, and 32 KiB of a usual state.
const TASK_PANELS: usize = 4;

pub struct Scan<'a, S: Simd> {
    pub simd: S,
    pub rule: &'a DeltaRule<Cpu<S>>,
    pub qkv: &'a Rows,
    pub controls: &'a Rows,
    pub batch: &'a Batch,
    pub states: LayerStates<'a>,
}

impl<S: Simd> Scan<'_, S> {
    pub fn run(&self, pool: &mut ThreadPool, out: &mut Rows) {
        let (sizes, chunks) = (self.states.sizes, self.batch.chunks());
        let out = Divided::new(out.reshape(self.qkv.count, sizes.channels()));
        let panels = sizes.head_size.div_ceil(LANES);
        let runs = panels.div_ceil(TASK_PANELS);
        pool.run(sizes.heads * runs * chunks.len(), |task, _| {
            let (chunk, run) = (&chunks[task % chunks.len()], task / chunks.len());
            let (head, first) = (run / runs, run % runs * TASK_PANELS);
            self.simd.enter(
                #[inline(always)]
                || {
                    if first + TASK_PANELS <= panels {
                        return self.advance::<TASK_PANELS>(chunk, head, first, &out);
                    }
                    for panel in first..panels {
                        self.advance::<1>(chunk, head, panel, &out);
                    }
                },
            );
        });
    }

    /// Takes some panels of a head through a chunk, and saves them wherever it asks.
    #[inline(always)]
    fn advance<const PANELS: usize>(&self, chunk: &Chunk, head: usize, first: usize, out: &Divided<'_, f32>) {
        // SAFETY: each task has its own panels of its own chunk's states, and those are all different.
        let part_of = |state| unsafe { self.states.panels(state, head, first, PANELS) };
        let state = part_of(chunk.state.expect("the engine checked the batch"));
        if chunk.position == 0 {
            state.fill([0.0; LANES]);
        }
        let sizes = self.states.sizes;
        let channel = head * sizes.head_size + first * LANES;
        let width = (sizes.head_size - first * LANES).min(PANELS * LANES);
        let mut saves = self.batch.saves(chunk).iter().peekable();
        for (row, length) in chunk.rows.clone().zip(chunk.position + 1..) {
            // SAFETY: each task has its own channels of its own chunk's rows.
            let out = unsafe { out.part(row * sizes.channels() + channel, width) };
            self.step::<PANELS>(row, head, channel, state, out);
            while let Some(&(_, to)) = saves.next_if(|(position, _)| *position == length) {
                part_of(to).copy_from_slice(state);
            }
        }
    }

    #[inline(always)]
    fn step<const PANELS: usize>(
        &self,
        row: usize,
        head: usize,
        channel: usize,
        state: &mut [[f32; LANES]],
        out: &mut [f32],
    ) {
        let (simd, sizes, rule) = (self.simd, self.states.sizes, self.rule);
        let (qkv, size, width) = (self.qkv.row(row), sizes.state_size, sizes.selector_width());
        let group = rule.group_of(head, sizes);
        let (query, key) = (&qkv[group * size..][..size], &qkv[width + group * size..][..size]);
        let values = &qkv[2 * width + channel..][..out.len()];
        // Rows are too far apart for the hardware to see the next one coming.
        for part in [query, key, values] {
            for line in part.chunks(LANES) {
                simd.prefetch(line.as_ptr().wrapping_add(self.qkv.width).cast());
            }
        }
        let controls = &self.controls.row(row)[self.controls.width - 2 * sizes.heads..];
        simd.prefetch(controls[head..].as_ptr().wrapping_add(self.controls.width).cast());
        let strength = simd.sigmoid(simd.splat(controls[head]));
        let step = simd.softplus(simd.splat(controls[sizes.heads + head] + rule.step_bias[head]));
        let decay = simd.exp(simd.mul(step, simd.splat(rule.rates[head])));

        assert_eq!(state.len(), PANELS * size);
        let zeros = [simd.splat(0.0); PANELS];
        let (mut recalled, mut changes, mut results) = (zeros, zeros, zeros);
        for index in 0..size {
            for panel in 0..PANELS {
                // SAFETY: in bounds by the assertion above.
                let stored = simd.load(unsafe { state.get_unchecked(panel * size + index) });
                recalled[panel] = simd.mul_add(stored, simd.splat(key[index]), recalled[panel]);
            }
        }
        for panel in 0..PANELS {
            let error =
                simd.sub(simd.load_padded(&values[panel * LANES..]), simd.mul(recalled[panel], decay));
            changes[panel] = simd.mul(error, strength);
        }
        for index in 0..size {
            let (key, query) = (simd.splat(key[index]), simd.splat(query[index]));
            for panel in 0..PANELS {
                // SAFETY: as above.
                let stored = unsafe { state.get_unchecked_mut(panel * size + index) };
                let value = simd.mul_add(simd.load(stored), decay, simd.mul(changes[panel], key));
                results[panel] = simd.mul_add(value, query, results[panel]);
                *stored = simd.to_array(value);
            }
        }
        for panel in 0..PANELS {
            simd.store_partial(results[panel], &mut out[panel * LANES..]);
        }
    }
}
