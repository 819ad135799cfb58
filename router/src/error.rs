//! Errors as clients see them: OpenAI's envelope, which llama-server's clients read too.

use std::fmt::Display;
use std::time::Duration;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub status: StatusCode,
    /// Stable, for programs. Unlike the message it never quotes the request, so it may be logged.
    pub code: &'static str,
    message: String,
    param: Option<&'static str>,
    /// The prompt's and the context's, when the one does not fit the other.
    sizes: Option<(usize, u32)>,
    /// When the same request may succeed.
    retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Display) -> Self {
        Self { status, code, message: message.to_string(), param: None, sizes: None, retry_after: None }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    /// `problem` completes a sentence that starts with the field's name.
    pub fn field(name: &'static str, problem: impl Display) -> Self {
        Self { param: Some(name), ..Self::invalid(format!("`{name}` {problem}")) }
    }

    pub fn unsupported(name: &'static str, problem: impl Display) -> Self {
        Self { code: "unsupported_parameter", ..Self::field(name, problem) }
    }

    pub fn unknown_model(name: &str, known: &[String]) -> Self {
        let message = format!("there is no model {name:?}; the models are {known:?}");
        Self { param: Some("model"), ..Self::new(StatusCode::NOT_FOUND, "model_not_found", message) }
    }

    pub fn context_exceeded(prompt: usize, context: u32) -> Self {
        let message =
            format!("the prompt has {prompt} tokens, and must be shorter than the context of {context}");
        let error = Self::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message);
        Self { sizes: Some((prompt, context)), ..error }
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self {
            retry_after: Some(Duration::from_secs(1)),
            ..Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message)
        }
    }

    pub fn forbidden(code: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, code, message)
    }

    /// `retry_after` is `None` if no wait will help.
    pub fn rate_limited(message: impl Display, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message) }
    }

    pub fn worker_failed(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "worker_failed", message)
    }

    pub fn internal(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", message)
    }

    pub fn to_json(&self) -> Value {
        let kind = match self.status {
            StatusCode::UNAUTHORIZED => "authentication_error",
            StatusCode::FORBIDDEN => "permission_error",
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_client_error() => "invalid_request_error",
            _ => "server_error",
        };
        let mut error =
            json!({"message": self.message, "type": kind, "param": self.param, "code": self.code});
        if let Some((prompt, context)) = self.sizes {
            error["n_prompt_tokens"] = prompt.into();
            error["n_ctx"] = context.into();
        }
        json!({"error": error})
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.to_json())).into_response();
        let headers = response.headers_mut();
        match (self.retry_after, self.status) {
            (Some(wait), _) => {
                _ = headers.insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into())
            }
            (None, StatusCode::TOO_MANY_REQUESTS) => {
                headers.insert(RETRY_AFTER, 60.into());
                // OpenAI's and Anthropic's clients obey it.
                headers.insert("x-should-retry", HeaderValue::from_static("false"));
            }
            (None, StatusCode::UNAUTHORIZED) => {
                _ = headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => {}
        }
        response
    }
}
