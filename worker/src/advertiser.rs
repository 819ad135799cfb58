//! Fans the advertisements of a worker's replicas out to every router that is watching.

use std::sync::{Mutex, MutexGuard};

use reprise_control_plane::Publisher;
use reprise_proto::{Advertisement, Load};
use tokio::sync::broadcast;

use crate::cache::Changes;

/// A router that falls further behind than this is cut off, and starts again from a snapshot.
const BACKLOG: usize = 1024;

pub struct Advertiser {
    /// Messages are sent under this lock, so that a snapshot and what follows it leave no gap.
    replicas: Mutex<Vec<(Publisher, Load)>>,
    routers: broadcast::Sender<Advertisement>,
}

impl Advertiser {
    pub fn new(replicas: usize) -> Self {
        let replicas = (0..replicas as u32).map(|replica| (Publisher::new(replica), Load::default()));
        Self { replicas: Mutex::new(replicas.collect()), routers: broadcast::Sender::new(BACKLOG) }
    }

    /// Sends nothing if nothing has changed, as in most steps of decoding.
    pub fn publish(&self, replica: usize, Changes { added, removed }: Changes, load: Load) {
        let (publisher, last_load) = &mut self.lock()[replica];
        if !added.is_empty() || !removed.is_empty() || load != *last_load {
            *last_load = load;
            let _ = self.routers.send(publisher.update(added, removed, load));
        }
    }

    /// For changes to the disk tier, which knows nothing of load.
    pub fn publish_entries(&self, replica: usize, Changes { added, removed }: Changes) {
        let (publisher, load) = &mut self.lock()[replica];
        if !added.is_empty() || !removed.is_empty() {
            let _ = self.routers.send(publisher.update(added, removed, *load));
        }
    }

    pub fn heartbeat(&self) {
        for (publisher, load) in self.lock().iter_mut() {
            let _ = self.routers.send(publisher.update(Vec::new(), Vec::new(), *load));
        }
    }

    /// A snapshot of each replica, and every message after those.
    pub fn subscribe(&self) -> (Vec<Advertisement>, broadcast::Receiver<Advertisement>) {
        let replicas = self.lock();
        (replicas.iter().map(|(publisher, _)| publisher.snapshot()).collect(), self.routers.subscribe())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Publisher, Load)>> {
        self.replicas.lock().expect("publishing does not panic")
    }
}
