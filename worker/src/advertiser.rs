//! Fans the advertisements of a worker's replicas out to every router that is watching.

use std::sync::{Mutex, MutexGuard};

use reprise_control_plane::Publisher;
use reprise_proto::{Advertisement, Figures, Load};
use tokio::sync::broadcast;

use crate::cache::Changes;

/// A router that falls further behind than this is cut off, and starts again from a snapshot.
const BACKLOG: usize = 1024;

pub struct Advertiser {
    /// Messages are sent under this lock, so that a snapshot and what follows it leave no gap.
    replicas: Mutex<Vec<Advertised>>,
    routers: broadcast::Sender<Advertisement>,
}

struct Advertised {
    publisher: Publisher,
    load: Load,
    figures: Figures,
}

impl Advertised {
    fn update(&mut self, Changes { added, removed }: Changes) -> Advertisement {
        self.publisher.update(added, removed, Load { figures: Some(self.figures), ..self.load })
    }
}

impl Advertiser {
    pub fn new(replicas: usize) -> Self {
        let (load, figures) = Default::default();
        let replicas =
            (0..replicas as u32).map(|at| Advertised { publisher: Publisher::new(at), load, figures });
        Self { replicas: Mutex::new(replicas.collect()), routers: broadcast::Sender::new(BACKLOG) }
    }

    /// Sends nothing if nothing has changed, as in most steps of decoding.
    pub fn publish(&self, replica: usize, changes: Changes, load: Load) {
        let replica = &mut self.lock()[replica];
        if std::mem::replace(&mut replica.load, load) != load || !is_empty(&changes) {
            let _ = self.routers.send(replica.update(changes));
        }
    }

    /// For changes to an offload tier, which knows nothing of load.
    pub fn publish_entries(&self, replica: usize, changes: Changes) {
        if !is_empty(&changes) {
            let replica = &mut self.lock()[replica];
            let _ = self.routers.send(replica.update(changes));
        }
    }

    /// The figures go with the next message, which is a heartbeat at the latest.
    pub fn note(&self, replica: usize, change: impl FnOnce(&mut Figures)) {
        change(&mut self.lock()[replica].figures);
    }

    pub fn heartbeat(&self) {
        for replica in self.lock().iter_mut() {
            let _ = self.routers.send(replica.update(Changes::default()));
        }
    }

    /// A snapshot of each replica, and every message after those.
    pub fn subscribe(&self) -> (Vec<Advertisement>, broadcast::Receiver<Advertisement>) {
        let replicas = self.lock();
        (replicas.iter().map(|replica| replica.publisher.snapshot()).collect(), self.routers.subscribe())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Advertised>> {
        self.replicas.lock().expect("publishing does not panic")
    }
}

fn is_empty(changes: &Changes) -> bool {
    changes.added.is_empty() && changes.removed.is_empty()
}
