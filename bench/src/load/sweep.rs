//! Searches for the highest rate that meets the limits: doubles or halves until one rate has passed and
//! one has failed, and then narrows the gap.

use crate::report::{self, Run, Step};

const MAX_STEPS: usize = 16;
const MAX_HALVINGS: usize = 6;
/// The search ends once a failed rate is within this factor of one that passed.
const PRECISION: f64 = 1.1;

pub struct Sweep {
    first: f64,
    attainment: f64,
    steps: Vec<Step>,
    /// That of the highest rate that passed, or else of the latest step.
    best: Run,
}

impl Sweep {
    pub fn new(first: f64, attainment: f64) -> Self {
        Self { first, attainment, steps: Vec::new(), best: Run::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn next_rate(&self) -> Option<f64> {
        match (self.latest(true), self.latest(false)) {
            _ if self.steps.len() == MAX_STEPS => None,
            (None, None) => Some(self.first),
            (Some(passed), None) => Some(passed * 2.0),
            (None, Some(failed)) => (self.steps.len() <= MAX_HALVINGS).then_some(failed / 2.0),
            (Some(passed), Some(failed)) => (failed > passed * PRECISION).then(|| (passed * failed).sqrt()),
        }
    }

    pub fn record(&mut self, rate: f64, run: Run) {
        let within_limits = run.requests.good as f64 / run.requests.sent.max(1) as f64;
        let passed = within_limits >= self.attainment;
        let Run { requests, requests_per_s, ttft_ms, itl_ms, request_ms, .. } = run;
        let step =
            Step { rate, passed, within_limits, requests, requests_per_s, ttft_ms, itl_ms, request_ms };
        if passed || self.latest(true).is_none() {
            self.best = run;
        }
        self.steps.push(step);
    }

    pub fn finish(self) -> (Run, report::Sweep) {
        let (highest_rate, lowest_failed_rate) = (self.latest(true), self.latest(false));
        (
            self.best,
            report::Sweep {
                highest_rate,
                lowest_failed_rate,
                attainment: self.attainment,
                steps: self.steps,
            },
        )
    }

    /// Each step lies between the bounds so far, so the latest is the tightest.
    fn latest(&self, passed: bool) -> Option<f64> {
        self.steps.iter().rfind(|step| step.passed == passed).map(|step| step.rate)
    }
}
