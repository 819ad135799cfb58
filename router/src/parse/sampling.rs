//! Sampling settings.

use serde_json::Value;

use super::Fields;
use super::prompt::part;
use crate::error::ApiError;
use crate::request::{Part, SamplingOptions};

pub fn options(fields: &mut Fields) -> Result<SamplingOptions, ApiError> {
    let top_p = fields.take::<f32>("top_p", "a number")?;
    if let Some(top_p) = top_p.filter(|top_p| !(0.0..=1.0).contains(top_p)) {
        return Err(ApiError::field("top_p", format!("is {top_p}; it must be 0 to 1")));
    }
    Ok(SamplingOptions {
        // As in llama-server, a negative temperature is greedy and a negative top-k keeps every token.
        temperature: fields.take::<f32>("temperature", "a number")?.map(|value| value.clamp(0.0, f32::MAX)),
        top_k: fields.integer("top_k")?.map(|top_k| u32::try_from(top_k).unwrap_or(0)),
        top_p,
        seed: fields.integer("seed")?.filter(|&seed| seed != -1).map(|seed| seed as u64),
        logit_bias: logit_bias(fields)?,
    })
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
