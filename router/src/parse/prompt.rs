//! Raw prompts: text, token ids or a mix.

use serde_json::Value;

use super::Fields;
use crate::error::ApiError;
use crate::prompt::{Part, Prompt};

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
