//! A model as its card describes it: all that it takes to turn a request into tokens.

use std::collections::BTreeMap;

use reprise_control_plane::HashedPrompt;
use reprise_proto::{LogitBias, ModelCard, PrefixHash, Sampling, Token};
use reprise_text::{Chat, ChatTemplate, TextSpec, Tokenizer};
use tower::BoxError;

use crate::error::ApiError;
use crate::reply::unix_time;
use crate::request::{Part, Prompt, SamplingOptions};

pub struct Model {
    pub name: String,
    pub vocab_size: u32,
    /// When this router first saw it, in Unix time.
    pub created: u64,
    id: String,
    tokenizer: Tokenizer,
    /// A template that does not compile fails chats, and leaves raw prompts working.
    template: Result<Option<ChatTemplate>, reprise_text::Error>,
    default_sampling: Sampling,
}

impl Model {
    pub fn new(card: ModelCard) -> Result<Self, BoxError> {
        let spec: TextSpec = serde_json::from_slice(&card.text_spec)?;
        Ok(Self {
            name: card.name,
            vocab_size: card.vocab_size,
            created: unix_time(),
            id: card.model_id,
            tokenizer: Tokenizer::new(&spec)?,
            template: ChatTemplate::new(&spec),
            default_sampling: card.default_sampling.ok_or("it has no default sampling settings")?,
        })
    }

    pub fn encode(&self, prompt: &Prompt, namespace: &[u8]) -> Result<HashedPrompt, ApiError> {
        let tokens = match prompt {
            Prompt::Chat(chat) => self.encode_chat(chat)?,
            Prompt::Raw(parts) => self.encode_raw(parts)?,
        };
        if tokens.is_empty() {
            return Err(ApiError::invalid("the prompt is empty; it must have at least one token"));
        }
        Ok(HashedPrompt::new(PrefixHash::root(&self.id, namespace), tokens))
    }

    pub fn sampling(&self, options: &SamplingOptions) -> Result<Sampling, ApiError> {
        Ok(Sampling {
            temperature: options.temperature.unwrap_or(self.default_sampling.temperature),
            top_k: options.top_k.unwrap_or(self.default_sampling.top_k),
            top_p: options.top_p.unwrap_or(self.default_sampling.top_p),
            seed: options.seed.unwrap_or_else(rand::random),
            logit_bias: self.logit_bias(&options.logit_bias)?,
        })
    }

    /// What `id` adds to the text at the step that chose `chosen`. Control tokens add nothing, nor
    /// does a token that ends the reply.
    pub fn text_bytes(&self, chosen: &Token, id: u32) -> &[u8] {
        let silent = self.tokenizer.is_control(id) || (id == chosen.id && chosen.ends_reply);
        if silent { &[] } else { self.tokenizer.token_bytes(id) }
    }

    fn encode_chat(&self, chat: &Chat) -> Result<Vec<u32>, ApiError> {
        let template = self.template.as_ref().map_err(ApiError::internal)?.as_ref().ok_or_else(|| {
            ApiError::invalid("the model has no chat template; use /v1/completions or --chat-template-file")
        })?;
        template.encode(&self.tokenizer, chat).map_err(ApiError::invalid)
    }

    fn encode_raw(&self, parts: &[Part]) -> Result<Vec<u32>, ApiError> {
        let mut tokens = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            match part {
                Part::Text(text) => {
                    tokens.extend(self.tokenizer.encode(text, at == 0).map_err(ApiError::invalid)?)
                }
                Part::Token(id) => tokens.push(self.token("prompt", *id)?),
            }
        }
        Ok(tokens)
    }

    /// One bias a token, so the list is never longer than the vocabulary.
    fn logit_bias(&self, biases: &[(Part, f32)]) -> Result<Vec<LogitBias>, ApiError> {
        let mut sums = BTreeMap::<u32, f32>::new();
        for (part, bias) in biases {
            let tokens = match part {
                Part::Text(text) => self.tokenizer.encode_plain(text).map_err(ApiError::invalid)?,
                Part::Token(id) => vec![self.token("logit_bias", *id)?],
            };
            for token in tokens {
                sums.entry(token).and_modify(|sum| *sum = (*sum + bias).min(f32::MAX)).or_insert(*bias);
            }
        }
        if sums.values().filter(|sum| **sum == f32::NEG_INFINITY).count() == self.vocab_size as usize {
            return Err(ApiError::field("logit_bias", "bans every token"));
        }
        Ok(sums.into_iter().map(|(token, bias)| LogitBias { token, bias }).collect())
    }

    fn token(&self, field: &'static str, id: i64) -> Result<u32, ApiError> {
        let size = self.vocab_size;
        let out_of_range = || format!("has the token id {id}, out of range for a vocabulary of {size}");
        u32::try_from(id).ok().filter(|id| *id < size).ok_or_else(|| ApiError::field(field, out_of_range()))
    }
}
