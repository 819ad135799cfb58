//! Translates the messages that clients send into the ones that templates expect.

use serde_json::{Map, Value};

pub(super) const REASONING_FIELDS: [&str; 3] = ["reasoning_content", "thinking", "reasoning"];

/// What a template's source shows that it can take.
pub(super) struct Dialect {
    knows_developer: bool,
    /// The template tells a message of only tool calls by its null content.
    calls_need_null_content: bool,
}

impl Dialect {
    pub fn of(source: &str) -> Self {
        let mentions = |texts: [&str; 2]| texts.iter().any(|text| source.contains(text));
        Self {
            knows_developer: mentions(["'developer'", "\"developer\""]),
            calls_need_null_content: mentions([
                "message['content'] is none",
                "message['content'] is not none",
            ]),
        }
    }

    /// The error completes a sentence that starts with the message's name.
    pub fn translate(&self, message: &Value) -> Result<Value, String> {
        let joined = text_of(message)?;
        let mut fields = message.as_object().cloned().unwrap_or_default();
        // Clients send back `"tool_calls": null`, and templates only ask whether the key is there.
        fields.retain(|key, value| {
            !(value.is_null() || key == "tool_calls" && value.as_array().is_some_and(Vec::is_empty))
        });
        if fields["role"] == "developer" && !self.knows_developer {
            fields["role"] = "system".into();
        }
        let wants_null = self.calls_need_null_content && fields.contains_key("tool_calls");
        let content = fields.entry("content").or_insert(if wants_null { Value::Null } else { "".into() });
        if let Some(joined) = joined {
            *content = joined.into();
        }
        alias_reasoning(&mut fields);
        let calls = fields.get_mut("tool_calls").and_then(Value::as_array_mut);
        calls
            .into_iter()
            .flatten()
            .filter_map(|call| call.pointer_mut("/function/arguments"))
            .for_each(parse_arguments);
        Ok(fields.into())
    }
}

/// Whether translating would only copy it, as for most of a long chat.
pub(super) fn is_plain(message: &Value) -> bool {
    let is_usual = |(key, value): (&String, &Value)| match (key.as_str(), value.as_str()) {
        ("role", Some(role)) => role != "developer",
        (key, text) => key == "content" && text.is_some(),
    };
    message.as_object().is_some_and(|fields| fields.len() == 2 && fields.iter().all(is_usual))
}

/// Checks a message, and joins its content if that is a list of parts.
pub(super) fn text_of(message: &Value) -> Result<Option<String>, String> {
    message
        .as_object()
        .ok_or("is not an object")?
        .get("role")
        .and_then(Value::as_str)
        .ok_or("has no role")?;
    match &message["content"] {
        Value::String(_) | Value::Null => Ok(None),
        Value::Array(parts) => join_parts(parts).map(Some),
        _ => Err("has content that is neither a string nor a list of parts".to_owned()),
    }
}

fn join_parts(parts: &[Value]) -> Result<String, String> {
    let texts = parts.iter().map(|part| match part["type"].as_str() {
        Some("text") => part["text"].as_str().ok_or_else(|| "has a text part without text".to_owned()),
        Some(kind) => Err(format!("has a part of type {kind:?}, and only \"text\" is supported")),
        None => Err("has a part without a type".to_owned()),
    });
    Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

/// Clients send reasoning under three names, and templates read two.
fn alias_reasoning(fields: &mut Map<String, Value>) {
    let Some(reasoning) = REASONING_FIELDS.iter().find_map(|name| fields.get(*name)).cloned() else { return };
    let thinking = fields.get("thinking").unwrap_or(&reasoning).clone();
    fields.shift_insert(0, "thinking".to_owned(), thinking);
    fields.insert("reasoning_content".to_owned(), reasoning);
}

/// The API carries arguments as JSON in a string; templates expect the object.
fn parse_arguments(arguments: &mut Value) {
    if let Some(Ok(object)) = arguments.as_str().map(serde_json::from_str) {
        *arguments = Value::Object(object);
    }
}

pub(super) fn append_text(message: &mut Value, separator: &str, other: &Value) {
    let more = other["content"].as_str().unwrap_or_default();
    match &mut message["content"] {
        Value::String(text) if !text.is_empty() => text.extend([separator, more]),
        content => *content = more.into(),
    }
}
