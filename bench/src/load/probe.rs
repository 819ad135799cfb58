//! Learns what it takes to write requests for a server, without its tokenizer.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::time::Instant;

use super::endpoint::{Endpoint, Failure, read_whole};
use super::exchange::{Message, Request, Sample, exchange};
use super::scenario::words;
use super::{Error, Plan};

const USUAL_CONTEXT: usize = 4096;
/// Above every model's. It bounds the prompts that a server's word can make us write.
const MAX_CONTEXT: usize = 1 << 24;
const PROBE_WORDS: usize = 128;
const GET_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Server {
    pub endpoint: Arc<dyn Endpoint>,
    pub model: String,
    pub ruler: Ruler,
    /// What every request has beside its messages and length.
    fields: Map<String, Value>,
    timeout: Duration,
}

/// Converts between tokens and generated words.
#[derive(Clone, Copy)]
pub struct Ruler {
    pub context: usize,
    pub tokens_per_word: f64,
    /// What the chat template adds to one message.
    pub overhead: usize,
}

impl Ruler {
    pub fn words(&self, tokens: usize) -> usize {
        ((tokens as f64 / self.tokens_per_word).round() as usize).max(1)
    }

    /// What a prompt and its reply may be planned to take, given that lengths are estimates.
    pub fn room(&self) -> usize {
        let margin = if self.tokens_per_word < 1.01 { self.context / 50 } else { self.context / 8 };
        self.context - margin
    }
}

impl Server {
    /// Sends two short requests, which also warm the server up.
    pub async fn probe(endpoint: Arc<dyn Endpoint>, plan: &Plan) -> Result<Self, Error> {
        let address = endpoint.address();
        let listed = get(&*endpoint, "/v1/models").await.and_then(|body| {
            serde_json::from_slice::<Value>(&body).map_err(|_| Failure::new("bad reply", "it is not JSON"))
        });
        let listed = match (listed, &plan.model) {
            (Err(failure), None) => return Err(Error(format!("cannot get {address}/v1/models: {failure}"))),
            (listed, _) => listed.unwrap_or_default(),
        };
        let mut models = listed["data"].as_array().into_iter().flatten();
        let entry = models.find(|entry| plan.model.as_ref().is_none_or(|name| entry["id"] == **name));
        let entry = entry.unwrap_or(&Value::Null);
        let model = plan.model.as_deref().or(entry["id"].as_str());
        let model = model.ok_or_else(|| Error(format!("{address} lists no model; name one with --model")))?;
        let stated = [&entry["meta"]["n_ctx"], &entry["max_model_len"]].into_iter().find_map(Value::as_u64);
        let stated = stated.filter(|&tokens| tokens > 0).map(|tokens| tokens as usize);
        let context = plan.context.or(stated).unwrap_or(USUAL_CONTEXT).min(MAX_CONTEXT);

        let usual = json!({"model": model, "stream": true, "stream_options": {"include_usage": true}, "ignore_eos": true});
        let mut fields = usual.as_object().cloned().unwrap_or_default();
        fields.extend(plan.extra.clone());
        fields.retain(|_, value| !value.is_null());
        let ruler = Ruler { context, tokens_per_word: 1.0, overhead: 0 };
        let mut server = Self { endpoint, model: model.into(), ruler, fields, timeout: plan.timeout };

        let more_words = PROBE_WORDS.min(context.div_ceil(16));
        if let (Some(short), Some(long)) = (server.count(1).await?, server.count(1 + more_words).await?) {
            let tokens_per_word = (long.saturating_sub(short) as f64 / more_words as f64).max(1.0);
            let overhead = (short as usize).saturating_sub(tokens_per_word as usize).min(context);
            server.ruler = Ruler { context, tokens_per_word, overhead };
        }
        Ok(server)
    }

    pub async fn send(&self, messages: &[Message], max_tokens: usize, scheduled: Option<Instant>) -> Sample {
        let request = Request { messages, max_tokens, fields: &self.fields };
        exchange(&*self.endpoint, &request, scheduled, self.timeout).await
    }

    /// The tokens in a prompt of so many words.
    async fn count(&self, word_count: usize) -> Result<Option<u64>, Error> {
        let messages = [Message { role: "user", content: words::fresh(word_count) }];
        let reply = self.send(&messages, 1, None).await.outcome;
        let failed =
            |failure| Error(format!("a first request to {} failed: {failure}", self.endpoint.address()));
        Ok(reply.map_err(failed)?.prompt_tokens)
    }
}

pub async fn get(endpoint: &dyn Endpoint, path: &str) -> Result<Vec<u8>, Failure> {
    let whole = async { read_whole(endpoint.call(path, None).await?).await };
    let silent = |_| Err(Failure::new("timeout", &format!("no answer in {GET_TIMEOUT:?}")));
    tokio::time::timeout(GET_TIMEOUT, whole).await.unwrap_or_else(silent)
}
