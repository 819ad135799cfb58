//! HTTP APIs and cache-aware routing.
//!
//! A request travels one way: a dialect reads it into the one request type, the model turns that
//! into tokens, the routing rule picks a replica, and the dialect writes out what comes back.

#![forbid(unsafe_code)]

mod cluster;
mod dialect;
mod error;
mod generation;
mod http;
mod log;
mod model;
mod parse;
mod reply;
mod request;
pub mod routing;
mod sampling;

use std::sync::Arc;

use axum::serve::ListenerExt;
use reprise_control_plane::{Store, WorkerRecord};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::cluster::Cluster;

/// Makes a client for a registered worker. It must not block: connecting is left to the first call.
pub type Dialer = Arc<dyn Fn(&WorkerRecord) -> Result<reprise_proto::Client, tower::BoxError> + Send + Sync>;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The seconds of silence after which a stream gets a comment. 0 or less is never.
    pub keep_alive_interval: f64,
}

/// Finds what would make routers reject a model card's `request_defaults`.
pub fn check_request_defaults(request_defaults: &[u8]) -> Result<(), impl std::error::Error + use<>> {
    model::default_settings(request_defaults).map(drop)
}

/// Serves the workers registered in `store`. After `shutdown`, it finishes the replies under way.
pub async fn serve(
    listener: TcpListener,
    store: Arc<dyn Store>,
    dialer: Dialer,
    config: Config,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let cluster = Arc::new(Cluster::new(dialer));
    let mut background = JoinSet::new();
    background.spawn(cluster.clone().track(store));
    // Fails only on a connection that has already closed.
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    axum::serve(listener, http::app(cluster, config)).with_graceful_shutdown(shutdown).await
}
