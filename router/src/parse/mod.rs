//! Reads the parts of a request that all dialects share.

mod fields;
mod prompt;
mod sampling;
mod unsupported;

use reprise_proto::MAX_TOP_LOGPROBS;
use serde_json::Value;

pub use fields::Fields;
pub use prompt::raw_prompt;

use crate::error::ApiError;
use crate::request::{Prompt, Request};

const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// `top_logprobs` is what the dialect's own fields ask for; llama-server's `n_probs` works everywhere.
pub fn request(fields: &mut Fields, prompt: Prompt, top_logprobs: Option<u32>) -> Result<Request, ApiError> {
    unsupported::refuse(fields)?;
    let n_probs = alternatives(fields, "n_probs")?.filter(|&count| count > 0);
    Ok(Request {
        model: fields.take::<String>("model", "a string")?.filter(|name| !name.is_empty()),
        prompt,
        stream: fields.flag("stream")?.unwrap_or(false),
        max_tokens: max_tokens(fields)?,
        sampling: sampling::options(fields)?,
        top_logprobs: top_logprobs.or(n_probs),
        stops: stops(fields)?,
        ignore_eos: fields.flag("ignore_eos")?.unwrap_or(false),
        cache_prompt: fields.flag("cache_prompt")?.unwrap_or(true),
    })
}

/// How many alternatives to report with each token.
pub fn alternatives(fields: &mut Fields, name: &'static str) -> Result<Option<u32>, ApiError> {
    let Some(count) = fields.integer(name)? else { return Ok(None) };
    let valid = u32::try_from(count).ok().filter(|&count| count <= MAX_TOP_LOGPROBS);
    valid
        .map(Some)
        .ok_or_else(|| ApiError::field(name, format!("is {count}; it must be 0 to {MAX_TOP_LOGPROBS}")))
}

fn max_tokens(fields: &mut Fields) -> Result<Option<u32>, ApiError> {
    let limit = fields.integer("n_predict")?;
    let limit = limit.or(fields.integer("max_completion_tokens")?).or(fields.integer("max_tokens")?);
    Ok(limit.and_then(|limit| u32::try_from(limit).ok()))
}

fn stops(fields: &mut Fields) -> Result<Vec<String>, ApiError> {
    let stops = match fields.get("stop") {
        Some(Value::String(stop)) => vec![stop.clone()],
        _ => fields.take("stop", "a string or a list of strings")?.unwrap_or_default(),
    };
    if stops.len() > MAX_STOPS {
        return Err(ApiError::field(
            "stop",
            format!("has {} strings; the limit is {MAX_STOPS}", stops.len()),
        ));
    }
    if let Some(length) = stops.iter().map(String::len).find(|&length| length > MAX_STOP_BYTES) {
        return Err(ApiError::field(
            "stop",
            format!("has a string of {length} bytes; the limit is {MAX_STOP_BYTES}"),
        ));
    }
    Ok(stops)
}
