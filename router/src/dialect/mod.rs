//! The HTTP APIs, each a thin translation to and from the one request and reply.

mod chat;
mod completions;
mod logprobs;
mod native;
mod openai;

use axum::response::sse::Event;
use serde_json::Value;

pub use chat::ChatCompletions;
pub use completions::Completions;
pub use native::Native;

use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::Fields;
use crate::reply::{Ending, Piece, Progress, Work};
use crate::request::Request;

/// A value holds what one request said about the shape of its reply.
pub trait Dialect: Sized + Send + 'static {
    const ROUTE: &str;

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError>;

    /// The reply, when it is not streamed: every choice, and the work of them all.
    fn whole(&mut self, job: &Job, replies: &[(Piece, Ending)], work: &Work) -> Value;

    /// What a stream begins with.
    fn open(&self, _: &Job) -> Vec<Event> {
        Vec::new()
    }

    /// `index` is the choice's, here and below.
    fn progress(&mut self, job: &Job, index: usize, progress: &Progress) -> Event;

    fn piece(&mut self, job: &Job, index: usize, piece: &Piece) -> Vec<Event>;

    fn end(&mut self, job: &Job, index: usize, ending: &Ending) -> Event;

    /// What a stream ends with once every choice has, unless one failed.
    fn close(&self, _: &Job, _: &Work) -> Vec<Event> {
        Vec::new()
    }
}

pub fn event(data: &Value) -> Event {
    Event::default().data(data.to_string())
}
