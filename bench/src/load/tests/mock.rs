//! A server with known delays, for tokio's paused clock. A token is a word.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

use crate::load::endpoint::{Body, Endpoint, Failure};

/// The requests that a run sends first, to measure the tokenizer.
const PROBES: usize = 2;
const TEMPLATE_TOKENS: usize = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Refuse,
    ErrorEvent,
    CutOff,
    Hang,
}

#[derive(Clone)]
pub struct Mock {
    pub first_token: Duration,
    pub between_chunks: Duration,
    pub tokens_per_chunk: usize,
    pub delta: Value,
    pub has_usage: bool,
    pub context: usize,
    pub slots: Arc<Semaphore>,
    /// By a request's number, counted after the probes.
    pub fault: fn(usize) -> Option<Fault>,
    /// The page, by the seconds since the mock was made.
    pub metrics: Option<fn(f64) -> String>,
    pub made: Instant,
    pub requests: Arc<Mutex<Vec<(Instant, Value)>>>,
}

impl Default for Mock {
    fn default() -> Self {
        Self {
            first_token: Duration::from_millis(500),
            between_chunks: Duration::from_millis(40),
            tokens_per_chunk: 1,
            delta: json!({"content": " word"}),
            has_usage: true,
            context: 4096,
            slots: Arc::new(Semaphore::new(10_000)),
            fault: |_| None,
            metrics: None,
            made: Instant::now(),
            requests: Arc::default(),
        }
    }
}

pub fn words(request: &Value) -> Vec<&str> {
    let messages = request["messages"].as_array().unwrap().iter();
    messages.flat_map(|message| message["content"].as_str().unwrap().split_whitespace()).collect()
}

pub fn prompt_tokens(request: &Value) -> usize {
    TEMPLATE_TOKENS + words(request).len()
}

pub fn shared_words(one: &Value, other: &Value) -> usize {
    words(one).into_iter().zip(words(other)).take_while(|(one, other)| one == other).count()
}

impl Mock {
    /// Without the probes.
    pub fn received(&self) -> Vec<(Instant, Value)> {
        self.requests.lock().unwrap()[PROBES..].to_vec()
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.received().into_iter().map(|(_, body)| body).collect()
    }

    async fn complete(self, request: Value) -> Result<Body, Failure> {
        let (fault, cached) = {
            let mut earlier = self.requests.lock().unwrap();
            let fault = earlier.len().checked_sub(PROBES).and_then(self.fault);
            let cached = earlier.iter().rev().take(32).map(|(_, other)| shared_words(&request, other)).max();
            earlier.push((Instant::now(), request.clone()));
            (fault, cached.unwrap_or(0))
        };
        let (prompt, tokens) = (prompt_tokens(&request), request["max_tokens"].as_u64().unwrap() as usize);
        assert!(prompt + tokens <= self.context, "{prompt} + {tokens} tokens are past the context");
        if fault == Some(Fault::Refuse) {
            return Err(Failure::reported(
                "HTTP 429",
                br#"{"error": {"message": "slow <b>down</b> | now\u001b[2J"}}"#,
            ));
        }
        let slot = self.slots.clone().acquire_owned().await.unwrap();
        let start = Instant::now();
        let delta =
            |delta: &Value| json!({"choices": [{"delta": delta, "finish_reason": null}], "usage": null});
        let mut events = vec![(start, delta(&json!({"role": "assistant", "content": ""})))];
        let due = |chunk| start + self.first_token + self.between_chunks * chunk as u32;
        events.extend(
            (0..tokens.div_ceil(self.tokens_per_chunk)).map(|chunk| (due(chunk), delta(&self.delta))),
        );
        let usage = json!({"prompt_tokens": prompt, "completion_tokens": tokens, "prompt_tokens_details": {"cached_tokens": cached}});
        match fault {
            Some(Fault::ErrorEvent) => {
                events.push((start, json!({"error": {"message": "the worker failed"}})))
            }
            Some(Fault::Hang) => events.push((start + Duration::from_secs(86_400), json!({}))),
            Some(_) => {}
            None => {
                events.push((start, json!({"choices": [{"delta": {}, "finish_reason": "length"}]})));
                events.extend(self.has_usage.then(|| (start, json!({"choices": [], "usage": usage}))));
            }
        }
        let pieces = events.into_iter().flat_map(|(due, event)| {
            // With a comment, Windows' line ends, and a break in the middle of the event.
            let mut bytes = format!(": ping\r\n\r\ndata: {event}\r\n\r\n").into_bytes();
            let rest = bytes.split_off(bytes.len() / 2);
            [(due, bytes), (due, rest)]
        });
        let pieces = pieces.chain(fault.is_none().then(|| (start, b"data: [DONE]\n\n".to_vec())));
        let body = stream::iter(pieces).then(move |(due, bytes)| {
            let _held = &slot;
            sleep_until(due).map(|()| Ok(bytes))
        });
        Ok(body.boxed())
    }
}

impl Endpoint for Mock {
    fn address(&self) -> String {
        "http://mock".into()
    }

    fn call(&self, path: &str, json: Option<Vec<u8>>) -> BoxFuture<'static, Result<Body, Failure>> {
        let page = match (path, json) {
            ("/v1/chat/completions", Some(json)) => {
                return self.clone().complete(serde_json::from_slice(&json).unwrap()).boxed();
            }
            ("/v1/models", None) => {
                Some(json!({"data": [{"id": "tiny", "max_model_len": self.context}]}).to_string())
            }
            ("/metrics", None) => self.metrics.map(|page| page(self.made.elapsed().as_secs_f64())),
            _ => None,
        };
        let body = page.map(|page| stream::iter([Ok(page.into_bytes())]).boxed());
        async { body.ok_or_else(|| Failure::new("HTTP 404", "")) }.boxed()
    }
}
