//! The HTTP APIs, each a thin translation to and from the one request and reply.

mod chat;
mod completions;
mod logprobs;
mod messages;
mod native;
mod openai;
mod responses;
mod translation;

use axum::response::sse::{Event, KeepAlive};
use serde_json::Value;

pub use chat::ChatCompletions;
pub use completions::Completions;
pub use messages::{Messages, in_anthropic_form};
pub use native::Native;
pub use responses::Responses;

use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::Fields;
use crate::reply::{Ending, Piece, Progress, Work};
use crate::request::Request;

/// A value holds what one request said about the shape of its reply.
pub trait Dialect: Sized + Send + 'static {
    const ROUTE: &str;

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError>;

    /// For a header: what the request asked for and will not get.
    fn warning(&self) -> Option<String> {
        None
    }

    /// The reply, when it is not streamed: every choice, and the work of them all.
    fn whole(&mut self, job: &Job, replies: &[(Piece, Ending)], work: &Work) -> Value;

    fn keep_alive() -> KeepAlive {
        KeepAlive::new()
    }

    /// What a stream begins with, given the work so far.
    fn open(&mut self, _: &Job, _: &Work) -> Vec<Event> {
        Vec::new()
    }

    /// `index` is the choice's, here and below.
    fn progress(&mut self, _: &Job, _index: usize, _: &Progress) -> Option<Event> {
        None
    }

    fn piece(&mut self, job: &Job, index: usize, piece: &Piece) -> Vec<Event>;

    fn end(&mut self, job: &Job, index: usize, ending: &Ending) -> Vec<Event>;

    /// What a stream ends with once every choice has, unless one failed.
    fn close(&self, _: &Job, _: &Work) -> Vec<Event> {
        Vec::new()
    }

    /// What a stream that fails ends with.
    fn fail(&mut self, _: &Job, error: &ApiError) -> Event {
        event(&error.to_json())
    }
}

pub fn event(data: &Value) -> Event {
    Event::default().data(data.to_string())
}
