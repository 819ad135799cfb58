//! A replica as the service sees it: its figures, its queue, and its tiers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reprise_control_plane::WorkerRecord;
use reprise_proto::{MAX_WAITING, Source};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tracing::info;

use crate::replica::{Job, Replica};
use crate::tiers::{Level, Tiers, WriteBehind, hand_over};
use crate::watchdog::Watchdog;

/// Bounds the memory and the time that leaving takes.
const MAX_BEQUEATHED_TOKENS: usize = 16 << 20;

#[derive(Clone, Copy)]
pub struct ReplicaInfo {
    pub vocab_size: usize,
    pub context_size: usize,
    pub slots: usize,
    pub cache_capacity_tokens: usize,
}

pub struct ReplicaHandle {
    pub info: ReplicaInfo,
    pub tiers: Tiers,
    pub watchdog: Watchdog,
    write_behind: Option<WriteBehind>,
    places: Arc<Semaphore>,
}

impl ReplicaHandle {
    pub async fn new(info: ReplicaInfo, tiers: Tiers) -> Self {
        let write_behind = (!tiers.offload_tiers.is_empty()).then(|| WriteBehind::start(tiers.clone()));
        let watchdog = Watchdog::default();
        let for_replica = (write_behind.clone(), watchdog.clone());
        // A replica that has stopped already reports that by itself.
        let _ = tiers.mailbox.post(|replica| (replica.write_behind, replica.watchdog) = for_replica).await;
        let places = Arc::new(Semaphore::new(info.slots + MAX_WAITING as usize));
        Self { info, tiers, watchdog, write_behind, places }
    }

    pub fn take_place(&self) -> Result<OwnedSemaphorePermit, Status> {
        let full = |_| Status::resource_exhausted(format!("{MAX_WAITING} requests are already waiting"));
        self.places.clone().try_acquire_owned().map_err(full)
    }

    pub async fn submit(&self, job: Job, source: Option<Source>) -> Result<(), Status> {
        self.watchdog.expect(Instant::now());
        if source.is_none() && self.tiers.offload_tiers.is_empty() {
            return self.tiers.mailbox.post(|replica| replica.submit(job)).await;
        }
        // A task of its own, so that a transfer is never dropped half way.
        tokio::spawn(self.tiers.clone().submit(job, source));
        Ok(())
    }

    /// Gives the requests under way `deadline` to finish, and the rest back to their routers.
    pub async fn drain(&self, deadline: Duration) {
        let all_places = self.places.acquire_many(self.info.slots as u32 + MAX_WAITING);
        let _late = tokio::time::timeout(deadline, all_places).await;
        let _stopped = self.tiers.mailbox.post(Replica::hand_back).await;
    }

    /// Writes the cache to disk, and has `peers` pull its most recent chats from `source`, which is us.
    pub async fn bequeath(&self, source: Source, peers: &[WorkerRecord]) {
        let trails = self.tiers.mailbox.call(|replica| {
            let mut tokens = 0;
            let trails = replica.cache().all_trails().take_while(|trail| {
                tokens += trail.tokens.len();
                tokens <= MAX_BEQUEATHED_TOKENS
            });
            trails.collect::<Vec<_>>()
        });
        let (replica, trails) = (source.replica, trails.await.unwrap_or_default());
        let flushed = async {
            let has_disk = self.tiers.offload_tiers.iter().any(|tier| tier.level() == Level::Disk);
            if let Some(write_behind) = self.write_behind.as_ref().filter(|_| has_disk) {
                // Oldest first, so that the newest are the last that the disk gives up.
                write_behind.flush(trails.iter().rev().cloned()).await;
            }
        };
        let (taken, ()) = tokio::join!(hand_over(&self.tiers, source, &trails, peers), flushed);
        if taken > 0 {
            info!(
                "replica {replica} has handed {taken} of {} cached sequences to other workers",
                trails.len()
            );
        }
    }
}
