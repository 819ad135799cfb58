//! The envelope that OpenAI's two completion APIs share.

use axum::response::sse::Event;
use serde::Deserialize;
use serde_json::{Value, json};

use super::event;
use crate::error::ApiError;
use crate::parse::Fields;
use crate::reply::{Ending, Head, Piece, Work};

pub struct Envelope {
    id_prefix: &'static str,
    object: &'static str,
    include_usage: bool,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

impl Envelope {
    pub fn read(
        fields: &mut Fields,
        id_prefix: &'static str,
        object: &'static str,
    ) -> Result<Self, ApiError> {
        let options =
            fields.take::<StreamOptions>("stream_options", "an object like {\"include_usage\": true}")?;
        let include_usage = options.and_then(|options| options.include_usage).unwrap_or(false);
        Ok(Self { id_prefix, object, include_usage })
    }

    pub fn whole(&self, head: &Head, choice: Value, ending: &Ending) -> Value {
        let mut reply = self.last(head, choice, ending);
        reply["usage"] = usage(&ending.work);
        reply
    }

    pub fn chunk(&self, head: &Head, choice: Value) -> Event {
        event(&self.wrap(head, choice, None))
    }

    pub fn close(&self, head: &Head, choice: Value, ending: &Ending) -> Vec<Event> {
        let mut last = self.last(head, choice, ending);
        let mut events = vec![event(&last)];
        if self.include_usage {
            last["choices"] = json!([]);
            last["usage"] = usage(&ending.work);
            events.push(event(&last));
        }
        events.push(Event::default().data("[DONE]"));
        events
    }

    fn last(&self, head: &Head, choice: Value, ending: &Ending) -> Value {
        let mut reply = self.wrap(head, choice, Some(ending.finish.reason()));
        reply["timings"] = ending.work.timings();
        reply
    }

    fn wrap(&self, head: &Head, mut choice: Value, finish_reason: Option<&str>) -> Value {
        choice["index"] = 0.into();
        choice["finish_reason"] = finish_reason.into();
        let id = format!("{}-{}", self.id_prefix, head.request_id);
        let mut reply =
            json!({"id": id, "object": self.object, "created": head.created, "model": head.model.name});
        reply["choices"] = Value::Array(vec![choice]);
        reply
    }
}

/// A token whose text is held back makes no chunk, unless it has log probabilities to deliver.
pub fn is_worth_a_chunk(piece: &Piece) -> bool {
    !piece.text.is_empty() || piece.tokens.iter().any(|token| token.logprob.is_some())
}

fn usage(work: &Work) -> Value {
    json!({
        "prompt_tokens": work.prompt_tokens,
        "completion_tokens": work.generated_tokens,
        "total_tokens": work.prompt_tokens + work.generated_tokens,
        "prompt_tokens_details": {"cached_tokens": work.cached_tokens},
    })
}
