//! Picks logits out of a long row, without a sort. Each comes with its place for an id.

use reprise_engine::Scored;

use super::vector::{higher, highest, vectorized};

/// Few logits pass, so each run of them is first tested as a whole.
const RUN: usize = 16;
const BLOCK: usize = 128;

pub fn filter(logits: &[f32], test: impl Fn(f32) -> bool + Copy) -> Vec<Scored> {
    let mut found = Vec::new();
    gather(logits, 0, test, &mut found);
    found
}

/// The `count` highest, in no order. `changes`, in the order of their places, stand in for some of `logits`.
pub fn top(logits: &[f32], changes: &[Scored], count: usize) -> Vec<Scored> {
    let Some(last) = count.checked_sub(1) else { return Vec::new() };
    let mut row = Row::new(logits, changes);
    let mut maxima = Vec::from_iter(logits.chunks(BLOCK).map(highest));
    for change in changes {
        let index = change.id as usize / BLOCK;
        maxima[index] = match logits[change.id as usize] == maxima[index] {
            true => highest(row.block(index)),
            false => higher(maxima[index], change.logit),
        };
    }
    // At least `count` logits reach the floor, and only about as many blocks do.
    let floor = match last < maxima.len() {
        true => *maxima.clone().select_nth_unstable_by(last, |a, b| b.total_cmp(a)).1,
        false => f32::MIN,
    };
    let mut found = Vec::with_capacity(BLOCK);
    for index in (0..maxima.len()).filter(|&index| maxima[index] >= floor) {
        gather(row.block(index), index * BLOCK, |logit| logit >= floor, &mut found);
    }
    if found.len() > count {
        found.select_nth_unstable_by(last, Scored::order);
        found.truncate(count);
    }
    found
}

struct Row<'a> {
    logits: &'a [f32],
    changes: &'a [Scored],
    /// For each block, where its changes start, or else where all end.
    starts: Vec<u32>,
    scratch: [f32; BLOCK],
}

impl<'a> Row<'a> {
    fn new(logits: &'a [f32], changes: &'a [Scored]) -> Self {
        let mut starts = vec![changes.len() as u32; logits.len().div_ceil(BLOCK)];
        for (at, change) in changes.iter().enumerate().rev() {
            starts[change.id as usize / BLOCK] = at as u32;
        }
        Self { logits, changes, starts, scratch: [0.0; BLOCK] }
    }

    /// With its changes made.
    fn block(&mut self, index: usize) -> &[f32] {
        let block = &self.logits[index * BLOCK..self.logits.len().min((index + 1) * BLOCK)];
        let changes = &self.changes[self.starts[index] as usize..];
        if changes.is_empty() {
            return block;
        }
        let copy = &mut self.scratch[..block.len()];
        copy.copy_from_slice(block);
        for change in changes.iter().take_while(|change| change.id as usize / BLOCK == index) {
            copy[change.id as usize % BLOCK] = change.logit;
        }
        copy
    }
}

fn gather(logits: &[f32], first: usize, test: impl Fn(f32) -> bool + Copy, found: &mut Vec<Scored>) {
    let (runs, tail) = logits.as_chunks::<RUN>();
    vectorized(
        #[inline(always)]
        || {
            for (start, run) in (first..).step_by(RUN).zip(runs) {
                // Without an early exit, so that it vectorises.
                if run.iter().fold(false, |any, &logit| any | test(logit)) {
                    found.extend(Scored::each(run, start).filter(|token| test(token.logit)));
                }
            }
        },
    );
    found.extend(Scored::each(tail, first + runs.len() * RUN).filter(|token| test(token.logit)));
}
