//! One streamed chat completion, and when each part of it came.

use std::time::Duration;

use futures::TryStreamExt;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout_at};

use super::endpoint::{Endpoint, Failure};
use super::sse::Events;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Message {
    pub role: &'static str,
    pub content: String,
}

#[derive(Serialize)]
pub struct Request<'a> {
    pub messages: &'a [Message],
    pub max_tokens: usize,
    #[serde(flatten)]
    pub fields: &'a Map<String, Value>,
}

pub struct Sample {
    pub scheduled: Instant,
    pub sent: Instant,
    pub ended: Instant,
    pub outcome: Result<Reply, Failure>,
}

#[derive(Default)]
pub struct Reply {
    /// When each chunk of text, reasoning or a tool call came. A reply with none has its finish here.
    pub chunks: Vec<Instant>,
    pub text: String,
    pub finish_reason: Option<String>,
    /// These three are as the server counts them, if it does.
    pub prompt_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Usage>,
    timings: Option<Timings>,
    error: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Option<String>,
}

#[derive(Default, Deserialize)]
struct Delta {
    content: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Deserialize)]
struct PromptDetails {
    cached_tokens: Option<u64>,
}

/// llama-server's.
#[derive(Deserialize)]
struct Timings {
    cache_n: Option<u64>,
}

/// `scheduled` is when the request was due, if it was due at a set time.
pub async fn exchange(
    endpoint: &dyn Endpoint,
    request: &Request<'_>,
    scheduled: Option<Instant>,
    timeout: Duration,
) -> Sample {
    let json = serde_json::to_vec(request).expect("a request is plain JSON");
    let sent = Instant::now();
    let scheduled = scheduled.unwrap_or(sent);
    let timed_out = |place| Err(Failure::new("timeout", &format!("{timeout:?} passed {place}")));
    let outcome = match scheduled + timeout {
        deadline if deadline <= sent => timed_out("before the client could send it"),
        deadline => {
            let reply = timeout_at(deadline, read(endpoint, json)).await;
            reply.unwrap_or_else(|_| timed_out("before the reply ended"))
        }
    };
    Sample { scheduled, sent, ended: Instant::now(), outcome }
}

async fn read(endpoint: &dyn Endpoint, json: Vec<u8>) -> Result<Reply, Failure> {
    let mut body = endpoint.call("/v1/chat/completions", Some(json)).await?;
    let (mut events, mut reply) = (Events::default(), Reply::default());
    // Reading on past `[DONE]` keeps the connection fit for another request.
    while let Some(bytes) = body.try_next().await? {
        let now = Instant::now();
        events.push(&bytes)?.iter().try_for_each(|data| reply.take(data, now))?;
    }
    events.push(b"\n\n")?.iter().try_for_each(|data| reply.take(data, Instant::now()))?;
    match reply.finish_reason.as_deref() {
        None => Err(Failure::new("cut off", "the stream ended without a finish reason")),
        Some(reason @ ("error" | "abort")) => {
            Err(Failure::new("error in the stream", &format!("the finish reason is {reason}")))
        }
        Some(_) => Ok(reply),
    }
}

impl Reply {
    fn take(&mut self, data: &[u8], now: Instant) -> Result<(), Failure> {
        if data == b"[DONE]" {
            return Ok(());
        }
        let chunk: Chunk = serde_json::from_slice(data)
            .map_err(|error| Failure::new("bad reply", &format!("a chunk is not valid: {error}")))?;
        if chunk.error.is_some() {
            return Err(Failure::reported("error in the stream", data));
        }
        for Choice { delta, finish_reason } in chunk.choices.into_iter().flatten() {
            let Delta { content, reasoning_content, reasoning, tool_calls } = delta.unwrap_or_default();
            let has_output =
                [&content, &reasoning_content, &reasoning].into_iter().flatten().any(|text| !text.is_empty())
                    || tool_calls.is_some_and(|calls| !calls.is_empty());
            let finish_reason = finish_reason.filter(|reason| !reason.is_empty());
            if has_output || (finish_reason.is_some() && self.chunks.is_empty()) {
                self.chunks.push(now);
            }
            self.text.extend(content);
            self.finish_reason = finish_reason.or(self.finish_reason.take());
        }
        self.cached_tokens = chunk.timings.and_then(|timings| timings.cache_n).or(self.cached_tokens);
        if let Some(usage) = chunk.usage {
            (self.prompt_tokens, self.output_tokens) = (usage.prompt_tokens, usage.completion_tokens);
            let cached = usage.prompt_tokens_details.and_then(|details| details.cached_tokens);
            self.cached_tokens = cached.or(self.cached_tokens);
        }
        Ok(())
    }

    /// Chunks stand in for tokens where the server gives no count.
    pub fn generated(&self) -> u64 {
        self.output_tokens.unwrap_or(self.chunks.len() as u64)
    }

    /// The mean time for a token after the first chunk, which is taken to be of the usual size.
    pub fn inter_token_time(&self) -> Option<Duration> {
        let [first, .., last] = self.chunks[..] else { return None };
        let later_tokens = self.generated() as f64 * (1.0 - 1.0 / self.chunks.len() as f64);
        (self.generated() > 1).then(|| (last - first).div_f64(later_tokens))
    }
}
