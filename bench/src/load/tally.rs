//! Adds requests up as they end, in memory that does not grow with their number.

use std::time::Duration;

use hdrhistogram::Histogram;
use tokio::time::Instant;

use super::Limits;
use super::exchange::{Reply, Sample};
use super::timeline::Buckets;
use crate::report::{Distribution, Failures, Requests, Run};

const MAX_FINISH_REASONS: usize = 16;

pub struct Tally {
    start: Instant,
    end: Instant,
    limits: Limits,
    run: Run,
    knows_cached: bool,
    ttft: Times,
    itl: Times,
    chunk_gap: Times,
    request: Times,
    client_wait: Times,
    service: Times,
    buckets: Buckets,
}

impl Tally {
    pub fn new(start: Instant, interval: Duration, limits: Limits) -> Self {
        Self {
            start,
            end: start,
            limits,
            run: Run::default(),
            knows_cached: false,
            ttft: Times::new(),
            itl: Times::new(),
            chunk_gap: Times::new(),
            request: Times::new(),
            client_wait: Times::new(),
            service: Times::new(),
            buckets: Buckets::new(start, interval),
        }
    }

    pub fn counts(&self) -> &Requests {
        &self.run.requests
    }

    pub fn add(&mut self, sample: &Sample) {
        self.end = self.end.max(sample.ended);
        self.run.requests.sent += 1;
        self.client_wait.add(sample.sent - sample.scheduled);
        self.buckets.add(sample);
        match &sample.outcome {
            Ok(reply) => self.add_reply(sample, reply),
            Err(failure) => {
                self.run.requests.failed += 1;
                let first = || Failures { count: 0, example: failure.message.clone() };
                self.run.failures.entry(failure.kind.clone()).or_insert_with(first).count += 1;
            }
        }
    }

    fn add_reply(&mut self, sample: &Sample, reply: &Reply) {
        let (ttft, itl) = (reply.chunks[0] - sample.scheduled, reply.inter_token_time());
        let whole = sample.ended - sample.scheduled;
        self.ttft.add(ttft);
        itl.into_iter().for_each(|time| self.itl.add(time));
        reply.chunks.array_windows().for_each(|&[last, next]| self.chunk_gap.add(next - last));
        self.request.add(whole);
        self.service.add(sample.ended - sample.sent);

        let Run { requests, tokens, finish_reasons, .. } = &mut self.run;
        let Limits { ttft: most_ttft, itl: most_itl, request: most_whole } = self.limits;
        let checks = [(ttft, most_ttft), (itl.unwrap_or_default(), most_itl), (whole, most_whole)];
        requests.succeeded += 1;
        requests.good +=
            u64::from(checks.iter().all(|&(time, limit)| limit.is_none_or(|limit| time <= limit)));
        requests.without_usage += u64::from(reply.output_tokens.is_none());
        tokens.prompt = tokens.prompt.saturating_add(reply.prompt_tokens.unwrap_or(0));
        tokens.generated = tokens.generated.saturating_add(reply.generated());
        tokens.cached = tokens.cached.saturating_add(reply.cached_tokens.unwrap_or(0));
        self.knows_cached |= reply.cached_tokens.is_some() && tokens.prompt > 0;
        let has_place = |reason: &&String| {
            finish_reasons.len() < MAX_FINISH_REASONS || finish_reasons.contains_key(*reason)
        };
        let reason = reply.finish_reason.as_ref().filter(has_place).map_or("other", String::as_str);
        *finish_reasons.entry(reason.into()).or_default() += 1;
    }

    /// `offered_for` is the span of an open loop's schedule.
    pub fn finish(self, offered_for: Option<Duration>) -> Run {
        let span = (self.end - self.start).max(offered_for.unwrap_or_default());
        let per =
            |count: u64, span: Duration| if span.is_zero() { 0.0 } else { count as f64 / span.as_secs_f64() };
        let Run { requests, tokens, .. } = self.run;
        Run {
            duration_s: span.as_secs_f64(),
            offered_per_s: offered_for.map(|span| per(requests.sent, span)),
            requests_per_s: per(requests.succeeded, span),
            goodput_per_s: per(requests.good, span),
            prompt_tokens_per_s: per(tokens.prompt, span),
            generation_tokens_per_s: per(tokens.generated, span),
            // Some servers give the count only when it is not zero, so all prompts are counted.
            cache_hit_rate: self.knows_cached.then(|| tokens.cached as f64 / tokens.prompt as f64),
            failure_rate: requests.failed as f64 / requests.sent.max(1) as f64,
            ttft_ms: self.ttft.distribution(),
            itl_ms: self.itl.distribution(),
            chunk_gap_ms: self.chunk_gap.distribution(),
            request_ms: self.request.distribution(),
            client_wait_ms: self.client_wait.distribution(),
            service_ms: self.service.distribution(),
            timeline: self.buckets.finish(span),
            ..self.run
        }
    }
}

/// In microseconds, to four digits.
struct Times(Histogram<u64>);

impl Times {
    fn new() -> Self {
        Self(Histogram::new(4).expect("four digits are within the library's five"))
    }

    fn add(&mut self, time: Duration) {
        self.0.record(time.as_micros() as u64).expect("the histogram grows as needed");
    }

    fn distribution(&self) -> Option<Distribution> {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / 1e3;
        let mean = self.0.mean().round() / 1e3;
        (!self.0.is_empty()).then(|| Distribution {
            mean,
            p50: at(0.5),
            p95: at(0.95),
            p99: at(0.99),
            max: at(1.0),
        })
    }
}
