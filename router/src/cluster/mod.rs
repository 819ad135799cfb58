//! The workers that this router knows, grouped by the model they serve.

mod follow;
mod queue;
mod replica_pool;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use reprise_control_plane::{Membership, Store, WorkerRecord};
use tokio::sync::OnceCell;
use tokio::task::{AbortHandle, JoinSet};

use crate::Dialer;
use crate::error::ApiError;
use crate::gateway::Caller;
use crate::overview::{Overview, WorkerOverview};
use follow::{Followed, follow};
pub use replica_pool::{Assignment, ReplicaPool};
pub use target::Target;

pub struct Cluster {
    dialer: Dialer,
    view: Mutex<View>,
}

/// Filled by whichever of a model's workers is first to describe it.
type PoolCell = OnceCell<Arc<ReplicaPool>>;

#[derive(Default)]
struct View {
    /// By address, in rotation or not.
    workers: BTreeMap<String, (Arc<Followed>, AbortHandle)>,
    /// By name and model id.
    pools: BTreeMap<(String, String), Arc<PoolCell>>,
}

impl View {
    /// A pool outlasts its workers while it has requests, so that they find the next worker to come.
    fn drop_unused_pools(&mut self) {
        self.pools.retain(|_, cell| {
            Arc::strong_count(cell) > 1 || cell.get().is_some_and(|pool| Arc::strong_count(pool) > 1)
        });
    }
}

impl Cluster {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, view: Mutex::default() }
    }

    /// Follows every registered worker, for ever.
    pub async fn track(self: Arc<Self>, store: Arc<dyn Store>) {
        let mut membership = Membership::new(store);
        let mut tasks = JoinSet::new();
        loop {
            let joined = self.reconcile(membership.next().await);
            // Waited for, so that a restarted worker is never in rotation beside its former self.
            while tasks.len() > self.view().workers.len() {
                tasks.join_next().await;
            }
            let workers = &mut self.view().workers;
            for (address, record) in joined {
                let followed = Arc::new(Followed::new(record));
                workers.insert(address, (followed.clone(), tasks.spawn(follow(self.clone(), followed))));
            }
        }
    }

    /// Stops following the workers that have been replaced, and gives the new ones by address.
    fn reconcile(&self, records: Vec<WorkerRecord>) -> BTreeMap<String, WorkerRecord> {
        let mut joined =
            BTreeMap::from_iter(records.into_iter().map(|record| (record.address.clone(), record)));
        self.view().workers.retain(|address, (followed, task)| {
            if joined.get(address).is_some_and(|record| *record != *followed.record) {
                task.abort();
                return false;
            }
            followed.registered.store(joined.remove(address).is_some(), Relaxed);
            true
        });
        joined
    }

    fn forget_if_unregistered(&self, followed: &Followed) -> bool {
        let mut view = self.view();
        let is_unregistered = !followed.registered.load(Relaxed);
        if is_unregistered {
            view.workers.retain(|_, (known, _)| !std::ptr::eq(&**known, followed));
            view.drop_unused_pools();
        }
        is_unregistered
    }

    /// For each model name that can be served now, its pool.
    pub fn serving(&self) -> BTreeMap<String, Arc<ReplicaPool>> {
        let mut pools = self.pools();
        pools.retain(|pool| pool.replica_count() > 0);
        // While one name stands for two sets of weights, the one with more replicas has it.
        pools.sort_by_cached_key(|pool| pool.replica_count());
        pools.into_iter().map(|pool| (pool.model.name.clone(), pool)).collect()
    }

    pub fn overview(&self) -> Overview {
        let (pools, mut replicas) = (self.pools(), BTreeMap::<_, Vec<_>>::new());
        for (address, replica) in pools.iter().flat_map(|pool| pool.overview()) {
            replicas.entry(address).or_default().push(replica);
        }
        let view = self.view();
        let workers = view.workers.iter().map(|(address, (followed, _))| WorkerOverview {
            name: followed.record.name.clone(),
            address: address.clone(),
            model: followed.record.model_name.clone(),
            model_id: followed.record.model_id.clone(),
            context_size: followed.record.context_size,
            registered: followed.registered.load(Relaxed),
            problem: followed.problem().clone(),
            replicas: replicas.remove(address).unwrap_or_default(),
        });
        Overview { workers: workers.collect(), queued: pools.iter().map(|pool| pool.queue.waiting()).sum() }
    }

    /// The pool for the model that a request names, or for the only one that the caller may use.
    pub fn pool(&self, name: Option<&str>, caller: &Caller) -> Result<Arc<ReplicaPool>, ApiError> {
        name.map_or(Ok(()), |name| caller.check_model(name))?;
        let mut names = self.model_names();
        names.retain(|name| caller.may_use(name));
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

    fn model_names(&self) -> Vec<String> {
        let view = self.view();
        let names =
            BTreeSet::from_iter(view.workers.values().map(|(followed, _)| &followed.record.model_name));
        names.into_iter().cloned().collect()
    }

    fn pools(&self) -> Vec<Arc<ReplicaPool>> {
        self.view().pools.values().filter_map(|cell| cell.get().cloned()).collect()
    }

    fn pool_cell(&self, record: &WorkerRecord) -> Arc<PoolCell> {
        let mut view = self.view();
        let cell =
            view.pools.entry((record.model_name.clone(), record.model_id.clone())).or_default().clone();
        view.drop_unused_pools();
        cell
    }

    fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock().expect("no holder of the lock panics")
    }
}
