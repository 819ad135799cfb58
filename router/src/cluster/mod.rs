//! The workers that this router knows, grouped by the model they serve.

mod follow;
mod pool;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use reprise_control_plane::{Membership, Store, WorkerRecord};
use tokio::sync::OnceCell;
use tokio::task::{AbortHandle, JoinSet};

use crate::Dialer;
use crate::error::ApiError;
pub use pool::{Assignment, Pool, Target};

pub struct Cluster {
    dialer: Dialer,
    models: Mutex<Models>,
}

/// Filled by whichever of a model's workers is first to describe it.
type PoolCell = OnceCell<Arc<Pool>>;

#[derive(Default)]
struct Models {
    /// Of all registered workers, in rotation or not.
    names: BTreeSet<String>,
    /// By name and model id. A pool lasts while the router is connected to one of its workers.
    pools: BTreeMap<(String, String), Weak<PoolCell>>,
}

impl Cluster {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, models: Mutex::default() }
    }

    /// Follows every registered worker, for ever.
    pub async fn track(self: Arc<Self>, store: Arc<dyn Store>) {
        let mut membership = Membership::new(store);
        let mut tasks = JoinSet::new();
        let mut followed: BTreeMap<String, (WorkerRecord, AbortHandle)> = BTreeMap::new();
        loop {
            let records = membership.next().await;
            self.models().names = records.iter().map(|record| record.model_name.clone()).collect();
            let mut joined: BTreeMap<_, _> =
                records.into_iter().map(|record| (record.address.clone(), record)).collect();
            followed.retain(|address, (known, task)| {
                let stays = joined.get(address) == Some(known);
                if stays {
                    _ = joined.remove(address)
                } else {
                    task.abort()
                }
                stays
            });
            // Waited for, so that a restarted worker is never in rotation beside its former self.
            while tasks.len() > followed.len() {
                tasks.join_next().await;
            }
            for (address, record) in joined {
                let task = tasks.spawn(follow::follow(self.clone(), record.clone()));
                followed.insert(address, (record, task));
            }
        }
    }

    /// For each model name that can be served now, its pool.
    pub fn serving(&self) -> BTreeMap<String, Arc<Pool>> {
        let mut pools: Vec<_> =
            self.models().pools.values().filter_map(|cell| cell.upgrade()?.get().cloned()).collect();
        pools.retain(|pool| pool.replica_count() > 0);
        // While one name stands for two sets of weights, the one with more replicas has it.
        pools.sort_by_cached_key(|pool| pool.replica_count());
        pools.into_iter().map(|pool| (pool.model.name.clone(), pool)).collect()
    }

    /// The pool for the model that a request names, or for the only one.
    pub fn pool(&self, name: Option<&str>) -> Result<Arc<Pool>, ApiError> {
        let names = Vec::from_iter(self.models().names.iter().cloned());
        let name = match (name, names.as_slice()) {
            (_, []) => return Err(ApiError::unavailable("no worker is registered yet")),
            (None, [only]) => only,
            (None, _) => {
                return Err(ApiError::field("model", format!("is required; the models are {names:?}")));
            }
            (Some(name), _) if names.iter().any(|known| known == name) => name,
            (Some(name), _) => return Err(ApiError::unknown_model(name, &names)),
        };
        self.serving()
            .remove(name)
            .ok_or_else(|| ApiError::unavailable(format!("no worker of {name:?} is ready")))
    }

    fn pool_cell(&self, record: &WorkerRecord) -> Arc<PoolCell> {
        let pools = &mut self.models().pools;
        pools.retain(|_, cell| cell.strong_count() > 0);
        let slot = pools.entry((record.model_name.clone(), record.model_id.clone())).or_default();
        let cell = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&cell);
        cell
    }

    fn models(&self) -> MutexGuard<'_, Models> {
        self.models.lock().expect("no holder of the lock panics")
    }
}
