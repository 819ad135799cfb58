//! A JSON body, read field by field so that every error names its field.

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::ApiError;

/// A field that is `null` counts as absent. Fields that nobody asks for are ignored.
pub struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(body: &[u8]) -> Result<Self, ApiError> {
        let malformed = |problem| ApiError::new(StatusCode::BAD_REQUEST, "invalid_json", problem);
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        match serde_json::from_slice(body) {
            Ok(Value::Object(fields)) => Ok(Self(fields)),
            Ok(_) => Err(malformed("the body must be a JSON object".into())),
            Err(error) => Err(malformed(format!("the body is not valid JSON: {error}"))),
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    pub fn take_value(&mut self, name: &str) -> Option<Value> {
        self.0.swap_remove(name).filter(|value| !value.is_null())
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
}
