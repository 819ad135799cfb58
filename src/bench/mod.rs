//! `reprise bench`: its commands, and the values that their flags take.

mod compare;
mod mock_worker;
mod run;
mod sim;

use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;

use crate::shutdown::Shutdown;

const LONGEST_TIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Subcommand)]
pub enum Command {
    /// Put an OpenAI-compatible server under load, and time its replies
    Run(Box<run::Flags>),
    /// Set the JSON files of runs side by side, and fail on a regression
    Compare(compare::Flags),
    /// Simulate a cluster under load, to size it or to compare routing rules
    Sim(Box<sim::Flags>),
    /// Register a worker that computes nothing, for measuring a router on this machine
    MockWorker(mock_worker::Flags),
}

impl Command {
    pub async fn run(self, shutdown: &Shutdown) -> Result<()> {
        match self {
            Self::Run(flags) => run::run(*flags, shutdown).await,
            Self::Compare(flags) => compare::run(flags),
            Self::Sim(flags) => sim::run(*flags, shutdown).await,
            Self::MockWorker(flags) => mock_worker::run(flags, shutdown).await,
        }
    }
}

fn time(text: &str) -> Result<Duration, &'static str> {
    let units = [("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("", 1.0)];
    let seconds = |(unit, seconds)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * seconds);
    let time =
        units.into_iter().find_map(seconds).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero() && *time <= LONGEST_TIME)
        .ok_or("it must be a time such as 250ms, 60s or 5m, above 0 and up to 720h")
}

/// From 0 to 1.
fn percentage(text: &str) -> Result<f64, &'static str> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(percent @ 0.0..=100.0) => Ok(percent / 100.0),
        _ => Err("it must be a percentage, 0 to 100"),
    }
}
