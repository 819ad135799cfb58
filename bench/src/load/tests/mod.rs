//! Whole runs against a mock, on a paused clock: the figures are exact however busy the machine is.

mod mock;
mod reports;
mod scenarios;
mod timing;

use std::time::Duration;

use self::mock::Mock;
use super::{Arrivals, Kind, Limits, Pace, Plan, Sizes};
use crate::report::Report;

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn plan(pace: Pace, seconds: u64) -> Plan {
    Plan {
        model: None,
        context: None,
        extra: Default::default(),
        kind: Kind::Single,
        file: None,
        sizes: sizes("40", "1"),
        chats: None,
        pace: Some(pace),
        arrivals: Arrivals::Even,
        max_in_flight: 1000,
        duration: Duration::from_secs(seconds),
        requests: None,
        timeout: Duration::from_secs(300),
        limits: Limits::default(),
        sweep: false,
        attainment: 0.95,
        seed: 0,
    }
}

fn sizes(prompt: &str, output: &str) -> Sizes {
    Sizes { prompt_tokens: prompt.parse().ok(), output_tokens: output.parse().ok(), ..Sizes::default() }
}

async fn run(mock: &Mock, plan: &Plan) -> Report {
    super::run(mock.clone(), plan, std::future::pending()).await.unwrap()
}

async fn refusal(mock: &Mock, plan: &Plan) -> String {
    super::run(mock.clone(), plan, std::future::pending()).await.unwrap_err().to_string()
}

/// Within a thousandth, which covers the histograms' rounding.
#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert!((value - expected).abs() <= expected / 1000.0, "{value} is not {expected}");
}
