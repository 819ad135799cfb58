//! Spans, and the W3C headers that join them across processes.

use std::time::SystemTime;

use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{SpanBuilder, SpanKind, Status, TraceContextExt, Tracer};
use opentelemetry::{Array, Context, KeyValue, Value};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tonic::codegen::http::{HeaderMap, HeaderName};
use tonic::metadata::MetadataMap;

use crate::export::TRACER;

/// Clones share it, and it ends with the last of them or at [`end`](Self::end). While tracing is off it is
/// empty, and each method is one branch.
#[derive(Clone, Default)]
pub struct Span(Option<Context>);

impl Span {
    /// For handling a request, within its caller's trace if `headers` name one.
    pub fn serving(name: &'static str, headers: &HeaderMap) -> Self {
        Self(TRACER.get().map(|tracer| {
            let caller = TraceContextPropagator::new().extract(&Headers(headers));
            let span = SpanBuilder::from_name(name).with_kind(SpanKind::Server);
            caller.with_span(tracer.build_with_context(span, &caller))
        }))
    }

    /// For a gRPC call, and the call with the headers that carry the trace on.
    pub fn calling<T>(&self, name: &'static str, message: T) -> (Self, tonic::Request<T>) {
        let span = self.start(|| SpanBuilder::from_name(name).with_kind(SpanKind::Client));
        let mut request = tonic::Request::new(message);
        if let Some(context) = &span.0 {
            let mut headers = Headers(HeaderMap::new());
            TraceContextPropagator::new().inject_context(context, &mut headers);
            *request.metadata_mut() = MetadataMap::from_headers(headers.0);
            span.describe(|| rpc(name));
        }
        (span, request)
    }

    /// The other end of [`calling`](Self::calling).
    pub fn answering<T>(name: &'static str, request: &tonic::Request<T>) -> Self {
        let span = Self::serving(name, request.metadata().as_ref());
        span.describe(|| rpc(name));
        span
    }

    pub fn child(&self, name: &'static str) -> Self {
        self.start(|| SpanBuilder::from_name(name))
    }

    /// Records a part that was timed elsewhere.
    pub fn part(&self, name: &'static str, from: SystemTime, to: SystemTime) {
        if let Some(context) = self.start(|| SpanBuilder::from_name(name).with_start_time(from)).0 {
            context.span().end_with_timestamp(to);
        }
    }

    /// `attributes` is called only if the span will be exported.
    pub fn describe<A: IntoIterator<Item = KeyValue>>(&self, attributes: impl FnOnce() -> A) {
        self.recording().inspect(|context| context.span().set_attributes(attributes()));
    }

    pub fn rename(&self, name: impl FnOnce() -> String) {
        self.recording().inspect(|context| context.span().update_name(name()));
    }

    /// `kind` is a code and not a message, since those may quote the request.
    pub fn fail(&self, kind: impl std::fmt::Display) {
        self.describe(|| [KeyValue::new("error.type", kind.to_string())]);
        self.recording().inspect(|context| context.span().set_status(Status::error("")));
    }

    pub fn end(&self) {
        self.0.iter().for_each(|context| context.span().end());
    }

    /// For the log, if the span will be exported.
    pub fn trace_id(&self) -> Option<String> {
        self.recording().map(|context| context.span().span_context().trace_id().to_string())
    }

    fn recording(&self) -> Option<&Context> {
        self.0.as_ref().filter(|context| context.span().is_recording())
    }

    fn start(&self, span: impl FnOnce() -> SpanBuilder) -> Self {
        let within = self.0.as_ref().zip(TRACER.get());
        Self(within.map(|(parent, tracer)| parent.with_span(tracer.build_with_context(span(), parent))))
    }
}

/// An attribute whose value is an array.
pub fn list(name: &'static str, items: &[&'static str]) -> KeyValue {
    KeyValue::new(name, Value::Array(Array::String(items.iter().map(|&item| item.into()).collect())))
}

fn rpc(method: &'static str) -> [KeyValue; 2] {
    [KeyValue::new("rpc.system.name", "grpc"), KeyValue::new("rpc.method", method)]
}

struct Headers<T>(T);

impl Extractor for Headers<&HeaderMap> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

impl Injector for Headers<HeaderMap> {
    fn set(&mut self, name: &str, value: String) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.try_into()) {
            self.0.insert(name, value);
        }
    }
}
