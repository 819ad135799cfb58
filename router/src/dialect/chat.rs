//! OpenAI's chat completions.

use axum::response::sse::Event;
use reprise_text::Segment;
use serde_json::{Value, json};

use super::openai::{Envelope, is_worth_a_chunk};
use super::translation::call_id;
use super::{Dialect, logprobs};
use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::{self, Fields};
use crate::reply::{Ending, Piece, Progress, Work};
use crate::request::Request;

pub struct ChatCompletions {
    envelope: Envelope,
    /// For each choice, those begun.
    calls: Vec<usize>,
}

impl Dialect for ChatCompletions {
    const ROUTE: &str = "/v1/chat/completions";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let top_logprobs = match (fields.flag("logprobs")?, parse::alternatives(fields, "top_logprobs")?) {
            (Some(true), alternatives) => Some(alternatives.unwrap_or(0)),
            (_, None | Some(0)) => None,
            (_, Some(_)) => return Err(ApiError::field("top_logprobs", "needs `logprobs` to be true")),
        };
        let request = parse::chat_request(fields, top_logprobs)?;
        let object = if request.settings.stream { "chat.completion.chunk" } else { "chat.completion" };
        let envelope = Envelope::read(fields, "chatcmpl", object)?;
        Ok((Self { envelope, calls: vec![0; request.choices()] }, request))
    }

    fn whole(&mut self, job: &Job, replies: &[(Piece, Ending)], work: &Work) -> Value {
        self.envelope.whole(job, replies, work, |_, reply| {
            let mut message = add(json!({"role": "assistant", "content": null}), reply, &mut 0);
            match message.get_mut("tool_calls").and_then(Value::as_array_mut) {
                Some(calls) => calls
                    .iter_mut()
                    .filter_map(Value::as_object_mut)
                    .for_each(|call| drop(call.shift_remove("index"))),
                None => append(&mut message["content"], ""),
            }
            with_logprobs(Value::from_iter([("message", message)]), job, reply)
        })
    }

    fn open(&mut self, job: &Job, _: &Work) -> Vec<Event> {
        let role = json!({"delta": {"role": "assistant", "content": ""}});
        (0..job.choices()).map(|index| self.envelope.chunk(job, index, role.clone(), None)).collect()
    }

    fn progress(&mut self, job: &Job, index: usize, progress: &Progress) -> Option<Event> {
        Some(self.envelope.progress(job, index, json!({"delta": {}}), progress))
    }

    fn piece(&mut self, job: &Job, index: usize, piece: &Piece) -> Vec<Event> {
        if !is_worth_a_chunk(piece) {
            return Vec::new();
        }
        let delta = if piece.segments.is_empty() { json!({"content": ""}) } else { json!({}) };
        let choice = Value::from_iter([("delta", add(delta, piece, &mut self.calls[index]))]);
        vec![self.envelope.chunk(job, index, with_logprobs(choice, job, piece), piece.work.as_ref())]
    }

    fn end(&mut self, job: &Job, index: usize, ending: &Ending) -> Vec<Event> {
        vec![self.envelope.end(job, index, json!({"delta": {}}), ending)]
    }

    fn close(&self, job: &Job, work: &Work) -> Vec<Event> {
        self.envelope.close(job, work)
    }
}

/// Adds `piece` to a message or a delta. `calls` counts those of the choice.
fn add(mut message: Value, piece: &Piece, calls: &mut usize) -> Value {
    let mut entries = Vec::new();
    for segment in &piece.segments {
        match segment {
            Segment::Reasoning(text) => append(&mut message["reasoning_content"], text),
            Segment::Text(text) => append(&mut message["content"], text),
            Segment::Call(name) => {
                let function = json!({"name": name, "arguments": ""});
                entries.push(
                    json!({"index": *calls, "id": call_id("call"), "type": "function", "function": function}),
                );
                *calls += 1;
            }
            Segment::Arguments(text) => match entries.last_mut() {
                Some(call) => append(&mut call["function"]["arguments"], text),
                None => entries.push(json!({"index": *calls - 1, "function": {"arguments": text}})),
            },
        }
    }
    if !entries.is_empty() {
        message["tool_calls"] = entries.into();
    }
    message
}

fn append(field: &mut Value, more: &str) {
    match field {
        Value::String(text) => *text += more,
        absent => *absent = more.into(),
    }
}

fn with_logprobs(mut choice: Value, job: &Job, piece: &Piece) -> Value {
    let entries = logprobs::entries(job, &piece.tokens);
    choice["logprobs"] = entries.map(|entries| Value::from_iter([("content", entries)])).into();
    choice
}
