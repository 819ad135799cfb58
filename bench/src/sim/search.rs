//! The highest rate at which enough requests keep within the limits, and the settings that give it.

use super::cluster::Cluster;
use super::outcome::{Limits, Outcome};
use super::workload::Workload;

/// The share of requests that must keep within the limits.
pub const TARGET: f64 = 0.9;
/// A run in which this share of the requests has missed is given up.
const HOPELESS: f64 = 0.2;
const FIRST_STRIDE: f64 = 1.03;
/// The answer is interpolated between two runs whose rates are at most this far apart.
const PRECISION: f64 = 1.031;
/// The search goes no further than this factor from its guess.
const REACH: f64 = 64.0;

#[derive(Clone, Copy)]
pub struct Experiment<'a> {
    pub cluster: Cluster,
    pub workload: &'a Workload,
    pub limits: Limits,
}

pub struct Sustained {
    /// What the schedule was asked for. Sessions that wait for their replies send somewhat less.
    pub offered: f64,
    pub requests_per_second: f64,
    /// Of the nearest run below that rate.
    pub outcome: Outcome,
}

struct Probe {
    rate: f64,
    /// `None` if the run was given up.
    within_limits: Option<f64>,
}

impl Experiment<'_> {
    pub fn run(&self, rate: f64) -> Outcome {
        self.run_until(rate, f64::INFINITY)
    }

    /// `None` if the limits are not kept at any rate tried.
    pub fn sustained(&self, guess: f64) -> Option<Sustained> {
        let (mut good, mut bad) = (None::<(Probe, Outcome)>, None::<Probe>);
        let (mut rate, mut stride) = (guess, FIRST_STRIDE);
        while (guess / REACH..guess * REACH).contains(&rate) {
            let outcome = self.run_until(rate, HOPELESS);
            match (Probe {
                rate,
                within_limits: outcome.is_complete.then(|| outcome.summary().within_limits),
            }) {
                probe if probe.within_limits >= Some(TARGET) => good = Some((probe, outcome)),
                probe => bad = Some(probe),
            }
            rate = match (&good, &bad) {
                (Some((good, _)), Some(bad)) if bad.rate / good.rate <= PRECISION => break,
                (Some((good, _)), Some(bad)) => (good.rate * bad.rate).sqrt(),
                (Some(_), None) => rate * stride,
                (None, _) => rate / stride,
            };
            stride = (stride * stride).min(4.0);
        }
        let (good, outcome) = good?;
        let offered = bad.map_or(good.rate, |bad| crossing(&good, &bad));
        let requests_per_second = outcome.summary().requests_per_second * offered / good.rate;
        Some(Sustained { offered, requests_per_second, outcome })
    }

    /// Changes one of the rule's settings at a time, and keeps what misses least at the best rate so far.
    pub fn tuned(mut self, guess: f64) -> Self {
        let (mut rate, mut searched) = (guess, None);
        for setting in 0.. {
            let Some(variants) = self.cluster.rule.variants(setting) else { break };
            if searched.replace(self.cluster.rule) != searched {
                rate = self.sustained(rate).map_or(rate, |sustained| sustained.offered);
            }
            let mut fewest = (1.0 - TARGET, self);
            for rule in variants.into_iter().filter(|&rule| rule != self.cluster.rule) {
                let variant = Self { cluster: Cluster { rule, ..self.cluster }, ..self };
                let outcome = variant.run_until(rate, fewest.0);
                let misses = 1.0 - outcome.summary().within_limits;
                if outcome.is_complete && misses < fewest.0 {
                    fewest = (misses, variant);
                }
            }
            self = fewest.1;
        }
        self
    }

    fn run_until(&self, rate: f64, share_missed: f64) -> Outcome {
        let schedule = self.workload.schedule(rate, self.cluster.workers, self.cluster.seed);
        let expected = rate * (schedule.measured.end - schedule.measured.start).as_secs_f64();
        self.cluster.run(self.workload, schedule, self.limits, (share_missed * expected) as usize)
    }
}

/// Misses grow about exponentially with the rate. A run that was given up counts as twice hopeless.
fn crossing(good: &Probe, bad: &Probe) -> f64 {
    let misses =
        |probe: &Probe| probe.within_limits.map_or(2.0 * HOPELESS, |share| (1.0 - share).max(1e-3)).ln();
    let share = ((1.0 - TARGET).ln() - misses(good)) / (misses(bad) - misses(good));
    good.rate + share * (bad.rate - good.rate)
}
