//! Sampling settings. Where neither the request nor the model gives one, it is llama-server's default.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::prompt::part;
use super::{Fields, bounded, samplers};
use crate::error::ApiError;
use crate::prompt::Part;
use crate::sampling::{DEFAULT_WINDOW, PenaltyScope, SamplingSettings};

const SHARE: RangeInclusive<f64> = 0.0..=1.0;
/// Far past any use, and far from overflowing a logit.
const SIGNED: RangeInclusive<f64> = -1e6..=1e6;
const UNSIGNED: RangeInclusive<f64> = 0.0..=1e6;
const FACTOR: RangeInclusive<f64> = 1e-6..=1e6;
const MAX_BREAKERS: usize = 64;
const MAX_BREAKER_BYTES: usize = 128;

pub fn settings(fields: &mut Fields, penalty_scope: PenaltyScope) -> Result<SamplingSettings, ApiError> {
    let window = fields.count("repeat_last_n", u32::MAX)?;
    let repeat_penalty = fields.number_within("repeat_penalty", FACTOR)?;
    let repetition_penalty = fields.number_within("repetition_penalty", FACTOR)?;
    Ok(SamplingSettings {
        seed: fields.integer("seed")?.filter(|&seed| seed != -1).map(|seed| seed as u64),
        samplers: samplers::order(fields)?,
        temperature: fields.number_within("temperature", SIGNED)?.unwrap_or(0.8),
        dynatemp_range: fields.number_within("dynatemp_range", SIGNED)?.unwrap_or(0.0),
        dynatemp_exponent: fields.number_within("dynatemp_exponent", UNSIGNED)?.unwrap_or(1.0),
        top_k: fields.count("top_k", 0)?.unwrap_or(40),
        top_p: fields.number_within("top_p", SHARE)?.unwrap_or(0.95),
        min_p: fields.number_within("min_p", SHARE)?.unwrap_or(0.05),
        typical_p: fields.number_within("typical_p", SHARE)?.unwrap_or(1.0),
        top_n_sigma: fields.number_within("top_n_sigma", SIGNED)?.unwrap_or(-1.0),
        min_keep: fields.count("min_keep", 0)?.unwrap_or(0),
        xtc_probability: fields.number_within("xtc_probability", SHARE)?.unwrap_or(0.0),
        xtc_threshold: fields.number_within("xtc_threshold", SHARE)?.unwrap_or(0.1),
        penalty_scope,
        repeat_last_n: window.unwrap_or(DEFAULT_WINDOW),
        presence_last_n: window.unwrap_or(match penalty_scope {
            PenaltyScope::Reply => u32::MAX,
            PenaltyScope::Context => DEFAULT_WINDOW,
        }),
        repeat_penalty: repeat_penalty.or(repetition_penalty).unwrap_or(1.0),
        presence_penalty: fields.number_within("presence_penalty", SIGNED)?.unwrap_or(0.0),
        frequency_penalty: fields.number_within("frequency_penalty", SIGNED)?.unwrap_or(0.0),
        dry_multiplier: fields.number_within("dry_multiplier", UNSIGNED)?.unwrap_or(0.0),
        dry_base: fields.number_within("dry_base", UNSIGNED)?.unwrap_or(1.75),
        dry_allowed_length: fields.count("dry_allowed_length", 0)?.unwrap_or(2),
        dry_penalty_last_n: fields.count("dry_penalty_last_n", u32::MAX)?.unwrap_or(DEFAULT_WINDOW),
        dry_sequence_breakers: breakers(fields)?,
        logit_bias: logit_bias(fields)?,
    })
}

fn breakers(fields: &mut Fields) -> Result<Vec<String>, ApiError> {
    const NAME: &str = "dry_sequence_breakers";
    let mut breakers: Vec<String> = match fields.get(NAME) {
        // SillyTavern has sent its text box as it is: JSON, or a list with commas.
        Some(Value::String(text)) => {
            serde_json::from_str(text).unwrap_or_else(|_| text.split(',').map(str::to_owned).collect())
        }
        _ => fields
            .take(NAME, "a list of strings")?
            .unwrap_or_else(|| ["\n", ":", "\"", "*"].map(String::from).into()),
    };
    breakers.retain(|breaker| !breaker.is_empty());
    bounded(NAME, breakers, MAX_BREAKERS, MAX_BREAKER_BYTES)
}

fn logit_bias(fields: &mut Fields) -> Result<Vec<(Part, f32)>, ApiError> {
    let biases = match fields.take_value("logit_bias") {
        None => Some(Vec::new()),
        Some(Value::Array(pairs)) => pairs.into_iter().map(pair).collect(),
        Some(Value::Object(map)) => map
            .into_iter()
            .map(|(key, value)| Some((key.parse().map_or(Part::Text(key), Part::Token), bias(&value)?)))
            .collect(),
        Some(_) => None,
    };
    let expected = "must be {\"token\": bias} or [[token, bias]], where a bias is a number or false";
    biases.ok_or_else(|| ApiError::field("logit_bias", expected))
}

fn pair(pair: Value) -> Option<(Part, f32)> {
    let [token, value]: [Value; 2] = serde_json::from_value(pair).ok()?;
    Some((part(token)?, bias(&value)?))
}

fn bias(value: &Value) -> Option<f32> {
    match value {
        Value::Bool(false) => Some(f32::NEG_INFINITY),
        // Positive infinity would turn the softmax into NaN.
        other => other.as_f64().map(|bias| (bias as f32).min(f32::MAX)),
    }
}
