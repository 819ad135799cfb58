//! What `GET /metrics` says. Every label's values come from the operator or from this code, never from a client.

mod replicas;
mod requests;

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use crate::cluster::Cluster;
use replicas::Census;
pub use requests::{Recorder, Requests};

pub struct Metrics {
    registry: Registry,
    responses: Family<ResponseLabels, Counter>,
    pub requests: Requests,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ResponseLabels {
    route: String,
    status: u16,
}

impl Metrics {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        let (mut registry, responses) = (Registry::with_prefix("reprise"), Family::default());
        registry.register("http_responses", "Responses on every route, refusals included", responses.clone());
        let requests = Requests::register(&mut registry);
        registry.register_collector(Box::new(Census(cluster)));
        Arc::new(Self { registry, responses, requests })
    }

    pub fn report(&self) -> Response {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.registry).expect("writing to a string cannot fail");
        ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response()
    }
}

pub async fn count_responses(State(metrics): State<Arc<Metrics>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get().map_or("unknown", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    metrics.responses.get_or_create(&ResponseLabels { route, status: response.status().as_u16() }).inc();
    response
}
