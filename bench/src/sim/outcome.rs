//! What became of the requests of one run.

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::workload::Arrival;

/// A request is served well if it keeps within both.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub first_token: Duration,
    /// The mean over its later tokens.
    pub per_token: Duration,
}

impl Limits {
    pub const NONE: Self = Self { first_token: Duration::MAX, per_token: Duration::MAX };
}

/// Tokens are simulated ones.
pub struct Record {
    pub arrival: Arrival,
    pub router: usize,
    pub prompt_tokens: usize,
    pub reply_tokens: usize,
    pub cached_tokens: usize,
    /// Both stay `None` if every queue was full.
    pub first_token: Option<Duration>,
    pub finished: Option<Duration>,
}

impl Record {
    pub fn new(arrival: Arrival, router: usize, prompt_tokens: usize, reply_tokens: usize) -> Self {
        Self {
            arrival,
            router,
            prompt_tokens,
            reply_tokens,
            cached_tokens: 0,
            first_token: None,
            finished: None,
        }
    }

    pub fn time_to_first_token(&self) -> Option<Duration> {
        Some(self.first_token? - self.arrival.at)
    }

    pub fn time_per_token(&self, scale: usize) -> Option<Duration> {
        (self.finished? - self.first_token?).checked_div(((self.reply_tokens - 1) * scale) as u32)
    }
}

pub struct Outcome {
    /// In order of arrival.
    pub records: Vec<Record>,
    pub measured: Range<Duration>,
    pub misses: usize,
    /// False if the run was given up as hopeless.
    pub is_complete: bool,
    limits: Limits,
    scale: usize,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Summary {
    pub requests: usize,
    pub requests_per_second: f64,
    /// The share of requests that kept within the limits.
    pub within_limits: f64,
    /// The share of prompt tokens that were not evaluated.
    pub hit_rate: f64,
    pub ttft_ms: Spread,
    pub tpot_ms: Spread,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Spread {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
}

impl Spread {
    /// In milliseconds.
    pub fn of(times: impl Iterator<Item = Duration>) -> Self {
        let mut times = Vec::from_iter(times.map(|time| 1e3 * time.as_secs_f64()));
        times.sort_by(f64::total_cmp);
        let at = |percent: usize| times.get(times.len() * percent / 100).copied().unwrap_or(0.0);
        Self {
            mean: times.iter().sum::<f64>() / times.len().max(1) as f64,
            p50: at(50),
            p90: at(90),
            p99: at(99),
        }
    }
}

impl Outcome {
    pub fn new(measured: Range<Duration>, limits: Limits, scale: usize) -> Self {
        Self { records: Vec::new(), measured, misses: 0, is_complete: false, limits, scale }
    }

    /// Call once for each request, when it has ended or been refused.
    pub fn judge(&mut self, id: usize) {
        let record = &self.records[id];
        let is_good = record.time_to_first_token().is_some_and(|time| time <= self.limits.first_token)
            && record.time_per_token(self.scale).is_none_or(|time| time <= self.limits.per_token);
        self.misses += usize::from(!is_good && self.measured.contains(&record.arrival.at));
    }

    pub fn summary(&self) -> Summary {
        let records = || self.records.iter().filter(|record| self.measured.contains(&record.arrival.at));
        let sum = |tokens: fn(&Record) -> usize| records().map(tokens).sum::<usize>() as f64;
        let requests = records().count();
        Summary {
            requests,
            requests_per_second: requests as f64 / (self.measured.end - self.measured.start).as_secs_f64(),
            within_limits: 1.0 - self.misses as f64 / requests.max(1) as f64,
            hit_rate: sum(|record| record.cached_tokens) / sum(|record| record.prompt_tokens).max(1.0),
            ttft_ms: Spread::of(records().filter_map(Record::time_to_first_token)),
            tpot_ms: Spread::of(records().filter_map(|record| record.time_per_token(self.scale))),
        }
    }
}
