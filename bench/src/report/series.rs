//! What the charts show.

use super::{ClientPoint, ServerPoint, Timeline};

pub struct Chart {
    pub title: &'static str,
    pub unit: &'static str,
    /// None is empty.
    pub lines: Vec<Line>,
}

pub struct Line {
    pub label: &'static str,
    /// Seconds and values.
    pub points: Vec<(f64, f64)>,
}

impl Chart {
    /// A little above the highest point.
    pub fn top(&self) -> f64 {
        let highest =
            self.lines.iter().flat_map(|line| &line.points).map(|point| point.1).fold(1.0, f64::max);
        if self.unit == "%" { highest.max(100.0) } else { 1.1 * highest }
    }
}

impl Timeline {
    pub(super) fn charts(&self) -> Vec<Chart> {
        let client = |label, value: fn(&ClientPoint) -> Option<f64>| Line {
            label,
            points: self.client.iter().filter_map(|point| Some((point.t, value(point)?))).collect(),
        };
        let server = |label, value: fn(&ServerPoint) -> Option<f64>| Line {
            label,
            points: self.server.iter().filter_map(|point| Some((point.t, value(point)?))).collect(),
        };
        let chart = |title, unit, mut lines: Vec<Line>| {
            lines.retain(|line| !line.points.is_empty());
            (!lines.is_empty()).then_some(Chart { title, unit, lines })
        };
        let prompt = vec![
            client("client: cached or not", |point| Some(point.prompt_tokens_per_s)),
            server("server: processed", |point| point.prompt_tokens_per_s),
        ];
        let generation = vec![
            client("client: received", |point| Some(point.generation_tokens_per_s)),
            server("server: generated", |point| point.generation_tokens_per_s),
        ];
        let cache = vec![
            client("client: hit rate", |point| Some(100.0 * point.cache_hit_rate?)),
            server("server: memory in use", |point| Some(100.0 * point.cache_use?)),
        ];
        let requests = vec![
            client("client: sent and not ended", |point| Some(point.in_progress)),
            server("server: running", |point| point.running),
            server("server: waiting", |point| point.waiting),
        ];
        let charts = [
            chart("Prompt rate", "tokens/s", prompt),
            chart("Generation rate", "tokens/s", generation),
            chart("Cache use", "%", cache),
            chart("Requests in progress", "requests", requests),
        ];
        charts.into_iter().flatten().collect()
    }
}
