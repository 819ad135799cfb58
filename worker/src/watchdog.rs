//! Tells a stuck engine from a slow one, by how long its earlier steps took.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A token costs more deep in a context, or on a busy machine, than it did before.
const SLACK: f64 = 10.0;
/// Until a step has been timed.
const ASSUMED_SECONDS_PER_TOKEN: f64 = 1.0;
/// For each step, so that one hiccup does not count for ever.
const DECAY: f64 = 0.99;

/// Kept by a replica's thread, and read from outside it. Clones share it.
#[derive(Clone, Default)]
pub struct Watchdog(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// When the work under way should be done.
    due: Option<Instant>,
    slowest_seconds_per_token: Option<f64>,
}

impl Watchdog {
    pub fn begin(&self, tokens: usize, now: Instant) {
        let mut state = self.state();
        let each = state.slowest_seconds_per_token.unwrap_or(ASSUMED_SECONDS_PER_TOKEN);
        state.due = Some(now + Duration::from_secs_f64(SLACK * each * tokens as f64));
    }

    /// Work is on its way to a thread that may be at rest.
    pub fn expect(&self, now: Instant) {
        self.state().due.get_or_insert(now);
    }

    pub fn measure(&self, tokens: usize, elapsed: Duration) {
        let slowest = &mut self.state().slowest_seconds_per_token;
        *slowest = Some((elapsed.as_secs_f64() / tokens as f64).max(DECAY * slowest.unwrap_or(0.0)));
    }

    pub fn rest(&self) {
        self.state().due = None;
    }

    pub fn overdue(&self, now: Instant) -> Duration {
        self.state().due.map_or(Duration::ZERO, |due| now.saturating_duration_since(due))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder of the lock panics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_ten_minutes_is_overdue_on_a_fast_engine_but_not_on_a_slow_or_new_one() {
        let start = Instant::now();
        let later = start + Duration::from_secs(600);
        for (earlier_step_ms, is_overdue) in [(Some(10), true), (Some(8000), false), (None, false)] {
            let watchdog = Watchdog::default();
            earlier_step_ms.inspect(|&ms| watchdog.measure(8, Duration::from_millis(ms)));
            watchdog.begin(512, start);
            assert_eq!(!watchdog.overdue(later).is_zero(), is_overdue);
            watchdog.rest();
            assert!(watchdog.overdue(later).is_zero());
        }
    }
}
