//! A worker's one port over its life: health while the model loads, then service, then the drain.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reprise_control_plane::{Membership, Registration, Store, WorkerRecord};
use reprise_tls::{ClusterTls, Listener};
use reprise_worker::Worker;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};
use tonic::service::interceptor::InterceptedService;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tracing::{info, warn};

use crate::shutdown::Shutdown;

/// The names that the standard health service answers to.
const READINESS: &str = "";
const LIVENESS: &str = "liveness";
/// For flushing the disk tier and handing chats over.
const BEQUEATH_LIMIT: Duration = Duration::from_secs(20);
/// A request that was routed a moment ago may yet come to pull from us.
const LAST_CALL: Duration = Duration::from_millis(300);
const LAST_PULLS_LIMIT: Duration = Duration::from_secs(3);

pub struct Port {
    listener: Listener,
    tls: Option<ClusterTls>,
    health: HealthReporter,
}

impl Port {
    pub fn new(socket: TcpListener, tls: Option<ClusterTls>) -> Self {
        Self { listener: Listener::cluster(socket, tls.clone()), tls, health: HealthReporter::new() }
    }

    /// Is alive and unready until `loading` is done.
    pub async fn during<T>(&mut self, loading: impl Future<Output = Result<T>>) -> Result<T> {
        report(&self.health, false, true).await;
        let health = health_service(&self.health);
        // Having a shutdown future makes the server close its connections when it is dropped.
        let serving =
            reprise_proto::server().serve_with_incoming_shutdown(health, self.listener.incoming(), pending());
        tokio::select! {
            loaded = loading => loaded,
            Err(error) = serving => Err(error.into()),
        }
    }

    /// Registers and serves until `shutdown`, and then drains.
    pub async fn serve(
        mut self,
        worker: Worker,
        record: WorkerRecord,
        store: Arc<dyn Store>,
        drain_timeout: Duration,
        shutdown: Shutdown,
    ) -> Result<()> {
        let address = record.address.clone();
        let registration = Registration::start(store.clone(), record).await?;
        info!("registered as {address}");
        let peers = watch_peers(store);
        tokio::spawn(follow_condition(self.health.clone(), worker.clone()));
        let (close, closed) = oneshot::channel::<()>();
        // Health alone is open to all.
        let admit = move |call| self.tls.iter().try_for_each(|tls| tls.check_caller(&call)).map(|()| call);
        let serving = reprise_proto::server()
            .add_service(health_service(&self.health))
            .add_service(InterceptedService::new(reprise_proto::service(worker.clone()), admit))
            .serve_with_incoming_shutdown(self.listener.incoming(), async { _ = closed.await });
        let stop = async {
            shutdown.requested().await;
            worker.drain(drain_timeout).await;
            let peers = peers.borrow().clone();
            bequeath(&worker, &address, &peers).await;
            // Routers keep a worker that they can still hear, whatever the store says.
            registration.leave().await;
            worker.leave();
            sleep(LAST_CALL).await;
            drop(close);
            sleep(LAST_PULLS_LIMIT).await;
        };
        tokio::select! {
            served = serving => served?,
            () = stop => {}
        }
        info!("the worker has left");
        Ok(())
    }
}

pub async fn bequeath(worker: &Worker, address: &str, peers: &[WorkerRecord]) {
    if timeout(BEQUEATH_LIMIT, worker.bequeath(address, peers)).await.is_err() {
        warn!("leaving with part of the cache unsaved, after {BEQUEATH_LIMIT:?}");
    }
}

/// Kept up all along, since the store may be down when they are needed.
fn watch_peers(store: Arc<dyn Store>) -> watch::Receiver<Vec<WorkerRecord>> {
    let (latest, peers) = watch::channel(Vec::new());
    tokio::spawn(async move {
        let mut membership = Membership::new(store);
        while latest.send(membership.next().await).is_ok() {}
    });
    peers
}

fn health_service(health: &HealthReporter) -> HealthServer<HealthService> {
    HealthServer::new(HealthService::from_health_reporter(health.clone()))
}

async fn follow_condition(health: HealthReporter, worker: Worker) {
    let mut condition = worker.condition();
    condition.mark_changed();
    while condition.changed().await.is_ok() {
        let now = *condition.borrow_and_update();
        report(&health, now.is_ready(), !now.stuck).await;
    }
}

async fn report(health: &HealthReporter, is_ready: bool, is_alive: bool) {
    for (name, is_well) in [(READINESS, is_ready), (LIVENESS, is_alive)] {
        let status = if is_well { ServingStatus::Serving } else { ServingStatus::NotServing };
        health.set_service_status(name, status).await;
    }
}
