//! The selective scan of Mamba-1 and Mamba-2.
//!
//! Each channel has a lane. A tile of tokens passes over the state at once, so that the state is loaded
//! and stored once for all of them, yet each value still goes through the tokens one by one.

use std::ops::Range;

use super::memory::{Divided, grow};
use super::simd::{LANES, Simd};
use super::states::LayerStates;
use super::thread_pool::ThreadPool;
use super::tile::with_rows;
use super::{Cpu, Rows};
use crate::backend::extended::{Granularity, Scan, ScanInputs};
use crate::{Batch, Chunk};

/// The part of the state that one task keeps in the L1 cache.
const TASK_STATE_BYTES: usize = 32 << 10;
const MAX_TASK_PANELS: usize = 16;
const GATHER_TASK_ROWS: usize = 32;

pub fn run<S: Simd>(
    cpu: &mut Cpu<S>,
    layer: usize,
    scan: &Scan<Cpu<S>>,
    inputs: &ScanInputs<'_, Cpu<S>>,
    batch: &Batch,
    out: &mut Rows,
) {
    let states = cpu.states.layer(layer);
    let (sizes, row_count) = (states.sizes, inputs.x.count);

    // Wide rows are often a multiple of 4 KiB apart, so that a tile's selectors would share a cache set.
    let selectors = grow(&mut cpu.selectors, row_count * 2 * sizes.selector_width());
    gather_selectors(&mut cpu.pool, inputs.selectors, sizes.groups, sizes.state_size, selectors);

    let out = Divided::new(out.reshape(row_count, sizes.channels()));
    let pass = Pass { simd: cpu.simd, scan, inputs, selectors, batch, states, out };
    let (chunks, panels) = (batch.chunks(), sizes.head_size.div_ceil(LANES));
    let most = (TASK_STATE_BYTES / size_of::<[f32; LANES]>() / sizes.state_size).clamp(1, MAX_TASK_PANELS);
    let runs = panels.div_ceil(most);
    cpu.pool.run(sizes.heads * runs * chunks.len(), |task, _| {
        let (chunk, run) = (&chunks[task % chunks.len()], task / chunks.len());
        pass.advance(chunk, run / runs, run % runs * panels / runs..(run % runs + 1) * panels / runs);
    });
}

/// Orders them by group, then row, with the write before the read.
fn gather_selectors(pool: &mut ThreadPool, x: &Rows, groups: usize, size: usize, out: &mut [f32]) {
    let out = Divided::new(out);
    pool.run_batched(x.count, GATHER_TASK_ROWS, |row| {
        for (index, selector) in x.row(row)[x.width - 2 * groups * size..].chunks_exact(size).enumerate() {
            let place = (index % groups * x.count + row) * 2 + index / groups;
            // SAFETY: each task has its own rows.
            unsafe { out.part(place * size, size) }.copy_from_slice(selector);
        }
    });
}

/// What all tasks of one layer share.
struct Pass<'a, S: Simd> {
    simd: S,
    scan: &'a Scan<Cpu<S>>,
    inputs: &'a ScanInputs<'a, Cpu<S>>,
    selectors: &'a [f32],
    batch: &'a Batch,
    states: LayerStates<'a>,
    out: Divided<'a, f32>,
}

impl<S: Simd> Pass<'_, S> {
    /// Takes some panels of a head through a chunk, stopping wherever they are to be saved.
    fn advance(&self, chunk: &Chunk, head: usize, panels: Range<usize>) {
        // SAFETY: each task has its own panels of its own chunk's states, and those are all different.
        let part_of = |state| unsafe { self.states.panels(state, head, panels.start, panels.len()) };
        let state = part_of(chunk.state.expect("the engine checked the batch"));
        if chunk.position == 0 {
            state.fill([0.0; LANES]);
        }
        let (simd, mut row) = (self.simd, chunk.rows.start);
        let saves = self.batch.saves(chunk).iter().map(|&(position, to)| (position, Some(to)));
        for (position, save) in saves.chain([(chunk.end(), None)]) {
            let stop = chunk.rows.start + position - chunk.position;
            while row < stop {
                let rows = S::TILE_ROWS.min(stop - row);
                match self.scan.granularity {
                    Granularity::Head => {
                        with_rows!(simd: S, rows, self.tile::<ROWS, false>(row, head, panels.start, state))
                    }
                    Granularity::Channel => {
                        with_rows!(simd: S, rows, self.tile::<ROWS, true>(row, head, panels.start, state))
                    }
                }
                row += rows;
            }
            if let Some(to) = save {
                part_of(to).copy_from_slice(state);
            }
        }
    }

    #[inline(always)]
    fn tile<const ROWS: usize, const PER_CHANNEL: bool>(
        &self,
        first_row: usize,
        head: usize,
        first_panel: usize,
        state: &mut [[f32; LANES]],
    ) {
        let (simd, sizes, Scan { step_bias, rates, skip, .. }) = (self.simd, self.states.sizes, self.scan);
        let ScanInputs { x, gate, steps: raw_steps, .. } = *self.inputs;
        let (size, group) = (sizes.state_size, head / (sizes.heads / sizes.groups));
        let selectors = &self.selectors[(group * x.count + first_row) * 2 * size..][..ROWS * 2 * size];
        let raw_steps = |row: usize| &raw_steps.row(first_row + row)[raw_steps.width - step_bias.len()..];

        let zeros = [simd.splat(0.0); ROWS];
        let (mut steps, mut decays) = (zeros, zeros);
        if !PER_CHANNEL {
            // One lane for each token.
            let mut raw = [0.0; LANES];
            (0..ROWS).for_each(|row| raw[row] = raw_steps(row)[head] + step_bias[head]);
            let step = simd.softplus(simd.load(&raw));
            let decay = simd.exp(simd.mul(step, simd.splat(rates[head])));
            for row in 0..ROWS {
                (steps[row], decays[row]) =
                    (simd.splat(simd.to_array(step)[row]), simd.splat(simd.to_array(decay)[row]));
            }
        }
        for (panel, state) in (first_panel..).zip(state.chunks_exact_mut(size)) {
            let (channel, width) =
                (head * sizes.head_size + panel * LANES, LANES.min(sizes.head_size - panel * LANES));
            let own = channel..channel + width;
            let skip =
                if PER_CHANNEL { simd.load_padded(&skip[own.clone()]) } else { simd.splat(skip[head]) };
            let (mut written, mut sums) = (zeros, zeros);
            for row in 0..ROWS {
                for rows in [x, gate] {
                    simd.prefetch(
                        rows.row(first_row + row).as_ptr().wrapping_add(ROWS * rows.width + channel).cast(),
                    );
                }
                if PER_CHANNEL {
                    steps[row] = simd.softplus(simd.add(
                        simd.load_padded(&raw_steps(row)[own.clone()]),
                        simd.load_padded(&step_bias[own.clone()]),
                    ));
                }
                let x = simd.load_padded(&x.row(first_row + row)[own.clone()]);
                (written[row], sums[row]) = (simd.mul(x, steps[row]), simd.mul(x, skip));
            }
            for (index, stored) in state.iter_mut().enumerate() {
                let mut value = simd.load(stored);
                if PER_CHANNEL {
                    let rate = simd.load_padded(&rates[index * sizes.channels()..][own.clone()]);
                    for row in 0..ROWS {
                        decays[row] = simd.exp(simd.mul(steps[row], rate));
                    }
                }
                for row in 0..ROWS {
                    // SAFETY: `index < size`, and there are two selectors of that size for each row.
                    let (write, read) = unsafe {
                        (
                            *selectors.get_unchecked(2 * row * size + index),
                            *selectors.get_unchecked((2 * row + 1) * size + index),
                        )
                    };
                    value = simd.mul_add(value, decays[row], simd.mul(written[row], simd.splat(write)));
                    sums[row] = simd.mul_add(value, simd.splat(read), sums[row]);
                }
                *stored = simd.to_array(value);
            }
            for row in 0..ROWS {
                // SAFETY: each task has its own channels of its own chunk's rows.
                let out = unsafe { self.out.part((first_row + row) * sizes.channels() + channel, width) };
                simd.store_partial(
                    simd.mul(sums[row], simd.silu(simd.load_padded(&gate.row(first_row + row)[own.clone()]))),
                    out,
                );
            }
        }
    }
}
