//! One item of a response's output, and the events of its life.

use serde_json::{Value, json};

use super::tools::{INPUT, Origin};
use crate::dialect::translation::call_id;

pub enum Kind {
    Reasoning,
    Message,
    Call { origin: Origin, call_id: String },
}

pub struct Item {
    pub kind: Kind,
    id: String,
    index: usize,
    text: String,
}

impl Item {
    pub fn new(kind: Kind, index: usize) -> Self {
        let prefix = match &kind {
            Kind::Reasoning => "rs",
            Kind::Message => "msg",
            Kind::Call { origin, .. } if origin.is_custom => "ctc",
            Kind::Call { .. } => "fc",
        };
        Self { id: call_id(prefix), kind, index, text: String::new() }
    }

    pub fn begin(&self) -> Vec<Value> {
        let added = json!({"type": "response.output_item.added", "output_index": self.index, "item": self.to_json("in_progress")});
        [added]
            .into_iter()
            .chain(self.part().map(|part| self.event("content_part.added", "part", part)))
            .collect()
    }

    pub fn extend(&mut self, more: &str) -> Option<Value> {
        self.text += more;
        // A custom tool's input has to be taken out of the whole of its arguments.
        (!self.is_custom()).then(|| self.event(&format!("{}.delta", self.stream().0), "delta", more.into()))
    }

    /// Gives the finished item too.
    pub fn end(self, status: &str) -> (Vec<Value>, Value) {
        let ((stream, field), item) = (self.stream(), self.to_json(status));
        let mut events = Vec::new();
        if self.is_custom() {
            events.push(self.event(&format!("{stream}.delta"), "delta", self.payload()));
        }
        events.push(self.event(&format!("{stream}.done"), field, self.payload()));
        events.extend(self.part().map(|part| self.event("content_part.done", "part", part)));
        events.push(json!({"type": "response.output_item.done", "output_index": self.index, "item": item}));
        (events, item)
    }

    fn is_custom(&self) -> bool {
        matches!(&self.kind, Kind::Call { origin, .. } if origin.is_custom)
    }

    /// What its events are called, and the field for its payload.
    fn stream(&self) -> (&'static str, &'static str) {
        match self.kind {
            Kind::Reasoning => ("reasoning_text", "text"),
            Kind::Message => ("output_text", "text"),
            _ if self.is_custom() => ("custom_tool_call_input", "input"),
            Kind::Call { .. } => ("function_call_arguments", "arguments"),
        }
    }

    fn payload(&self) -> Value {
        let arguments = self.is_custom().then(|| serde_json::from_str::<Value>(&self.text).ok()).flatten();
        arguments.as_ref().and_then(|arguments| arguments[INPUT].as_str()).unwrap_or(&self.text).into()
    }

    fn part(&self) -> Option<Value> {
        match self.kind {
            Kind::Reasoning => Some(json!({"type": "reasoning_text", "text": self.text})),
            Kind::Message => {
                Some(json!({"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}))
            }
            Kind::Call { .. } => None,
        }
    }

    fn event(&self, name: &str, field: &str, value: Value) -> Value {
        let mut event = json!({"type": format!("response.{name}"), "item_id": self.id, "output_index": self.index, field: value});
        if !matches!(self.kind, Kind::Call { .. }) {
            event["content_index"] = 0.into();
        }
        if name.starts_with("output_text") {
            event["logprobs"] = json!([]);
        }
        event
    }

    fn to_json(&self, status: &str) -> Value {
        let content = Vec::from_iter(self.part().filter(|_| status != "in_progress"));
        let mut item = match &self.kind {
            Kind::Reasoning => json!({"type": "reasoning", "summary": [], "content": content}),
            Kind::Message => json!({"type": "message", "role": "assistant", "content": content}),
            Kind::Call { origin, call_id } => {
                let kind = if origin.is_custom { "custom_tool_call" } else { "function_call" };
                let mut call = json!({"type": kind, "call_id": call_id, "name": origin.name, self.stream().1: self.payload()});
                origin.namespace.iter().for_each(|namespace| call["namespace"] = namespace.as_str().into());
                call
            }
        };
        (item["id"], item["status"]) = (self.id.as_str().into(), status.into());
        item
    }
}
