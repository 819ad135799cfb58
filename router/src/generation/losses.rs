//! The workers that have failed under one request. They are counted over all its choices, so that a
//! request which kills its worker cannot go on to kill them all.

use std::time::{Duration, Instant};

use tonic::Status;

use crate::cluster::Target;

const MAX_LOSSES: usize = 3;
/// A reply that is still being written this long after a loss has shown that it was not the cause.
const FORGIVEN_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Losses(Vec<(Target, Status)>);

impl Losses {
    /// `writing_since` is when the reply had its first token from this worker.
    pub fn record(&mut self, target: &Target, status: Status, writing_since: Option<Instant>) {
        if self.includes(target) {
            return;
        }
        if writing_since.is_some_and(|since| since.elapsed() >= FORGIVEN_AFTER) {
            self.0.clear();
        }
        self.0.push((target.clone(), status));
    }

    pub fn includes(&self, target: &Target) -> bool {
        self.0.iter().any(|(lost, _)| lost.shares_worker(target))
    }

    pub fn are_too_many(&self) -> bool {
        self.0.len() >= MAX_LOSSES
    }

    /// To follow an error's message.
    pub fn causes(&self) -> String {
        let cause = |(target, status): &(Target, Status)| {
            format!("; worker {:?} failed: {}", target.worker.name, status.message())
        };
        self.0.iter().map(cause).collect()
    }
}
