//! Fits the cost model to the times of a few bursts of requests.

use std::time::Duration;

use super::cluster::Cluster;
use super::hardware::{Costs, Hardware};
use super::outcome::{Limits, Record};
use super::workload::Workload;
use crate::trace::{Request, Trace};

/// Requests for each worker, prompt tokens and reply tokens. Between them they tell the costs apart.
const BURSTS: [(usize, usize, usize); 6] =
    [(1, 32, 96), (1, 384, 48), (1, 1536, 48), (8, 32, 64), (4, 640, 48), (2, 128, 64)];
const ROUNDS: usize = 2;
/// In virtual time, so that each burst finds the cluster idle.
const GAP: Duration = Duration::from_secs(100_000);
/// Of no account, so long as each is above zero and in rough proportion.
const UNITS: [f64; 5] = [1e-2, 1e-3, 1e-3, 1e-7, 1e-6];
/// What a CPU worker has been measured to take: 5 ms for 32 MiB.
const COPIED_BYTE: f64 = 0.15e-9;
const SWEEPS: usize = 10_000;

/// The requests of a burst arrive together.
pub fn probes(workers: usize) -> Workload {
    let mut requests = Vec::new();
    for (&(count, prompt_tokens, reply_tokens), burst) in [BURSTS; ROUNDS].as_flattened().iter().zip(0..) {
        for _ in 0..count * workers {
            let blocks = vec![requests.len() as u32];
            requests.push(Request { arrival: GAP * burst, turn: None, prompt_tokens, reply_tokens, blocks });
        }
    }
    Workload::new(&Trace { block_tokens: usize::from(u16::MAX), requests }, None).expect("there are probes")
}

/// The costs with which the simulator comes nearest to the `real` records of `probes`, in relative terms.
pub fn fit(cluster: Cluster, probes: &Workload, real: &[Record]) -> Costs {
    let costs = |multiples: [f64; 5]| {
        let [step, output, token, pair, key] = std::array::from_fn(|term| multiples[term] * UNITS[term]);
        Costs { step, output, token, pair, key, copied_byte: COPIED_BYTE, gpu: cluster.hardware.costs.gpu }
    };
    let real = times(real);
    let relative = |multiples| {
        let cluster =
            Cluster { hardware: Hardware { costs: costs(multiples), ..cluster.hardware }, ..cluster };
        let simulated = cluster.run(probes, probes.as_recorded(), Limits::NONE, usize::MAX);
        Vec::from_iter(times(&simulated.records).iter().zip(&real).map(|(simulated, real)| simulated / real))
    };
    // A burst takes the same steps whatever they cost, so its times are linear in the costs.
    let base = relative([1.0; 5]);
    let columns: [Vec<f64>; 5] = std::array::from_fn(|term| {
        let doubled = relative(std::array::from_fn(|other| if other == term { 2.0 } else { 1.0 }));
        doubled.iter().zip(&base).map(|(doubled, base)| doubled - base).collect()
    });

    // Least squares without negative costs, one at a time.
    let (mut multiples, mut residuals) = ([0.0_f64; 5], vec![1.0; real.len()]);
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    for _ in 0..SWEEPS {
        for (multiple, column) in multiples.iter_mut().zip(&columns) {
            let change = (dot(column, &residuals) / dot(column, column)).max(-*multiple);
            *multiple += change;
            residuals.iter_mut().zip(column).for_each(|(residual, share)| *residual -= change * share);
        }
    }
    costs(multiples)
}

/// For each burst, its requests' total time to the first token, and from there to the last.
fn times(records: &[Record]) -> Vec<f64> {
    let bursts = records.chunk_by(|a, b| a.arrival.at == b.arrival.at);
    let totals = bursts.flat_map(|burst| {
        let total = |time: fn(&Record) -> Option<Duration>| burst.iter().filter_map(time).sum::<Duration>();
        [total(Record::time_to_first_token), total(|record| Some(record.finished? - record.first_token?))]
    });
    totals.map(|total| total.as_secs_f64().max(1e-6)).collect()
}
