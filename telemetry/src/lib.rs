//! Logs and traces. Neither ever holds the text of a request.
//!
//! Log lines are `tracing` events. Spans are made apart from them, with [`Span`], so that a trace holds
//! only what was put there on purpose.

#![forbid(unsafe_code)]

mod export;
mod logs;
mod span;

pub use export::{ExportError, Exporter};
pub use logs::{LogFormat, log_to_stderr};
pub use opentelemetry::KeyValue;
pub use span::{Span, list};
