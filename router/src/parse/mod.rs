//! Reads the parts of a request that all dialects share.

mod answer;
mod chat;
mod fields;
mod prompt;
mod samplers;
mod sampling;
mod tools;
mod unsupported;

use reprise_proto::MAX_TOP_LOGPROBS;
use serde_json::Value;

pub use answer::set_format;
pub use chat::chat_request;
pub use fields::Fields;
pub use prompt::raw_prompts;

use crate::error::ApiError;
use crate::prompt::Prompt;
use crate::request::{Request, Settings};
use crate::sampling::PenaltyScope;

/// Over all the prompts of a request.
const MAX_CHOICES: usize = 128;
const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// `top_logprobs` is what the dialect's own fields ask for; llama-server's `n_probs` works everywhere.
pub fn request(
    fields: &mut Fields,
    prompts: Vec<Prompt>,
    top_logprobs: Option<u32>,
    penalty_scope: PenaltyScope,
) -> Result<Request, ApiError> {
    let mut settings = settings(fields, penalty_scope)?;
    settings.top_logprobs = top_logprobs.or(settings.top_logprobs);
    let request = Request { prompts, settings };
    match request.choices() {
        ..=MAX_CHOICES => Ok(request),
        count => Err(ApiError::field(
            "prompt",
            format!("makes {count} choices in all; the limit is {MAX_CHOICES}"),
        )),
    }
}

pub fn settings(fields: &mut Fields, penalty_scope: PenaltyScope) -> Result<Settings, ApiError> {
    unsupported::refuse(fields)?;
    let positive = |value: Option<u32>| value.filter(|&value| value > 0);
    Ok(Settings {
        choices: choices(fields)?,
        stream: fields.flag("stream")?.unwrap_or(false),
        max_tokens: max_tokens(fields)?,
        sampling: sampling::settings(fields, penalty_scope)?,
        top_logprobs: positive(alternatives(fields, "n_probs")?),
        post_sampling_probs: fields.flag("post_sampling_probs")?.unwrap_or(false),
        stops: stops(fields)?,
        min_indent: fields.count("n_indent", 0)?.unwrap_or(0),
        time_limit_ms: positive(fields.count("t_max_predict_ms", 0)?),
        ignore_eos: fields.flag("ignore_eos")?.unwrap_or(false),
        cache_prompt: fields.flag("cache_prompt")?.unwrap_or(true),
        return_progress: fields.flag("return_progress")?.unwrap_or(false),
        timings_per_token: fields.flag("timings_per_token")?.unwrap_or(false),
        keep_alive_interval: fields.take("sse_ping_interval", "a number of seconds")?,
        shape: answer::shape(fields)?,
    })
}

/// How many alternatives to report with each token.
pub fn alternatives(fields: &mut Fields, name: &'static str) -> Result<Option<u32>, ApiError> {
    fields.integer_within(name, 0..=MAX_TOP_LOGPROBS)
}

/// `logprobs` as text completions have it.
pub fn logprobs(fields: &mut Fields) -> Result<Option<u32>, ApiError> {
    match fields.get("logprobs") {
        Some(Value::Bool(wanted)) => Ok(wanted.then_some(0)),
        _ => alternatives(fields, "logprobs"),
    }
}

fn choices(fields: &mut Fields) -> Result<usize, ApiError> {
    let mut count = |name| fields.integer_within(name, 1..=MAX_CHOICES as u32);
    let choices = count("n_cmpl")?.or(count("n")?).unwrap_or(1);
    if count("best_of")?.is_some_and(|best_of| best_of > choices) {
        return Err(ApiError::unsupported("best_of", "is not supported, other than equal to `n`"));
    }
    Ok(choices as usize)
}

fn max_tokens(fields: &mut Fields) -> Result<Option<u32>, ApiError> {
    let fallback = fields.default_of("max_tokens").and_then(Value::as_i64).map(i128::from);
    let limit = fields.integer("n_predict")?;
    let limit = limit.or(fields.integer("max_completion_tokens")?).or(fields.integer("max_tokens")?);
    // Clients send -1 for "not set".
    Ok(limit.filter(|&limit| limit != -1).or(fallback).and_then(|limit| u32::try_from(limit).ok()))
}

fn stops(fields: &mut Fields) -> Result<Vec<String>, ApiError> {
    let stops = match fields.get("stop") {
        Some(Value::String(stop)) => vec![stop.clone()],
        _ => fields.take("stop", "a string or a list of strings")?.unwrap_or_default(),
    };
    bounded_stops("stop", stops)
}

pub fn bounded_stops(name: &'static str, stops: Vec<String>) -> Result<Vec<String>, ApiError> {
    bounded(name, stops, MAX_STOPS, MAX_STOP_BYTES)
}

pub fn bounded(
    name: &'static str,
    strings: Vec<String>,
    most: usize,
    most_bytes: usize,
) -> Result<Vec<String>, ApiError> {
    if strings.len() > most {
        return Err(ApiError::field(name, format!("has {} strings; the limit is {most}", strings.len())));
    }
    if let Some(length) = strings.iter().map(String::len).find(|&length| length > most_bytes) {
        return Err(ApiError::field(
            name,
            format!("has a string of {length} bytes; the limit is {most_bytes}"),
        ));
    }
    Ok(strings)
}
