//! SIGTERM and Ctrl-C: the first lets replies under way finish, and a second or a deadline ends the wait.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

const GRACE: Duration = Duration::from_secs(30);

/// Counts the signals received.
#[derive(Clone)]
pub struct Shutdown(watch::Receiver<u32>);

impl Shutdown {
    pub fn listen() -> std::io::Result<Self> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (signals, receiver) = watch::channel(0);
        tokio::spawn(async move {
            loop {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                signals.send_modify(|count| *count += 1);
            }
        });
        Ok(Self(receiver))
    }

    pub async fn requested(mut self) {
        self.signals(1).await;
    }

    pub async fn forced(mut self) {
        self.signals(1).await;
        tracing::info!("stopping once the replies under way have finished, in {GRACE:?} at most");
        let _ = tokio::time::timeout(GRACE, self.signals(2)).await;
    }

    async fn signals(&mut self, wanted: u32) {
        let _ = self.0.wait_for(|&count| count >= wanted).await;
    }
}
