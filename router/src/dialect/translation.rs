//! What the dialects share that are translated to and from a chat.

use std::collections::BTreeSet;

use axum::response::sse::Event;
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::parse::{self, Fields};
use crate::request::Request;

/// Stands for a picture that a tool gave. An error would come again with every later turn.
pub const NO_IMAGES: &str = "[An image or a file was left out: this model reads only text.]";
const MAX_SKIPPED_NAMED: usize = 16;

/// The types of the tools that only their vendor's servers can run.
#[derive(Default)]
pub struct Skipped(BTreeSet<String>);

impl Skipped {
    pub fn add(&mut self, kind: &str) {
        if self.0.len() < MAX_SKIPPED_NAMED {
            self.0.insert(kind.escape_default().take(64).collect());
        }
    }

    pub fn warning(&self) -> Option<String> {
        let kinds = Vec::from_iter(self.0.iter().map(String::as_str)).join(", ");
        (!self.0.is_empty())
            .then(|| format!("tools of these types are not supported and were left out: {kinds}"))
    }
}

/// Reads the chat that `fields` have been turned into.
pub fn request(
    fields: &mut Fields,
    format_field: &'static str,
    format: Option<Value>,
) -> Result<Request, ApiError> {
    // These APIs have a place of their own for reasoning.
    fields.set("reasoning_format", "auto");
    let mut request = parse::chat_request(fields, None)?;
    parse::set_format(&mut request.settings.shape, format_field, format)?;
    match request.choices() {
        1 => Ok(request),
        _ => Err(ApiError::unsupported("n", "is not supported here, other than 1")),
    }
}

/// A tool for a chat. `tool` has the description, and says whether it is strict.
pub fn function(name: &Value, tool: &Value, parameters: &Value) -> Value {
    let mut function = json!({"name": name, "description": tool["description"], "parameters": parameters});
    if tool["strict"] == true {
        function["strict"] = true.into();
    }
    json!({"type": "function", "function": function})
}

pub fn call(id: &Value, name: &Value, arguments: &Value) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

pub fn call_id(prefix: &str) -> String {
    format!("{prefix}_{:024x}", rand::random::<u128>() >> 32)
}

/// Content is a list, or its one item, or nothing.
pub fn list(content: &Value) -> &[Value] {
    match content {
        Value::Array(items) => items,
        Value::Null => &[],
        item => std::slice::from_ref(item),
    }
}

/// An event that is named after its data's `type`.
pub fn named_event(data: Value) -> Event {
    Event::default().event(data["type"].as_str().unwrap_or_default()).data(data.to_string())
}
