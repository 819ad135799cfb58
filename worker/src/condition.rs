//! Whether a worker is fit for requests, as routers and probes are told.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tonic::Status;
use tracing::{error, info};

use crate::advertiser::Advertiser;
use crate::watchdog::Watchdog;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub struct Condition {
    /// It takes no new work, and still gives its state to whoever asks.
    pub draining: bool,
    /// A replica's step is long overdue.
    pub stuck: bool,
    /// It has drained, and is about to exit.
    pub gone: bool,
}

impl Condition {
    pub fn is_ready(&self) -> bool {
        !self.draining && !self.stuck
    }

    /// Why routers should forget the worker, and move its streams.
    pub(crate) fn absence(&self) -> Option<Status> {
        let cause = if self.stuck { "its engine is stuck" } else { "it has left" };
        (self.stuck || self.gone).then(|| Status::unavailable(cause))
    }
}

pub fn draining() -> Status {
    Status::aborted("the worker is draining")
}

/// Sends heartbeats and looks for stuck replicas, for as long as the worker exists.
pub fn monitor(
    advertiser: &Arc<Advertiser>,
    watchdogs: Vec<Watchdog>,
    stall_timeout: Duration,
) -> watch::Sender<Condition> {
    let condition = watch::Sender::<Condition>::default();
    let (advertiser, reported) = (Arc::downgrade(advertiser), condition.clone());
    tokio::spawn(async move {
        while Weak::upgrade(&advertiser).map(|advertiser| advertiser.heartbeat()).is_some() {
            let stuck =
                watchdogs.iter().position(|watchdog| watchdog.overdue(Instant::now()) > stall_timeout);
            let changed = |condition: &mut Condition| {
                std::mem::replace(&mut condition.stuck, stuck.is_some()) != stuck.is_some()
            };
            match (reported.send_if_modified(changed), stuck) {
                (true, Some(replica)) => error!("replica {replica} is stuck; the worker is out of rotation"),
                (true, None) => info!("the engine is running again"),
                (false, _) => {}
            }
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    });
    condition
}
