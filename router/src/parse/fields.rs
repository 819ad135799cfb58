//! A JSON body, read field by field so that every error names its field.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::ApiError;

/// A field that is `null` counts as absent. Fields that nobody asks for are ignored.
pub struct Fields {
    given: Map<String, Value>,
    defaults: Arc<Map<String, Value>>,
}

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, ApiError> {
        let malformed = |problem| ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", problem);
        let body = body.trim_prefix("\u{feff}".as_bytes());
        match serde_json::from_slice(body) {
            Ok(Value::Object(given)) => Ok(Self { given, defaults: Arc::default() }),
            Ok(_) => Err(malformed("the body must be a JSON object".into())),
            Err(error) => Err(malformed(format!("the body is not valid JSON: {error}"))),
        }
    }

    /// Lets `defaults` stand in for absent fields.
    pub fn over(self, defaults: Arc<Map<String, Value>>) -> Self {
        Self { defaults, ..self }
    }

    /// Those not yet taken, with any that are `null`.
    pub fn into_given(self) -> Map<String, Value> {
        self.given
    }

    pub fn default_of(&self, name: &str) -> Option<&Value> {
        self.defaults.get(name)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.given.get(name).filter(|value| !value.is_null()).or(self.default_of(name))
    }

    pub fn is_given(&self, name: &str) -> bool {
        self.given.get(name).is_some_and(|value| !value.is_null())
    }

    /// For a dialect that translates its own fields into another's.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.given.insert(name.to_owned(), value.into());
    }

    pub fn take_value(&mut self, name: &str) -> Option<Value> {
        self.given
            .swap_remove(name)
            .filter(|value| !value.is_null())
            .or_else(|| self.default_of(name).cloned())
    }

    /// `expected` describes a `T` to the client.
    pub fn take<T: DeserializeOwned>(
        &mut self,
        name: &'static str,
        expected: &str,
    ) -> Result<Option<T>, ApiError> {
        let value = self.take_value(name).map(serde_json::from_value);
        value.transpose().map_err(|_| ApiError::field(name, format!("must be {expected}")))
    }

    pub fn require<T: DeserializeOwned>(
        &mut self,
        name: &'static str,
        expected: &str,
    ) -> Result<T, ApiError> {
        self.take(name, expected)?.ok_or_else(|| ApiError::field(name, "is required"))
    }

    /// Unlike `take`, it does not build every item anew.
    pub fn list(&mut self, name: &'static str) -> Result<Option<Vec<Value>>, ApiError> {
        match self.take_value(name) {
            None => Ok(None),
            Some(Value::Array(items)) => Ok(Some(items)),
            Some(_) => Err(ApiError::field(name, "must be a list")),
        }
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>, ApiError> {
        self.take(name, "true or false")
    }

    /// Takes `40.0` and `1e9` too, which clients with one number type send.
    pub fn integer(&mut self, name: &'static str) -> Result<Option<i128>, ApiError> {
        let Some(value) = self.take_value(name) else { return Ok(None) };
        let whole = || value.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i128);
        let integer = value.as_number().and_then(|number| number.as_i128()).or_else(whole);
        integer.map(Some).ok_or_else(|| ApiError::field(name, "must be an integer"))
    }

    /// Any negative number stands for `if_negative`.
    pub fn count(&mut self, name: &'static str, if_negative: u32) -> Result<Option<u32>, ApiError> {
        let count = |count| if count < 0 { if_negative } else { u32::try_from(count).unwrap_or(u32::MAX) };
        Ok(self.integer(name)?.map(count))
    }

    pub fn integer_within(
        &mut self,
        name: &'static str,
        range: RangeInclusive<u32>,
    ) -> Result<Option<u32>, ApiError> {
        let range = i128::from(*range.start())..=i128::from(*range.end());
        Ok(within(name, self.integer(name)?, range)?.map(|value| value as u32))
    }

    pub fn number_within(
        &mut self,
        name: &'static str,
        range: RangeInclusive<f64>,
    ) -> Result<Option<f64>, ApiError> {
        within(name, self.take(name, "a number")?, range)
    }
}

fn within<T: PartialOrd + Display>(
    name: &'static str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<Option<T>, ApiError> {
    match value {
        Some(value) if !range.contains(&value) => {
            Err(ApiError::field(name, format!("is {value}; it must be {} to {}", range.start(), range.end())))
        }
        _ => Ok(value),
    }
}
