//! Errors in Anthropic's envelope.

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::middleware::Next;
use axum::response::Response;
use serde_json::{Value, json};

use super::Messages;
use crate::dialect::Dialect;

/// The layer outside all those that can refuse a request, so that none of them needs to know of it.
pub async fn in_anthropic_form(request: Request, next: Next) -> Response {
    let is_ours = request.uri().path().starts_with(Messages::ROUTE);
    let mut response = next.run(request).await;
    if is_ours && let Some(id) = response.headers().get("x-request-id").cloned() {
        response.headers_mut().insert("request-id", id);
    }
    if !is_ours || response.status().as_u16() < 400 {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let error =
        serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap_or_default()).unwrap_or_default();
    head.headers.remove(CONTENT_LENGTH);
    Response::from_parts(head.clone(), Body::from(envelope(head.status, &error).to_string()))
}

/// `error` is in OpenAI's envelope.
pub fn envelope(status: StatusCode, error: &Value) -> Value {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    let error = &error["error"];
    // Claude Code compacts its history on these words.
    let message = match error["n_ctx"].as_u64() {
        Some(context) => format!(
            "prompt is too long: {} tokens > {} maximum",
            error["n_prompt_tokens"],
            context.saturating_sub(1)
        )
        .into(),
        None => error["message"].clone(),
    };
    json!({"type": "error", "error": {"type": kind, "message": message, "code": error["code"]}})
}
