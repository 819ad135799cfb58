//! The routes.

mod admin;
mod body;
mod generate;
mod respond;
mod status;
mod text;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};

use crate::Config;
use crate::cluster::Cluster;
use crate::dialect::{ChatCompletions, Completions, Dialect, Messages, Native, Responses, in_anthropic_form};
use crate::drain::Drain;
use crate::error::ApiError;
use crate::gateway::Gateway;
use crate::metrics::{Metrics, count_responses};
use body::LargeBodies;
use generate::generate;

#[derive(Clone)]
struct App {
    cluster: Arc<Cluster>,
    gateway: Arc<Gateway>,
    config: Config,
    drain: Drain,
    metrics: Arc<Metrics>,
    large_bodies: LargeBodies,
}

#[derive(Clone)]
struct RequestId(String);

pub fn app(cluster: Arc<Cluster>, gateway: Arc<Gateway>, config: Config, drain: Drain) -> Router {
    let metrics = Metrics::new(cluster.clone());
    let routes = Router::new()
        .route(ChatCompletions::ROUTE, post(generate::<ChatCompletions>))
        .route(Completions::ROUTE, post(generate::<Completions>))
        .route(Native::ROUTE, post(generate::<Native>))
        .route(Messages::ROUTE, post(generate::<Messages>))
        .route(Responses::ROUTE, post(generate::<Responses>))
        .route("/v1/messages/count_tokens", post(text::count_tokens))
        .route("/tokenize", post(text::tokenize))
        .route("/detokenize", post(text::detokenize))
        .route("/apply-template", post(text::apply_template))
        .route("/v1/models", get(status::models))
        .route("/health", get(status::health))
        .route("/health/live", get(status::live))
        .route("/status", get(status::overview))
        .route("/metrics", get(status::metrics))
        .route("/props", get(status::props))
        .route("/slots", get(status::slots))
        // llama-server answers to these too, so clients have been set up with them.
        .route("/chat/completions", post(generate::<ChatCompletions>))
        .route("/completions", post(generate::<Native>))
        .route("/models", get(status::models))
        .route("/v1/health", get(status::health))
        .merge(admin::routes())
        .merge(if config.serves_page { crate::page::routes() } else { Router::new() })
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method);
    gateway
        .guard(routes)
        .layer(middleware::from_fn(assign_request_id))
        .layer(middleware::from_fn(in_anthropic_form))
        .layer(middleware::from_fn_with_state(metrics.clone(), count_responses))
        .with_state(App { cluster, gateway, config, drain, metrics, large_bodies: LargeBodies::default() })
}

async fn assign_request_id(mut request: Request, next: Next) -> Response {
    let id = format!("{:032x}", rand::random::<u128>());
    let header = HeaderValue::from_str(&id).expect("hex digits make a valid header");
    request.extensions_mut().insert(RequestId(id));
    let mut response = next.run(request).await;
    response.headers_mut().insert("x-request-id", header);
    response
}

async fn unknown_route(uri: Uri) -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, "unknown_route", format!("there is no route {}", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
}
