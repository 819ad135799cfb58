//! Prompts: a chat, or raw ones of text, token ids or a mix.

use reprise_text::Chat;
use serde_json::{Map, Value};

use super::Fields;
use crate::error::ApiError;
use crate::request::{Part, Prompt};

pub fn chat(fields: &mut Fields) -> Result<Chat, ApiError> {
    let messages = fields.take::<Vec<Value>>("messages", "a list")?.filter(|messages| !messages.is_empty());
    let mut kwargs =
        fields.default_of("chat_template_kwargs").and_then(Value::as_object).cloned().unwrap_or_default();
    kwargs.extend(fields.take::<Map<_, _>>("chat_template_kwargs", "an object")?.unwrap_or_default());
    Ok(Chat {
        messages: messages.ok_or_else(|| ApiError::field("messages", "must hold at least one message"))?,
        tools: None,
        add_generation_prompt: fields.flag("add_generation_prompt")?.unwrap_or(true),
        kwargs,
    })
}

pub fn raw_prompts(fields: &mut Fields) -> Result<Vec<Prompt>, ApiError> {
    match fields.take_value("prompt").ok_or_else(|| ApiError::field("prompt", "is required"))? {
        // A list with no token id in it is a batch of prompts.
        Value::Array(batch) if !batch.is_empty() && !batch.iter().any(Value::is_number) => {
            batch.into_iter().map(raw_prompt).collect()
        }
        single => Ok(vec![raw_prompt(single)?]),
    }
}

fn raw_prompt(value: Value) -> Result<Prompt, ApiError> {
    let parts = match value {
        Value::Array(items) => items.into_iter().map(part).collect(),
        Value::String(text) => Some(vec![Part::Text(text)]),
        Value::Object(mut fields) => {
            if fields.get("multimodal_data").and_then(Value::as_array).is_some_and(|data| !data.is_empty()) {
                return Err(ApiError::unsupported("prompt", "has `multimodal_data`, which is not supported"));
            }
            return raw_prompt(fields.swap_remove("prompt_string").unwrap_or_default());
        }
        _ => None,
    };
    parts
        .map(Prompt::Raw)
        .ok_or_else(|| ApiError::field("prompt", "must be a string, or a list of token ids and strings"))
}

pub fn part(value: Value) -> Option<Part> {
    match value {
        Value::String(text) => Some(Part::Text(text)),
        other => other.as_i64().map(Part::Token),
    }
}
