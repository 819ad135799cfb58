//! How a router stops: unready first, then closed to new requests, and at a deadline an error for the rest.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::error::ApiError;

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    Serving,
    Unready,
    Closed,
    OutOfTime,
}

#[derive(Clone, Default)]
pub struct Drain(watch::Sender<Phase>);

/// Held by a request under way. The router waits for these.
pub struct Admission(watch::Receiver<Phase>);

impl Drain {
    pub fn check_ready(&self) -> Result<(), ApiError> {
        (*self.0.borrow() == Phase::Serving).ok_or_else(stopping)
    }

    pub fn admit(&self) -> Result<Admission, ApiError> {
        let phase = self.0.subscribe();
        let is_open = *phase.borrow() < Phase::Closed;
        if is_open { Ok(Admission(phase)) } else { Err(stopping()) }
    }

    pub async fn run(&self, delay: Duration, deadline: Duration) {
        self.0.send_replace(Phase::Unready);
        sleep(delay).await;
        self.0.send_replace(Phase::Closed);
        let _late = timeout(deadline, self.0.closed()).await;
        self.0.send_replace(Phase::OutOfTime);
    }
}

impl Admission {
    pub async fn revoked(&mut self) -> ApiError {
        let _ = self.0.wait_for(|phase| *phase == Phase::OutOfTime).await;
        stopping()
    }
}

fn stopping() -> ApiError {
    ApiError::unavailable("the server is stopping")
}
