//! A raw prompt: text, token ids or a mix.

use serde_json::Value;

use super::Fields;
use crate::error::ApiError;
use crate::request::{Part, Prompt};

pub fn raw_prompt(fields: &mut Fields) -> Result<Prompt, ApiError> {
    let value = fields.take_value("prompt").ok_or_else(|| ApiError::field("prompt", "is required"))?;
    let items = match value {
        // A list with no token id in it is a batch of prompts.
        Value::Array(mut batch) if !batch.iter().any(Value::is_number) => {
            if batch.len() > 1 {
                let problem = format!("is a batch of {} prompts, which is not supported", batch.len());
                return Err(ApiError::unsupported("prompt", problem));
            }
            batch.pop().map(items).unwrap_or_default()
        }
        single => items(single),
    };
    let parts = items.into_iter().map(part).collect::<Option<_>>();
    parts
        .map(Prompt::Raw)
        .ok_or_else(|| ApiError::field("prompt", "must be a string, or a list of token ids and strings"))
}

/// Token ids come only in lists, so a bare number gives an item that is no part.
fn items(prompt: Value) -> Vec<Value> {
    match prompt {
        Value::Array(items) => items,
        Value::String(_) => vec![prompt],
        _ => vec![Value::Null],
    }
}

pub fn part(value: Value) -> Option<Part> {
    match value {
        Value::String(text) => Some(Part::Text(text)),
        other => other.as_i64().map(Part::Token),
    }
}
