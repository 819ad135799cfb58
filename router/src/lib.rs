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

use std::sync::Arc;

use axum::serve::ListenerExt;
use reprise_control_plane::{Store, WorkerRecord};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::cluster::Cluster;

/// Makes a client for a registered worker. It must not block: connecting is left to the first call.
pub type Dialer = Arc<dyn Fn(&WorkerRecord) -> Result<reprise_proto::Client, tower::BoxError> + Send + Sync>;

/// Serves the workers registered in `store`. After `shutdown`, it finishes the replies under way.
pub async fn serve(
    listener: TcpListener,
    store: Arc<dyn Store>,
    dialer: Dialer,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let cluster = Arc::new(Cluster::new(dialer));
    let mut background = JoinSet::new();
    background.spawn(cluster.clone().track(store));
    // Fails only on a connection that has already closed.
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    axum::serve(listener, http::app(cluster)).with_graceful_shutdown(shutdown).await
}
