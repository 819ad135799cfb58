//! A report's figures by name, for tables and comparisons.

use super::table::{number, or_dash, percent};
use super::{Distribution, Report, Run};

pub struct Figure {
    /// Its place in the JSON, such as `ttft_ms.p50`.
    pub key: String,
    pub label: String,
    pub value: Option<f64>,
    pub more_is_better: bool,
    /// From 0 to 1.
    pub is_share: bool,
}

impl Figure {
    pub fn show(&self) -> String {
        or_dash(self.value, if self.is_share { percent } else { number })
    }
}

pub const STATISTICS: [&str; 4] = ["mean", "p50", "p95", "p99"];

impl Distribution {
    pub(super) fn statistics(self) -> [f64; 4] {
        [self.mean, self.p50, self.p95, self.p99]
    }
}

impl Run {
    /// Keys, labels and times.
    pub(super) fn times(&self) -> [(&str, &str, Option<Distribution>); 4] {
        [
            ("ttft_ms", "First token", self.ttft_ms),
            ("itl_ms", "Inter-token", self.itl_ms),
            ("chunk_gap_ms", "Between chunks", self.chunk_gap_ms),
            ("request_ms", "Request", self.request_ms),
        ]
    }

    pub(super) fn rates(&self) -> Vec<Figure> {
        vec![
            rate("requests_per_s", "Requests/s", Some(self.requests_per_s)),
            rate("goodput_per_s", "Goodput, requests/s", Some(self.goodput_per_s)),
            rate("prompt_tokens_per_s", "Prompt tokens/s", Some(self.prompt_tokens_per_s)),
            rate("generation_tokens_per_s", "Generation tokens/s", Some(self.generation_tokens_per_s)),
            Figure { is_share: true, ..rate("cache_hit_rate", "Cache hit rate", self.cache_hit_rate) },
            Figure {
                is_share: true,
                more_is_better: false,
                ..rate("failure_rate", "Failed", Some(self.failure_rate))
            },
        ]
    }
}

impl Report {
    /// The same keys in the same order for every report.
    pub(super) fn figures(&self) -> Vec<Figure> {
        let highest = self.sweep.as_ref().and_then(|sweep| sweep.highest_rate);
        let mut figures = vec![rate("sweep.highest_rate", "Highest rate, requests/s", highest)];
        figures.extend(self.run.rates());
        for (key, label, times) in self.run.times() {
            figures.extend(STATISTICS.iter().enumerate().map(|(index, statistic)| Figure {
                key: format!("{key}.{statistic}"),
                label: format!("{label}, {statistic}, ms"),
                value: times.map(|times| times.statistics()[index]),
                more_is_better: false,
                is_share: false,
            }));
        }
        figures
    }
}

fn rate(key: &str, label: &str, value: Option<f64>) -> Figure {
    Figure { key: key.into(), label: label.into(), value, more_is_better: true, is_share: false }
}
