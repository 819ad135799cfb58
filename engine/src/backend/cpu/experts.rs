//! Experts take their turns in the order of their numbers, each with all the rows that picked it.
//! So a row's results are summed in the same order in any batch.

use std::mem;

use super::linear::Finish;
use super::memory::{Divided, grow};
use super::simd::Simd;
use super::{Cpu, Rows};
use crate::backend::extended::{Mlp, Routing, Weighing};

const TASK_ROWS: usize = 8;

/// Buffers that are kept from call to call.
#[derive(Default)]
pub struct Experts {
    /// Every expert for each row, those that it picked first.
    candidates: Vec<Pick>,
    picks: Vec<Pick>,
    outer: Rows,
    inner: Rows,
}

#[derive(Clone, Copy, Default)]
struct Pick {
    expert: u32,
    row: u32,
    weight: f32,
}

pub fn mix<S: Simd>(
    cpu: &mut Cpu<S>,
    x: &Rows,
    scores: &Rows,
    routing: &Routing<Cpu<S>>,
    experts: &[Mlp<Cpu<S>>],
    out: &mut Rows,
) {
    let Experts { mut candidates, mut picks, mut outer, mut inner } = mem::take(&mut cpu.experts);
    let (count, width) = (experts.len(), x.width);

    let ranked = grow(&mut candidates, x.count * count);
    let (divided, out) = (Divided::new(ranked), Divided::new(out.reshape(x.count, width)));
    cpu.pool.run_batched(x.count, TASK_ROWS, |row| {
        // SAFETY: each task has its own rows.
        let (candidates, out) = unsafe { (divided.part(row * count, count), out.part(row * width, width)) };
        route(routing, row, scores.row(row), candidates);
        out.fill(0.0);
    });
    picks.clear();
    picks.extend(ranked.chunks_exact(count).flat_map(|candidates| &candidates[..routing.used]));
    picks.sort_unstable_by_key(|pick| (pick.expert, pick.row));

    for picks in picks.chunk_by(|a, b| a.expert == b.expert) {
        let expert = &experts[picks[0].expert as usize];
        let gathered = Divided::new(outer.reshape(picks.len(), width));
        cpu.pool.run_batched(picks.len(), TASK_ROWS, |index| {
            // SAFETY: each task has its own rows.
            unsafe { gathered.part(index * width, width) }.copy_from_slice(x.row(picks[index].row as usize));
        });
        cpu.expand(&outer, None, expert, &mut inner);
        cpu.multiply(&inner, None, &expert.down, Finish::Set, &mut outer);
        cpu.pool.run_batched(picks.len(), TASK_ROWS, |index| {
            let Pick { row, weight, .. } = picks[index];
            // SAFETY: no row picks an expert twice.
            let out = unsafe { out.part(row as usize * width, width) };
            out.iter_mut().zip(outer.row(index)).for_each(|(out, result)| *out += weight * result);
        });
    }
    cpu.experts = Experts { candidates, picks, outer, inner };
}

/// Lists all experts in `out`, the row's picks first and with their final weights.
fn route<S: Simd>(routing: &Routing<Cpu<S>>, row: usize, scores: &[f32], out: &mut [Pick]) {
    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
    for ((expert, score), out) in (0..).zip(scores).zip(&mut *out) {
        // Not the system's exponential, which differs from one C library to the next.
        let weight = match routing.weighing {
            Weighing::Softmax => libm::expf(score - highest),
            Weighing::Sigmoid => 1.0 / (1.0 + libm::expf(-score)),
        };
        *out = Pick { expert, row: row as u32, weight };
    }
    if let Weighing::Softmax = routing.weighing {
        normalize(out);
    }
    let merit = |pick: &Pick| pick.weight + routing.preferences[pick.expert as usize];
    out.select_nth_unstable_by(routing.used - 1, |a, b| {
        merit(b).total_cmp(&merit(a)).then(a.expert.cmp(&b.expert))
    });
    let picked = &mut out[..routing.used];
    picked.sort_unstable_by_key(|pick| pick.expert);
    if routing.normalized {
        normalize(picked);
    }
    picked.iter_mut().for_each(|pick| pick.weight *= routing.scales[pick.expert as usize]);
}

fn normalize(picks: &mut [Pick]) {
    let total = picks.iter().map(|pick| pick.weight).sum::<f32>().max(1e-20);
    picks.iter_mut().for_each(|pick| pick.weight /= total);
}
