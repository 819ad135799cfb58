//! A model as its card describes it: all that it takes to turn a request into tokens.

use std::collections::BTreeMap;
use std::sync::Arc;

use reprise_control_plane::{HashMemo, HashedPrompt};
use reprise_proto::{LogitBias, ModelCard, PrefixHash, Sampling, Token};
use reprise_text::{ChatTemplate, Grammars, Syntax, TextSpec, Tokenizer};
use serde_json::{Map, Value};
use tower::BoxError;

use crate::error::ApiError;
use crate::parse::{self, Fields};
use crate::prompt::{Part, Prompt};
use crate::reply::unix_time;
use crate::request::{Request, Settings};
use crate::sampling::{PenaltyScope, SamplingSettings};

pub struct Model {
    pub name: String,
    pub vocab_size: u32,
    /// When this router first saw it, in Unix time.
    pub created: u64,
    pub tokenizer: Arc<Tokenizer>,
    pub syntax: Arc<Syntax>,
    pub grammars: Grammars,
    /// These three are empty if the model has none.
    pub template_source: String,
    pub bos_token: String,
    pub eos_token: String,
    /// Request fields, for those that a request leaves out.
    pub request_defaults: Arc<Map<String, Value>>,
    /// Those of a request that gives none.
    pub default_settings: Settings,
    id: String,
    hashes: HashMemo,
    /// A template that does not compile fails chats, and leaves raw prompts working.
    template: Result<Option<ChatTemplate>, reprise_text::Error>,
}

impl Model {
    pub fn new(card: ModelCard) -> Result<Self, BoxError> {
        let spec: TextSpec = serde_json::from_slice(&card.text_spec)?;
        let (tokenizer, template) = (Tokenizer::shared(&spec)?, ChatTemplate::new(&spec));
        let syntax = template.iter().flatten().next().map(|template| Syntax::new(template, &tokenizer));
        Ok(Self {
            name: card.name,
            vocab_size: card.vocab_size,
            created: unix_time(),
            syntax: Arc::new(syntax.unwrap_or_default()),
            grammars: Grammars::new(tokenizer.clone(), spec.end_tokens.clone()),
            tokenizer,
            template_source: spec.chat_template.clone().unwrap_or_default(),
            bos_token: spec.named_token("bos_token").unwrap_or_default().to_owned(),
            eos_token: spec.named_token("eos_token").unwrap_or_default().to_owned(),
            request_defaults: Arc::new(serde_json::from_slice(&card.request_defaults)?),
            default_settings: default_settings(&card.request_defaults)?,
            id: card.model_id,
            hashes: HashMemo::default(),
            template,
        })
    }

    /// The request with its chat in a form that the template takes.
    pub fn fit(&self, mut request: Request) -> Result<Request, ApiError> {
        if let [Prompt::Chat(chat)] = &mut request.prompts[..] {
            self.template()?.fit(chat).map_err(ApiError::invalid)?;
        }
        Ok(request)
    }

    pub fn encode(&self, prompt: &Prompt, namespace: &[u8]) -> Result<HashedPrompt, ApiError> {
        let tokens = match prompt {
            Prompt::Chat(chat) => {
                self.template()?.encode_in(namespace, &self.tokenizer, chat).map_err(ApiError::invalid)?
            }
            Prompt::Raw(parts) => self.encode_raw(parts, namespace)?,
        };
        if tokens.is_empty() {
            return Err(ApiError::invalid("the prompt is empty; it must have at least one token"));
        }
        Ok(self.hashes.hash(PrefixHash::root(&self.id, namespace), tokens))
    }

    /// With control tokens spelled out.
    pub fn decode(&self, tokens: &[u32]) -> String {
        let bytes = Vec::from_iter(tokens.iter().map(|&id| self.tokenizer.token_bytes(id))).concat();
        String::from_utf8_lossy_owned(bytes)
    }

    pub fn sampling(&self, settings: &SamplingSettings) -> Result<Sampling, ApiError> {
        Ok(Sampling {
            seed: settings.seed.unwrap_or_else(rand::random),
            choice: 0,
            logit_bias: self.logit_bias(&settings.logit_bias)?,
            stages: settings.stages(),
            min_keep: settings.min_keep,
        })
    }

    /// What `id` adds to the text at the step that chose `chosen`. Control tokens add nothing, nor
    /// does a token that ends the reply.
    pub fn text_bytes(&self, chosen: &Token, id: u32) -> &[u8] {
        let silent = self.tokenizer.is_control(id) || (id == chosen.id && chosen.ends_reply);
        if silent { &[] } else { self.tokenizer.token_bytes(id) }
    }

    pub fn template(&self) -> Result<&ChatTemplate, ApiError> {
        self.template.as_ref().map_err(ApiError::internal)?.as_ref().ok_or_else(|| {
            ApiError::invalid("the model has no chat template; use /v1/completions or --chat-template-file")
        })
    }

    fn encode_raw(&self, parts: &[Part], namespace: &[u8]) -> Result<Vec<u32>, ApiError> {
        let mut tokens = Vec::new();
        for (at, part) in parts.iter().enumerate() {
            match part {
                Part::Text(text) => tokens
                    .extend(self.tokenizer.encode_in(namespace, text, at == 0).map_err(ApiError::invalid)?),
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

    pub fn token(&self, field: &'static str, id: i64) -> Result<u32, ApiError> {
        let size = self.vocab_size;
        let out_of_range = || format!("has the token id {id}, out of range for a vocabulary of {size}");
        u32::try_from(id).ok().filter(|id| *id < size).ok_or_else(|| ApiError::field(field, out_of_range()))
    }
}

pub fn default_settings(request_defaults: &[u8]) -> Result<Settings, ApiError> {
    parse::settings(&mut Fields::parse(request_defaults)?, PenaltyScope::Context)
}
