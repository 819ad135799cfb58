//! What a worker keeps of each request, however it ends: a log line, and a span with its phases.
//! It follows the reply's events, and so costs the replica's thread nothing.

use std::time::{Duration, SystemTime};

use reprise_proto::generate_event::Event;
use reprise_proto::{GenerateEvent, GenerateRequest};
use reprise_telemetry::{KeyValue, Span};
use tonic::{Code, Request, Status};
use tracing::info;

/// Ties work to the request that it is for. Both are empty for a hand-over.
#[derive(Clone, Default)]
pub struct Trace {
    pub request_id: String,
    pub span: Span,
}

/// Writes its line when dropped.
pub struct Record {
    pub trace: Trace,
    arrived: SystemTime,
    replica: u32,
    prompt_tokens: usize,
    cached_tokens: u32,
    generated_tokens: u32,
    /// From the end of the prompt to the latest token.
    decoding: Option<(SystemTime, Duration)>,
    ended: Code,
}

impl Record {
    pub fn new(request: &Request<GenerateRequest>) -> Self {
        let GenerateRequest { request_id, replica, prompt, .. } = request.get_ref();
        let span = Span::answering("reprise.v1.Worker/Generate", request);
        Self {
            trace: Trace { request_id: request_id.clone(), span },
            arrived: SystemTime::now(),
            replica: *replica,
            prompt_tokens: prompt.len(),
            cached_tokens: 0,
            generated_tokens: 0,
            decoding: None,
            ended: Code::Cancelled,
        }
    }

    pub fn observe(&mut self, event: &Result<GenerateEvent, Status>) {
        let milliseconds = |count: f64| Duration::from_secs_f64(count / 1e3);
        match event.as_ref().map(|message| &message.event) {
            Ok(Some(Event::Prefilled(prefilled))) => {
                let now = SystemTime::now();
                let admitted = self.arrived.max(now - milliseconds(prefilled.prompt_ms));
                self.trace.span.part("wait", self.arrived, admitted);
                self.trace.span.part("prefill", admitted, now);
                (self.cached_tokens, self.decoding) = (prefilled.cached_tokens, Some((now, Duration::ZERO)));
            }
            Ok(Some(Event::Token(token))) => {
                self.generated_tokens += 1;
                self.decoding.iter_mut().for_each(|(_, time)| *time = milliseconds(token.elapsed_ms));
            }
            Ok(Some(Event::Finished(_))) => self.ended = Code::Ok,
            Ok(_) => {}
            Err(status) => self.refuse(status),
        }
    }

    pub fn refuse(&mut self, status: &Status) {
        self.ended = status.code();
        self.trace.span.fail(format_args!("{:?}", status.code()));
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let Trace { request_id, span } = &self.trace;
        info!(
            id = %request_id.escape_debug(),
            trace_id = span.trace_id(),
            status = ?self.ended,
            replica = self.replica,
            prompt = self.prompt_tokens,
            resumed = self.cached_tokens,
            generated = self.generated_tokens,
            ms = self.arrived.elapsed().unwrap_or_default().as_millis() as u64,
            "reply"
        );
        if let Some((from, time)) = self.decoding {
            span.part("decode", from, SystemTime::now().min(from + time));
        }
        // Not under the names of the conventions, or a trace's tokens would be counted twice.
        span.describe(|| {
            [
                KeyValue::new("reprise.request.id", request_id.clone()),
                KeyValue::new("reprise.prompt_tokens", self.prompt_tokens as i64),
                KeyValue::new("reprise.reused_tokens", i64::from(self.cached_tokens)),
                KeyValue::new("reprise.generated_tokens", i64::from(self.generated_tokens)),
            ]
        });
        span.end();
    }
}
