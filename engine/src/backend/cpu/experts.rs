//! The rows that picked an expert go through it together, and all experts share each job.
//! A row's results are summed in the order of its experts' numbers, so alike in any batch.

use std::mem;

use super::linear::{Finish, Product};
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
    /// By expert.
    picks: Vec<Pick>,
    /// For each row, where its picks are among those.
    places: Vec<usize>,
    inner: Rows,
    outer: Rows,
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
    let Experts { mut candidates, mut picks, mut places, mut inner, mut outer } = mem::take(&mut cpu.experts);
    let (count, width, used) = (experts.len(), x.width, routing.used);

    let ranked = grow(&mut candidates, x.count * count);
    let divided = Divided::new(ranked);
    cpu.pool.run_batched(x.count, TASK_ROWS, |row| {
        // SAFETY: each task has its own rows.
        route(routing, row, scores.row(row), unsafe { divided.part(row * count, count) });
    });
    picks.clear();
    picks.extend(ranked.chunks_exact(count).flat_map(|candidates| &candidates[..used]));
    picks.sort_unstable_by_key(|pick| (pick.expert, pick.row));
    places.clear();
    places.extend(0..picks.len());
    places.sort_unstable_by_key(|&place| (picks[place].row, place));

    let picked_before = |expert| picks.partition_point(|pick| (pick.expert as usize) < expert);
    let sizes = (0..count).map(|expert| picked_before(expert + 1) - picked_before(expert));
    let up = |expert: usize| Product::expanding(&experts[expert]);
    cpu.multiply_groups(sizes.clone(), |place| x.row(picks[place].row as usize), None, up, &mut inner);
    let down = |expert: usize| Product { weights: &experts[expert].down, finish: Finish::Set };
    cpu.multiply_groups(sizes, |place| inner.row(place), None, down, &mut outer);

    let out = Divided::new(out.reshape(x.count, width));
    cpu.pool.run_batched(x.count, TASK_ROWS, |row| {
        // SAFETY: each task has its own rows.
        let out = unsafe { out.part(row * width, width) };
        out.fill(0.0);
        for &place in &places[row * used..][..used] {
            let weight = picks[place].weight;
            out.iter_mut().zip(outer.row(place)).for_each(|(out, result)| *out += weight * result);
        }
    });
    cpu.experts = Experts { candidates, picks, places, inner, outer };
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
