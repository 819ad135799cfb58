//! Log probabilities in the shape that OpenAI's chat API and llama-server share.

use reprise_proto::Token;
use serde_json::{Value, json};

use crate::generation::Job;

/// One entry a token, or `None` if the tokens carry no log probabilities.
pub fn entries(job: &Job, tokens: &[Token]) -> Option<Value> {
    let (name, list_name, value): (_, _, fn(f32) -> f32) = match job.settings.post_sampling_probs {
        true => ("prob", "top_probs", f32::exp),
        false => ("logprob", "top_logprobs", finite),
    };
    let entries = tokens.iter().map(|token| {
        let entry = |id, logprob| {
            let bytes = job.model().text_bytes(token, id);
            json!({"id": id, "token": String::from_utf8_lossy(bytes), "bytes": bytes, name: value(logprob)})
        };
        let mut chosen = entry(token.id, token.logprob?);
        chosen[list_name] = token.top.iter().map(|other| entry(other.id, other.logprob)).collect();
        Some(chosen)
    });
    entries.collect::<Option<Vec<_>>>().filter(|entries| !entries.is_empty()).map(Value::Array)
}

/// JSON has no infinity.
pub fn finite(logprob: f32) -> f32 {
    logprob.max(f32::MIN)
}
