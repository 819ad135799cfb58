//! The server's view over time, from its Prometheus metrics: reprise's, llama-server's or vLLM's.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior};

use super::endpoint::Endpoint;
use super::probe::get;
use crate::report::ServerPoint;

const EVALUATED: &[&str] =
    &["reprise_replica_prefill_tokens_total", "llamacpp:prompt_tokens_total", "vllm:prompt_tokens_total"];
const GENERATED: &[&str] = &[
    "reprise_replica_decode_tokens_total",
    "llamacpp:tokens_predicted_total",
    "vllm:generation_tokens_total",
];
const CACHE_USE: &[&str] = &["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"];
const RUNNING: &[&str] =
    &["reprise_replica_running_requests", "llamacpp:requests_processing", "vllm:num_requests_running"];
const WAITING: &[&str] =
    &["reprise_replica_waiting_requests", "llamacpp:requests_deferred", "vllm:num_requests_waiting"];

#[derive(Default, PartialEq)]
struct Reading {
    evaluated: Option<f64>,
    generated: Option<f64>,
    cache_use: Option<f64>,
    running: Option<f64>,
    waiting: Option<f64>,
}

pub struct Scraper {
    stop: oneshot::Sender<()>,
    readings: JoinHandle<Vec<(Instant, Reading)>>,
}

impl Scraper {
    /// A server that has no metrics for the first reading is not asked again.
    pub async fn start(endpoint: Arc<dyn Endpoint>, interval: Duration) -> Self {
        let mut readings = Vec::from_iter(read(&*endpoint).await);
        let (stop, stopped) = oneshot::channel();
        let readings = tokio::spawn(async move {
            let mut ticks = tokio::time::interval_at(Instant::now() + interval, interval);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let scrape = async {
                while !readings.is_empty() {
                    ticks.tick().await;
                    readings.extend(read(&*endpoint).await);
                }
            };
            tokio::select! { () = scrape => {}, _ = stopped => {} }
            readings
        });
        Self { stop, readings }
    }

    pub async fn finish(self, start: Instant) -> Vec<ServerPoint> {
        drop(self.stop);
        let readings = self.readings.await.unwrap_or_default();
        let points = readings.array_windows().map(|[(then, before), (now, reading)]| {
            // A counter falls when its process restarts.
            let rate = |before: Option<f64>, after: Option<f64>| {
                Some((after? - before?) / (*now - *then).as_secs_f64())
                    .filter(|rate| (0.0..f64::INFINITY).contains(rate))
            };
            ServerPoint {
                t: (*now - start).as_secs_f64(),
                prompt_tokens_per_s: rate(before.evaluated, reading.evaluated),
                generation_tokens_per_s: rate(before.generated, reading.generated),
                cache_use: reading.cache_use,
                running: reading.running,
                waiting: reading.waiting,
            }
        });
        points.collect()
    }
}

async fn read(endpoint: &dyn Endpoint) -> Option<(Instant, Reading)> {
    let page = String::from_utf8(get(endpoint, "/metrics").await.ok()?).ok()?;
    let is_of_memory = |line: &&str| !line.contains("tier=") || line.contains(r#"tier="memory""#);
    let samples = Vec::from_iter(page.lines().filter(is_of_memory).filter_map(sample));
    let values = |names: &[&str]| {
        let name = names.iter().find(|name| samples.iter().any(|sample| sample.0 == **name))?;
        Some(Vec::from_iter(samples.iter().filter(|sample| sample.0 == *name).map(|sample| sample.1)))
    };
    let sum = |names: &[&str]| values(names).map(|values| values.iter().sum::<f64>());
    let mean = |names: &[&str]| Some(sum(names)? / values(names)?.len() as f64);
    let own_cache_use = || {
        Some(sum(&["reprise_replica_cache_used_bytes"])? / sum(&["reprise_replica_cache_capacity_bytes"])?)
    };
    let reading = Reading {
        evaluated: sum(EVALUATED),
        generated: sum(GENERATED),
        cache_use: own_cache_use().filter(|share| share.is_finite()).or_else(|| mean(CACHE_USE)),
        running: sum(RUNNING),
        waiting: sum(WAITING).map(|waiting| waiting + sum(&["reprise_queued_requests"]).unwrap_or(0.0)),
    };
    (reading != Reading::default()).then(|| (Instant::now(), reading))
}

/// The name and value in a line such as `name{label="a b"} 1.5 TIMESTAMP`.
fn sample(line: &str) -> Option<(&str, f64)> {
    let (name, rest) = line.split_at(line.find(['{', ' '])?);
    let after_labels = rest.rsplit_once('}').map_or(rest, |(_, after)| after);
    let value: f64 = after_labels.split_whitespace().next()?.parse().ok()?;
    value.is_finite().then_some((name, value))
}
