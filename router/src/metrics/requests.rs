//! Figures of the requests that came through this router. They add up over routers.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::reply::Work;

/// From a token on a GPU to a long reply on a CPU.
const SECONDS: [f64; 22] = [
    0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0,
    25.0, 50.0, 100.0, 250.0, 1000.0,
];

type Labels<const N: usize> = [(&'static str, String); N];
type Times = Family<Labels<1>, Histogram>;

pub struct Requests {
    ended: Family<Labels<3>, Counter>,
    in_progress: Family<Labels<1>, Gauge>,
    duration: Times,
    waiting: Times,
    first_token: Times,
    inter_token: Times,
    evaluated: Family<Labels<1>, Counter>,
    reused: Family<Labels<1>, Counter>,
    wasted: Family<Labels<1>, Counter>,
    generated: Family<Labels<1>, Counter>,
    failovers: Family<Labels<1>, Counter>,
}

impl Requests {
    pub fn register(registry: &mut Registry) -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        fn times(registry: &mut Registry, name: &str, help: &str) -> Times {
            let times = Times::new_with_constructor(|| Histogram::new(SECONDS));
            registry.register(name, help, times.clone());
            times
        }
        Self {
            ended: add(registry, "requests", "Requests to generate, by how they ended"),
            in_progress: add(registry, "requests_in_progress", "Requests that are waiting or running"),
            duration: times(registry, "request_duration_seconds", "From arrival to the end"),
            waiting: times(
                registry,
                "queue_wait_seconds",
                "Time to the first token, less evaluating the prompt",
            ),
            first_token: times(registry, "time_to_first_token_seconds", "From arrival to the first token"),
            inter_token: times(registry, "inter_token_seconds", "From one token of a reply to the next"),
            evaluated: add(registry, "evaluated_tokens", "Prompt tokens that were evaluated"),
            reused: add(registry, "reused_tokens", "Prompt tokens that came from the cache"),
            wasted: add(
                registry,
                "wasted_tokens",
                "Tokens evaluated again, for want of saved state or after a move",
            ),
            generated: add(registry, "generated_tokens", "Tokens of replies"),
            failovers: add(
                registry,
                "failovers",
                "Replies that went on elsewhere, after a failure or a drain",
            ),
        }
    }

    /// `model` is empty for a request that was refused before one was found.
    pub fn count(&self, model: &str, route: &str, outcome: &str) {
        let labels = [("model", model), ("route", route), ("outcome", outcome)];
        self.ended.get_or_create(&labels.map(|(name, value)| (name, value.to_owned()))).inc();
    }

    pub fn recorder(&self, model: &str) -> Recorder {
        let labels = &[("model", model.to_owned())];
        let in_progress = self.in_progress.get_or_create_owned(labels);
        in_progress.inc();
        Recorder {
            in_progress,
            duration: self.duration.get_or_create_owned(labels),
            waiting: self.waiting.get_or_create_owned(labels),
            first_token: self.first_token.get_or_create_owned(labels),
            inter_token: self.inter_token.get_or_create_owned(labels),
            evaluated: self.evaluated.get_or_create_owned(labels),
            reused: self.reused.get_or_create_owned(labels),
            wasted: self.wasted.get_or_create_owned(labels),
            generated: self.generated.get_or_create_owned(labels),
            failovers: self.failovers.get_or_create_owned(labels),
        }
    }
}

/// One request's hold on its model's series, so that a token costs no look-up. It is in progress until dropped.
pub struct Recorder {
    in_progress: Gauge,
    duration: Histogram,
    waiting: Histogram,
    first_token: Histogram,
    inter_token: Histogram,
    evaluated: Counter,
    reused: Counter,
    wasted: Counter,
    generated: Counter,
    failovers: Counter,
}

impl Recorder {
    pub fn prefilled(&self, work: &Work) {
        self.evaluated.inc_by(work.prompt_tokens.saturating_sub(work.cached_tokens) as u64);
        self.reused.inc_by(work.cached_tokens as u64);
        self.wasted.inc_by(work.matched_tokens.saturating_sub(work.cached_tokens) as u64);
    }

    pub fn first_token(&self, since_arrival: Duration, work: &Work) {
        self.first_token.observe(since_arrival.as_secs_f64());
        self.waiting.observe((since_arrival.as_secs_f64() - work.prompt_ms / 1e3).max(0.0));
    }

    /// For one choice. Gaps are on the worker's clock, so a client that is slow to read does not stretch them.
    pub fn advanced(&self, before: &Work, now: &Work) {
        self.generated.inc_by(now.generated_tokens.saturating_sub(before.generated_tokens) as u64);
        self.wasted.inc_by(now.replayed_tokens.saturating_sub(before.replayed_tokens) as u64);
        self.failovers.inc_by(now.moves.saturating_sub(before.moves) as u64);
        let gaps = now.decode_steps.saturating_sub(before.decode_steps);
        for _ in 0..gaps {
            self.inter_token.observe((now.generation_ms - before.generation_ms) / 1e3 / gaps as f64);
        }
    }

    pub fn ended(self, since_arrival: Duration) {
        self.duration.observe(since_arrival.as_secs_f64());
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.in_progress.dec();
    }
}
