//! The envelope that OpenAI's two completion APIs share.

use axum::response::sse::Event;
use serde::Deserialize;
use serde_json::{Value, json};

use super::event;
use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::Fields;
use crate::reply::{Ending, Piece, Progress, Work};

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

    /// `write` gives the part of a choice that differs between the APIs.
    pub fn whole(
        &self,
        job: &Job,
        replies: &[(Piece, Ending)],
        work: &Work,
        mut write: impl FnMut(usize, &Piece) -> Value,
    ) -> Value {
        let choices = replies.iter().enumerate();
        let choices =
            choices.map(|(index, (reply, ending))| numbered(index, write(index, reply), Some(ending)));
        self.with_usage(job, choices.collect(), work)
    }

    pub fn progress(&self, job: &Job, index: usize, choice: Value, progress: &Progress) -> Event {
        let mut chunk = self.wrap(job, vec![numbered(index, choice, None)], None);
        chunk["prompt_progress"] = json!(progress);
        event(&chunk)
    }

    pub fn chunk(&self, job: &Job, index: usize, choice: Value, work: Option<&Work>) -> Event {
        event(&self.wrap(job, vec![numbered(index, choice, None)], work))
    }

    pub fn end(&self, job: &Job, index: usize, choice: Value, ending: &Ending) -> Event {
        event(&self.wrap(job, vec![numbered(index, choice, Some(ending))], Some(&ending.work)))
    }

    pub fn close(&self, job: &Job, work: &Work) -> Vec<Event> {
        let usage = self.include_usage.then(|| event(&self.with_usage(job, Vec::new(), work)));
        usage.into_iter().chain([Event::default().data("[DONE]")]).collect()
    }

    fn with_usage(&self, job: &Job, choices: Vec<Value>, work: &Work) -> Value {
        let mut reply = self.wrap(job, choices, Some(work));
        reply["usage"] = usage(work);
        reply
    }

    fn wrap(&self, job: &Job, choices: Vec<Value>, work: Option<&Work>) -> Value {
        let id = format!("{}-{}", self.id_prefix, job.request_id);
        let mut reply =
            json!({"id": id, "object": self.object, "created": job.created, "model": job.model().name});
        reply["choices"] = choices.into();
        if let Some(work) = work {
            reply["timings"] = work.timings();
        }
        reply
    }
}

fn numbered(index: usize, mut choice: Value, ending: Option<&Ending>) -> Value {
    choice["index"] = index.into();
    choice["finish_reason"] = ending.map(|ending| ending.finish.reason()).into();
    choice
}

/// A token whose text is held back makes no chunk, unless it has log probabilities to deliver.
pub fn is_worth_a_chunk(piece: &Piece) -> bool {
    !piece.text.is_empty()
        || !piece.segments.is_empty()
        || piece.tokens.iter().any(|token| token.logprob.is_some())
}

fn usage(work: &Work) -> Value {
    json!({
        "prompt_tokens": work.prompt_tokens,
        "completion_tokens": work.generated_tokens,
        "total_tokens": work.prompt_tokens + work.generated_tokens,
        "prompt_tokens_details": {"cached_tokens": work.cached_tokens},
    })
}
