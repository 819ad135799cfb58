//! The routes.

mod generate;
mod respond;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::cluster::Cluster;
use crate::dialect::{ChatCompletions, Completions, Dialect, Native};
use crate::error::ApiError;
use generate::{LARGE_BODIES_AT_ONCE, MAX_BODY_BYTES, generate};

#[derive(Clone)]
struct App {
    cluster: Arc<Cluster>,
    large_bodies: Arc<Semaphore>,
}

#[derive(Clone)]
struct RequestId(String);

pub fn app(cluster: Arc<Cluster>) -> Router {
    Router::new()
        .route(ChatCompletions::ROUTE, post(generate::<ChatCompletions>))
        .route(Completions::ROUTE, post(generate::<Completions>))
        .route(Native::ROUTE, post(generate::<Native>))
        .route("/v1/models", get(models))
        .route("/health", get(health))
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(assign_request_id))
        .with_state(App { cluster, large_bodies: Arc::new(Semaphore::new(LARGE_BODIES_AT_ONCE)) })
}

async fn assign_request_id(mut request: Request, next: Next) -> Response {
    let id = format!("{:032x}", rand::random::<u128>());
    let header = HeaderValue::from_str(&id).expect("hex digits make a valid header");
    request.extensions_mut().insert(RequestId(id));
    let mut response = next.run(request).await;
    response.headers_mut().insert("x-request-id", header);
    response
}

async fn health(State(app): State<App>) -> Result<Json<Value>, ApiError> {
    if app.cluster.serving().is_empty() {
        return Err(ApiError::unavailable("no worker is ready"));
    }
    Ok(Json(json!({"status": "ok"})))
}

async fn models(State(app): State<App>) -> Json<Value> {
    let models = app.cluster.serving().into_iter().map(|(name, pool)| {
        json!({
            "id": name,
            "object": "model",
            "created": pool.model.created,
            "owned_by": "reprise",
            "meta": {"n_ctx": pool.context_size(), "n_vocab": pool.model.vocab_size, "replicas": pool.replica_count()},
        })
    });
    Json(json!({"object": "list", "data": Vec::from_iter(models)}))
}

async fn unknown_route(uri: Uri) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "unknown_route", format!("there is no route {}", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}
