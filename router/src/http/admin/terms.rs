//! Reads changes to a tenant's terms.

use reprise_control_plane::{Terms, check_name};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::ApiError;

const MAX_MODELS: usize = 256;
const MAX_MODEL_NAME_BYTES: usize = 256;

/// A field that is absent stays as it was, and `null` lifts a restriction. A misspelt field is refused,
/// since it would leave a limit unset.
pub fn amend(mut terms: Terms, changes: &Map<String, Value>) -> Result<Terms, ApiError> {
    const COUNT: &str = "a whole number from 1 up, or null";
    for (name, value) in changes {
        let field = Field { name, value };
        match name.as_str() {
            "requests_per_minute" => terms.limits.requests_per_minute = field.read(COUNT)?,
            "tokens_per_minute" => terms.limits.tokens_per_minute = field.read(COUNT)?,
            "concurrency" => terms.limits.concurrency = field.read(COUNT)?,
            "weight" => terms.weight = field.read("a whole number from 1 to 65535")?,
            "models" => terms.models = field.read("a list of names, or null")?,
            "cache_group" => terms.cache_group = field.read("a name, or null")?,
            _ => return Err(ApiError::invalid(format!("a tenant has no setting {name:?}"))),
        }
    }
    let models = terms.models.as_deref().unwrap_or_default();
    if models.len() > MAX_MODELS
        || models.iter().any(|name| !(1..=MAX_MODEL_NAME_BYTES).contains(&name.len()))
    {
        let problem =
            format!("must be at most {MAX_MODELS} names, each of 1 to {MAX_MODEL_NAME_BYTES} bytes");
        return Err(ApiError::field("models", problem));
    }
    terms
        .cache_group
        .as_deref()
        .map_or(Ok(()), check_name)
        .map_err(|problem| ApiError::field("cache_group", problem))?;
    Ok(terms)
}

struct Field<'a> {
    name: &'a str,
    value: &'a Value,
}

impl Field<'_> {
    fn read<T: DeserializeOwned>(&self, expected: &str) -> Result<T, ApiError> {
        T::deserialize(self.value)
            .map_err(|_| ApiError::invalid(format!("`{}` must be {expected}", self.name)))
    }
}
