//! The one request type that every dialect is translated into.

use serde::Serialize;

use crate::prompt::Prompt;
use crate::sampling::{SamplingSettings, or_minus_one};
use crate::shape::Shape;

pub struct Request {
    /// At least one.
    pub prompts: Vec<Prompt>,
    pub settings: Settings,
}

impl Request {
    /// Over all prompts.
    pub fn choices(&self) -> usize {
        self.prompts.len() * self.settings.choices
    }
}

/// With all defaults filled in. It serializes as llama-server's `generation_settings`.
#[derive(Serialize)]
pub struct Settings {
    /// For each prompt.
    #[serde(rename = "n_cmpl")]
    pub choices: usize,
    pub stream: bool,
    /// `None` means until the context is full.
    #[serde(rename = "n_predict", serialize_with = "or_minus_one")]
    pub max_tokens: Option<u32>,
    #[serde(flatten)]
    pub sampling: SamplingSettings,
    /// If present, tokens carry their log probability and this many alternatives.
    #[serde(rename = "n_probs", serialize_with = "or_zero")]
    pub top_logprobs: Option<u32>,
    pub post_sampling_probs: bool,
    #[serde(rename = "stop")]
    pub stops: Vec<String>,
    /// The reply ends at a line indented by less.
    #[serde(rename = "n_indent")]
    pub min_indent: u32,
    /// The reply ends at the first line break after this many milliseconds.
    #[serde(rename = "t_max_predict_ms", serialize_with = "or_minus_one")]
    pub time_limit_ms: Option<u32>,
    pub ignore_eos: bool,
    pub cache_prompt: bool,
    pub return_progress: bool,
    pub timings_per_token: bool,
    /// In seconds, in place of the router's own.
    #[serde(skip)]
    pub keep_alive_interval: Option<f64>,
    #[serde(skip)]
    pub shape: Shape,
}

fn or_zero<S: serde::Serializer>(value: &Option<u32>, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_u32(value.unwrap_or(0))
}
