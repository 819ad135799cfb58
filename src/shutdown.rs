//! SIGTERM and Ctrl-C: the first starts a drain, and a second cuts it short.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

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

    /// `None` if a signal comes first.
    pub async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.clone().requested() => None,
        }
    }

    pub async fn forced(mut self) {
        self.signals(1).await;
        tracing::info!("draining; a second signal stops at once");
        self.signals(2).await;
    }

    async fn signals(&mut self, wanted: u32) {
        let _ = self.0.wait_for(|&count| count >= wanted).await;
    }
}
