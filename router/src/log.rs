//! What is kept of each request, however it ends: a log line, a span and its share of the metrics.
//! None of them holds the request's text.

use std::sync::Arc;
use std::time::Instant;

use axum::http::HeaderMap;
use reprise_telemetry::{KeyValue, Span};
use tracing::info;

use crate::metrics::{Metrics, Recorder};
use crate::reply::{Output, Work};
use crate::request::Settings;

const CANCELLED: &str = "cancelled";

/// Writes its line when dropped.
pub struct RequestLog {
    request_id: String,
    route: &'static str,
    started: Instant,
    metrics: Arc<Metrics>,
    /// Once the request has been found valid.
    model: Option<(String, Recorder)>,
    has_begun: bool,
    finish_reasons: Vec<&'static str>,
    pub tenant: String,
    pub span: Span,
    /// A finish reason or an error's code.
    pub outcome: &'static str,
    pub work: Work,
}

impl RequestLog {
    pub fn new(request_id: String, route: &'static str, headers: &HeaderMap, metrics: Arc<Metrics>) -> Self {
        let span = Span::serving(operation(route), headers);
        span.describe(|| {
            [
                KeyValue::new("gen_ai.operation.name", operation(route)),
                KeyValue::new("gen_ai.provider.name", "reprise"),
                KeyValue::new("http.request.method", "POST"),
                KeyValue::new("http.route", route),
                KeyValue::new("reprise.request.id", request_id.clone()),
            ]
        });
        Self {
            request_id,
            route,
            started: Instant::now(),
            metrics,
            model: None,
            has_begun: false,
            finish_reasons: Vec::new(),
            tenant: String::new(),
            span,
            outcome: CANCELLED,
            work: Work::default(),
        }
    }

    pub fn accept(&mut self, model: &str, settings: &Settings, choices: usize) {
        self.model = Some((model.to_owned(), self.metrics.requests.recorder(model)));
        self.span.rename(|| format!("{} {model}", operation(self.route)));
        self.span.describe(|| {
            let known = [
                KeyValue::new("gen_ai.request.model", model.to_owned()),
                KeyValue::new("gen_ai.response.model", model.to_owned()),
                KeyValue::new("gen_ai.request.stream", settings.stream),
                KeyValue::new("gen_ai.request.choice.count", choices as i64),
            ];
            let limit = |limit| KeyValue::new("gen_ai.request.max_tokens", i64::from(limit));
            known.into_iter().chain(settings.max_tokens.map(limit))
        });
    }

    /// Takes each output of each choice, with that choice's work before and after it.
    pub fn observe(&mut self, output: Option<&Output>, leads: bool, before: &Work, now: &Work) {
        let Some((_, recorder)) = &self.model else { return };
        recorder.advanced(before, now);
        match output {
            Some(Output::Progress(progress)) if leads && progress.processed == progress.total => {
                recorder.prefilled(now)
            }
            Some(Output::End(ending)) => self.finish_reasons.push(ending.finish.reason()),
            _ => {}
        }
        if now.generated_tokens > 0 && !std::mem::replace(&mut self.has_begun, true) {
            let elapsed = self.started.elapsed();
            recorder.first_token(elapsed, now);
            self.span
                .describe(|| [KeyValue::new("gen_ai.response.time_to_first_chunk", elapsed.as_secs_f64())]);
        }
    }

    fn end_span(&self) {
        self.span.describe(|| {
            [
                KeyValue::new("gen_ai.usage.input_tokens", self.work.prompt_tokens as i64),
                KeyValue::new("gen_ai.usage.cache_read.input_tokens", self.work.cached_tokens as i64),
                KeyValue::new("gen_ai.usage.output_tokens", self.work.generated_tokens as i64),
                reprise_telemetry::list("gen_ai.response.finish_reasons", &self.finish_reasons),
                KeyValue::new("reprise.tenant", self.tenant.clone()),
                KeyValue::new("reprise.outcome", self.outcome),
            ]
        });
        if self.outcome != CANCELLED && !self.finish_reasons.contains(&self.outcome) {
            self.span.fail(self.outcome);
        }
        self.span.end();
    }
}

impl Drop for RequestLog {
    fn drop(&mut self) {
        let (model, recorder) = self.model.take().unzip();
        recorder.into_iter().for_each(|recorder| recorder.ended(self.started.elapsed()));
        self.metrics.requests.count(model.as_deref().unwrap_or_default(), self.route, self.outcome);
        info!(
            id = %self.request_id,
            trace_id = self.span.trace_id(),
            route = %self.route,
            tenant = self.tenant,
            model,
            outcome = %self.outcome,
            worker = self.work.worker,
            replica = self.work.replica,
            prompt = self.work.prompt_tokens,
            expected = self.work.expected_tokens,
            matched = self.work.matched_tokens,
            resumed = self.work.cached_tokens,
            miss = self.work.miss_reason(),
            generated = self.work.generated_tokens,
            moves = Some(self.work.moves).filter(|&moves| moves > 0),
            ms = self.started.elapsed().as_millis() as u64,
            "request"
        );
        self.end_span();
    }
}

/// As OpenTelemetry's conventions for generative AI name it.
fn operation(route: &str) -> &'static str {
    match route {
        "/v1/completions" | "/completion" => "text_completion",
        _ => "chat",
    }
}
