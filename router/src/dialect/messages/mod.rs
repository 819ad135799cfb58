//! Anthropic's Messages API.

mod errors;
mod request;

use axum::response::sse::{Event, KeepAlive};
pub use errors::in_anthropic_form;
use reprise_text::Segment;
use serde_json::{Value, json};

use super::Dialect;
use super::translation::{Skipped, call_id, named_event};
use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::Fields;
use crate::reply::{Ending, Finish, Piece, Work};
use crate::request::Request;

/// Clients send back only the reasoning that has one. Nothing checks it.
const SIGNATURE: &str = "reprise";

pub struct Messages {
    skipped: Skipped,
    /// Those begun.
    blocks: usize,
    /// The type of the last, until it is stopped.
    open: Option<&'static str>,
}

impl Dialect for Messages {
    const ROUTE: &str = "/v1/messages";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let (request, skipped) = request::read(fields)?;
        Ok((Self { skipped, blocks: 0, open: None }, request))
    }

    fn warning(&self) -> Option<String> {
        self.skipped.warning()
    }

    fn whole(&mut self, job: &Job, replies: &[(Piece, Ending)], work: &Work) -> Value {
        let (reply, ending) = &replies[0];
        let mut content = Vec::new();
        for segment in &reply.segments {
            match segment {
                Segment::Reasoning(text) => content.push(thinking(text, SIGNATURE)),
                Segment::Text(text) => content.push(json!({"type": "text", "text": text})),
                Segment::Call(name) => content.push(tool_use(name)),
                Segment::Arguments(text) => {
                    // The client's check of the input then tells the model what it did wrong.
                    let input = serde_json::from_str(text)
                        .map_or_else(|_| json!({"INVALID_JSON": text}), Value::Object);
                    content.last_mut().expect("a call comes before its arguments")["input"] = input;
                }
            }
        }
        let mut message = message(job, content, work);
        (message["stop_reason"], message["stop_sequence"]) = stop(ending);
        message["timings"] = work.timings();
        message
    }

    fn keep_alive() -> KeepAlive {
        KeepAlive::new().event(named_event(json!({"type": "ping"})))
    }

    fn open(&mut self, job: &Job, work: &Work) -> Vec<Event> {
        vec![named_event(json!({"type": "message_start", "message": message(job, Vec::new(), work)}))]
    }

    fn piece(&mut self, _: &Job, _: usize, piece: &Piece) -> Vec<Event> {
        let mut events = Vec::new();
        for segment in &piece.segments {
            let (kind, delta) = match segment {
                Segment::Reasoning(text) => ("thinking", json!({"type": "thinking_delta", "thinking": text})),
                Segment::Text(text) => ("text", json!({"type": "text_delta", "text": text})),
                Segment::Arguments(text) => {
                    ("tool_use", json!({"type": "input_json_delta", "partial_json": text}))
                }
                Segment::Call(name) => {
                    self.start("tool_use", tool_use(name), &mut events);
                    continue;
                }
            };
            if self.open != Some(kind) {
                let block =
                    if kind == "text" { json!({"type": "text", "text": ""}) } else { thinking("", "") };
                self.start(kind, block, &mut events);
            }
            events.push(self.delta(delta));
        }
        events
    }

    fn end(&mut self, _: &Job, _: usize, ending: &Ending) -> Vec<Event> {
        let (mut events, (reason, sequence)) = (Vec::new(), stop(ending));
        self.stop(&mut events);
        events.push(named_event(json!({
            "type": "message_delta",
            "delta": {"stop_reason": reason, "stop_sequence": sequence},
            "usage": usage(&ending.work),
            "timings": ending.work.timings(),
        })));
        events.push(named_event(json!({"type": "message_stop"})));
        events
    }

    fn fail(&mut self, _: &Job, error: &ApiError) -> Event {
        named_event(errors::envelope(error.status, &error.to_json()))
    }
}

impl Messages {
    fn start(&mut self, kind: &'static str, block: Value, events: &mut Vec<Event>) {
        self.stop(events);
        events.push(named_event(
            json!({"type": "content_block_start", "index": self.blocks, "content_block": block}),
        ));
        (self.blocks, self.open) = (self.blocks + 1, Some(kind));
    }

    fn delta(&self, delta: Value) -> Event {
        named_event(json!({"type": "content_block_delta", "index": self.blocks - 1, "delta": delta}))
    }

    fn stop(&mut self, events: &mut Vec<Event>) {
        let Some(kind) = self.open.take() else { return };
        if kind == "thinking" {
            events.push(self.delta(json!({"type": "signature_delta", "signature": SIGNATURE})));
        }
        events.push(named_event(json!({"type": "content_block_stop", "index": self.blocks - 1})));
    }
}

fn thinking(text: &str, signature: &str) -> Value {
    json!({"type": "thinking", "thinking": text, "signature": signature})
}

fn tool_use(name: &str) -> Value {
    json!({"type": "tool_use", "id": call_id("toolu"), "name": name, "input": {}})
}

fn message(job: &Job, content: Vec<Value>, work: &Work) -> Value {
    json!({
        "id": format!("msg_{}", job.request_id),
        "type": "message",
        "role": "assistant",
        "model": job.model().name,
        "content": content,
        "stop_reason": null,
        "stop_sequence": null,
        "usage": usage(work),
    })
}

/// The reason, and the sequence if that was one.
fn stop(ending: &Ending) -> (Value, Value) {
    match &ending.finish {
        Finish::EndOfReply => ("end_turn".into(), Value::Null),
        Finish::StopString(sequence) => ("stop_sequence".into(), sequence.as_str().into()),
        Finish::Length => ("max_tokens".into(), Value::Null),
        Finish::ToolCalls => ("tool_use".into(), Value::Null),
    }
}

/// The three counts of input add up to the prompt. Writing to the cache is no extra work.
fn usage(work: &Work) -> Value {
    json!({
        "input_tokens": work.prompt_tokens - work.cached_tokens,
        "cache_read_input_tokens": work.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": work.generated_tokens,
    })
}
