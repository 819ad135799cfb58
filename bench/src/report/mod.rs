//! What a run measured, as `--json` stores it, and the ways to show it.

mod chart;
mod compare;
mod figures;
mod html;
mod markdown;
mod series;
mod summary;
mod table;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::compare::{Comparison, Gate};
pub use self::table::{Style, Table};

/// Fields may be added within a format. Those that it has keep their names and meanings.
const FORMAT: u32 = 1;

#[derive(Debug, Deserialize, Serialize)]
pub struct Report {
    format: u32,
    pub settings: Settings,
    /// In a sweep, the highest rate that passed, or else the last one tried.
    #[serde(flatten)]
    pub run: Run,
    pub sweep: Option<Sweep>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Settings {
    pub url: String,
    pub model: String,
    pub scenario: String,
    pub load: String,
    pub limits: Option<String>,
    pub seed: u32,
}

/// Times and tokens are those of the requests that succeeded.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Run {
    /// Until the last request ended. Every rate but the offered one is over this time.
    pub duration_s: f64,
    pub requests: Requests,
    pub tokens: Tokens,
    /// In an open loop.
    pub offered_per_s: Option<f64>,
    pub requests_per_s: f64,
    pub goodput_per_s: f64,
    /// Cached tokens included.
    pub prompt_tokens_per_s: f64,
    pub generation_tokens_per_s: f64,
    pub cache_hit_rate: Option<f64>,
    pub failure_rate: f64,
    /// From the scheduled arrival to the first text, reasoning or tool call.
    pub ttft_ms: Option<Distribution>,
    /// Each request's mean time for a token after its first chunk.
    pub itl_ms: Option<Distribution>,
    /// Every pause between two chunks, whatever they hold.
    pub chunk_gap_ms: Option<Distribution>,
    /// From the scheduled arrival to the end: the wait in the client, and then the service.
    pub request_ms: Option<Distribution>,
    pub client_wait_ms: Option<Distribution>,
    pub service_ms: Option<Distribution>,
    pub finish_reasons: BTreeMap<String, u64>,
    pub failures: BTreeMap<String, Failures>,
    pub timeline: Timeline,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Requests {
    pub sent: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// Those that succeeded within the limits.
    pub good: u64,
    /// Those whose chunks were counted as tokens.
    pub without_usage: u64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Tokens {
    pub prompt: u64,
    pub cached: u64,
    pub generated: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Distribution {
    pub mean: f64,
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Failures {
    pub count: u64,
    pub example: String,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Timeline {
    pub client: Vec<ClientPoint>,
    /// Empty if the server has no metrics.
    pub server: Vec<ServerPoint>,
}

/// Means over the interval that ends `t` seconds into the run.
#[derive(Debug, Deserialize, Serialize)]
pub struct ClientPoint {
    pub t: f64,
    pub prompt_tokens_per_s: f64,
    pub generation_tokens_per_s: f64,
    pub cache_hit_rate: Option<f64>,
    pub in_progress: f64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct ServerPoint {
    pub t: f64,
    pub prompt_tokens_per_s: Option<f64>,
    pub generation_tokens_per_s: Option<f64>,
    pub cache_use: Option<f64>,
    pub running: Option<f64>,
    pub waiting: Option<f64>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Sweep {
    pub highest_rate: Option<f64>,
    pub lowest_failed_rate: Option<f64>,
    pub attainment: f64,
    pub steps: Vec<Step>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Step {
    pub rate: f64,
    pub passed: bool,
    /// The share of the requests sent.
    pub within_limits: f64,
    pub requests: Requests,
    pub requests_per_s: f64,
    pub ttft_ms: Option<Distribution>,
    pub itl_ms: Option<Distribution>,
    pub request_ms: Option<Distribution>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Report {
    pub fn new(settings: Settings, run: Run, sweep: Option<Sweep>) -> Self {
        Self { format: FORMAT, settings, run, sweep }
    }

    pub fn read(path: &Path) -> Result<Self, Error> {
        let failed = |reason: String| Error(format!("cannot read {}: {reason}", path.display()));
        let text = crate::text_file::read(path).map_err(|error| failed(error.to_string()))?;
        let foreign = |error| failed(format!("it is not from `reprise bench run --json`: {error}"));
        let json: serde_json::Value = serde_json::from_str(&text).map_err(foreign)?;
        match json["format"].as_u64() {
            Some(format) if format > FORMAT.into() => {
                Err(failed(format!("format {format} needs a later reprise")))
            }
            _ => serde_json::from_value(json).map_err(foreign),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report is plain JSON") + "\n"
    }
}
