//! The progress bar, which is drawn only on a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};

use super::Pace;
use crate::report::Requests;

const BAR_WIDTH: usize = 20;

pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(duration: Duration, pace: Pace) -> Self {
        // The bar follows the clock, so that it moves while no reply ends.
        let clock = move |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            let filled = (state.elapsed().div_duration_f64(duration).min(1.0) * BAR_WIDTH as f64) as usize;
            let (done, left) = ("█".repeat(filled), "░".repeat(BAR_WIDTH - filled));
            let _ = write!(out, "{done}{left} {}/{}s", state.elapsed().as_secs(), duration.as_secs());
        };
        let style =
            ProgressStyle::with_template("{prefix} {clock} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::no_length().with_style(style.with_key("clock", clock));
        let bar = bar.with_prefix(pace.to_string()).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(250));
        Self(bar)
    }

    pub fn show(&self, requests: &Requests, in_flight: usize) {
        if !self.0.is_hidden() {
            let Requests { succeeded, failed, .. } = requests;
            self.0.set_message(format!("{succeeded} done, {failed} failed, {in_flight} in progress"));
        }
    }
}
