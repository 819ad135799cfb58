//! HTTP APIs and cache-aware routing.
//!
//! A request travels one way: a dialect reads it into the one request type, the model turns that
//! into tokens, the routing rule picks a replica, and the dialect writes out what comes back.

#![forbid(unsafe_code)]

pub mod admin;
mod cluster;
mod dialect;
mod drain;
mod error;
mod gateway;
mod generation;
mod http;
mod log;
mod metrics;
mod model;
pub mod overview;
mod page;
mod parse;
mod prompt;
mod reply;
mod request;
pub mod routing;
mod sampling;
mod shape;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reprise_control_plane::{Store, WorkerRecord};
use reprise_tls::{Connection, Listener};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::drain::Drain;
use crate::gateway::Gateway;
pub use crate::gateway::{Access, Role};

/// For the last events to reach clients that are slow to read.
const LINGER: Duration = Duration::from_secs(2);

/// Makes a client for a registered worker. It must not block: connecting is left to the first call.
pub type Dialer = Arc<dyn Fn(&WorkerRecord) -> Result<reprise_proto::Client, tower::BoxError> + Send + Sync>;

#[derive(Clone)]
pub struct Config {
    pub access: Access,
    /// The seconds of silence after which a stream gets a comment. 0 or less is never.
    pub keep_alive_interval: f64,
    /// How long a request that has been let in waits for a worker when there is none.
    pub patience: Duration,
    pub serves_page: bool,
    /// After `shutdown`, how long it is unready but still takes requests.
    pub drain_delay: Duration,
    /// And how long the replies under way then have to finish.
    pub drain_timeout: Duration,
    /// Whether a worker in this very process is stuck, so that only a restart will help.
    pub is_stuck: Arc<dyn Fn() -> bool + Send + Sync>,
}

/// Finds what would make routers reject a model card's `request_defaults`.
pub fn check_request_defaults(request_defaults: &[u8]) -> Result<(), impl std::error::Error + use<>> {
    model::default_settings(request_defaults).map(drop)
}

/// Serves the workers registered in `store`. After `shutdown`, it drains and returns.
pub async fn serve(
    listener: impl Into<Listener>,
    store: Arc<dyn Store>,
    dialer: Dialer,
    config: Config,
    shutdown: impl Future<Output = ()>,
) -> std::io::Result<()> {
    let cluster = Arc::new(Cluster::new(dialer));
    let mut background = JoinSet::new();
    let gateway = Gateway::new(config.access.clone(), store.clone());
    background.spawn(gateway.clone().run());
    background.spawn(cluster.clone().track(store));
    let listener = Connections(listener.into());
    let (drain, (close, closed)) = (Drain::default(), oneshot::channel::<()>());
    let app = http::app(cluster, gateway.clone(), config.clone(), drain.clone());
    let stop = async {
        shutdown.await;
        drain.run(config.drain_delay, config.drain_timeout).await;
        drop(close);
        tokio::time::sleep(LINGER).await;
    };
    let served = tokio::select! {
        served = axum::serve(listener, app).with_graceful_shutdown(async { _ = closed.await }) => served,
        () = stop => Ok(()),
    };
    gateway.close().await;
    served
}

struct Connections(Listener);

impl axum::serve::Listener for Connections {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        self.0.accept().await
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
