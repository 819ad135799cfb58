//! OpenAI's Responses API, with nothing stored.

mod item;
mod request;
mod tools;

use axum::response::sse::Event;
use item::{Item, Kind};
use reprise_text::Segment;
use serde_json::{Value, json};
use tools::Tools;

use super::Dialect;
use super::translation::{call_id, named_event};
use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::Fields;
use crate::reply::{Ending, Finish, Piece, Work};
use crate::request::Request;

pub struct Responses {
    tools: Tools,
    /// The fields of the request that a response repeats.
    echo: Value,
    output: Vec<Value>,
    open: Option<Item>,
    events_sent: usize,
}

impl Dialect for Responses {
    const ROUTE: &str = "/v1/responses";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let mut echo = json!({
            "instructions": null, "max_output_tokens": null, "metadata": {}, "parallel_tool_calls": true,
            "reasoning": null, "text": {"format": {"type": "text"}}, "tool_choice": "auto", "tools": [],
        });
        for (name, value) in echo.as_object_mut().into_iter().flatten() {
            fields.get(name).into_iter().for_each(|given| value.clone_from(given));
        }
        let (request, tools) = request::read(fields)?;
        Ok((Self { tools, echo, output: Vec::new(), open: None, events_sent: 0 }, request))
    }

    fn warning(&self) -> Option<String> {
        self.tools.skipped.warning()
    }

    fn whole(&mut self, job: &Job, replies: &[(Piece, Ending)], _: &Work) -> Value {
        let (reply, ending) = &replies[0];
        self.take(reply);
        self.finish(job, ending).1
    }

    fn open(&mut self, job: &Job, _: &Work) -> Vec<Event> {
        let response = self.response(job, "in_progress");
        self.numbered(
            ["response.created", "response.in_progress"]
                .map(|kind| json!({"type": kind, "response": response})),
        )
    }

    fn piece(&mut self, _: &Job, _: usize, piece: &Piece) -> Vec<Event> {
        let events = self.take(piece);
        self.numbered(events)
    }

    fn end(&mut self, job: &Job, _: usize, ending: &Ending) -> Vec<Event> {
        let (mut events, response) = self.finish(job, ending);
        events.push(json!({"type": format!("response.{}", status(ending)), "response": response}));
        self.numbered(events)
    }

    fn fail(&mut self, job: &Job, error: &ApiError) -> Event {
        let mut response = self.response(job, "failed");
        let code = match error.status.as_u16() {
            429 => "rate_limit_exceeded",
            400..500 => "invalid_prompt",
            _ => "server_error",
        };
        response["error"] = json!({"code": code, "message": error.to_string()});
        self.numbered([json!({"type": "response.failed", "response": response})]).remove(0)
    }
}

impl Responses {
    fn take(&mut self, piece: &Piece) -> Vec<Value> {
        let mut events = Vec::new();
        for segment in &piece.segments {
            let (begins, text) = match (segment, self.open.as_ref().map(|item| &item.kind)) {
                (Segment::Call(name), _) => {
                    (Some(Kind::Call { origin: self.tools.origin(name), call_id: call_id("call") }), None)
                }
                (Segment::Arguments(text), _)
                | (Segment::Reasoning(text), Some(Kind::Reasoning))
                | (Segment::Text(text), Some(Kind::Message)) => (None, Some(text)),
                (Segment::Reasoning(text), _) => (Some(Kind::Reasoning), Some(text)),
                (Segment::Text(text), _) => (Some(Kind::Message), Some(text)),
            };
            if let Some(kind) = begins {
                events.extend(self.close_item("completed"));
                events.extend(self.open.insert(Item::new(kind, self.output.len())).begin());
            }
            events.extend(self.open.as_mut().zip(text).and_then(|(item, text)| item.extend(text)));
        }
        events
    }

    fn close_item(&mut self, status: &str) -> Vec<Value> {
        let (events, item) = self.open.take().map(|item| item.end(status)).unzip();
        self.output.extend(item);
        events.unwrap_or_default()
    }

    /// The last item's events, and the response.
    fn finish(&mut self, job: &Job, ending: &Ending) -> (Vec<Value>, Value) {
        let (events, work) = (self.close_item(status(ending)), &ending.work);
        let mut response = self.response(job, status(ending));
        if let Finish::Length = ending.finish {
            response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        response["usage"] = json!({
            "input_tokens": work.prompt_tokens,
            "input_tokens_details": {"cached_tokens": work.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": work.generated_tokens,
            "output_tokens_details": {"reasoning_tokens": ending.reasoning_tokens},
            "total_tokens": work.prompt_tokens + work.generated_tokens,
        });
        response["timings"] = work.timings();
        (events, response)
    }

    fn response(&self, job: &Job, status: &str) -> Value {
        let mut response = json!({
            "id": format!("resp_{}", job.request_id),
            "object": "response",
            "created_at": job.created,
            "model": job.model().name,
            "status": status,
            "error": null,
            "incomplete_details": null,
            "output": self.output,
            "store": false,
            "temperature": job.settings.sampling.temperature,
            "top_p": job.settings.sampling.top_p,
            "usage": null,
        });
        self.echo.as_object().into_iter().flatten().for_each(|(name, value)| response[name] = value.clone());
        response
    }

    fn numbered(&mut self, events: impl IntoIterator<Item = Value>) -> Vec<Event> {
        let number = |mut event: Value| {
            event["sequence_number"] = self.events_sent.into();
            self.events_sent += 1;
            named_event(event)
        };
        events.into_iter().map(number).collect()
    }
}

fn status(ending: &Ending) -> &'static str {
    if let Finish::Length = ending.finish { "incomplete" } else { "completed" }
}
