//! The one request type that every dialect is translated into.

use reprise_text::Chat;

pub struct Request {
    pub model: Option<String>,
    pub prompt: Prompt,
    pub stream: bool,
    /// `None` means until the context is full.
    pub max_tokens: Option<u32>,
    pub sampling: SamplingOptions,
    /// If present, tokens carry their log probability and this many alternatives.
    pub top_logprobs: Option<u32>,
    pub stops: Vec<String>,
    pub ignore_eos: bool,
    pub cache_prompt: bool,
}

pub enum Prompt {
    Chat(Chat),
    Raw(Vec<Part>),
}

pub enum Part {
    Text(String),
    /// As the client wrote it: it has yet to be checked against the vocabulary.
    Token(i64),
}

/// What is `None` is left to the model's defaults.
pub struct SamplingOptions {
    pub temperature: Option<f32>,
    pub top_k: Option<u32>,
    pub top_p: Option<f32>,
    pub seed: Option<u64>,
    pub logit_bias: Vec<(Part, f32)>,
}
