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
use crate::parse::Fields;
use crate::reply::{Ending, Head, Piece};
use crate::request::Request;

/// A value holds what one request said about the shape of its reply.
pub trait Dialect: Sized + Send + 'static {
    const ROUTE: &str;

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError>;

    /// The reply, when it is not streamed.
    fn whole(&mut self, head: &Head, reply: &Piece, ending: &Ending) -> Value;

    fn piece(&mut self, head: &Head, piece: &Piece) -> Vec<Event>;

    fn close(&mut self, head: &Head, ending: &Ending) -> Vec<Event>;

    /// What a stream begins with.
    fn open(&self, _: &Head) -> Vec<Event> {
        Vec::new()
    }
}

pub fn event(data: &Value) -> Event {
    Event::default().data(data.to_string())
}
