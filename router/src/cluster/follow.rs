//! Keeps one worker in rotation for as long as its advertisements flow.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use reprise_control_plane::{OutOfSync, WorkerRecord};
use reprise_proto::{Advertisement, Client, DescribeRequest, PROTOCOL_VERSION, WatchCacheRequest};
use tokio::sync::watch::Sender;
use tokio::task::spawn_blocking;
use tokio::time::error::Elapsed;
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming};
use tower::BoxError;
use tracing::{info, warn};

use super::replica_pool::Member;
use super::{Cluster, ReplicaPool, Target};
use crate::model::Model;

/// Workers send a heartbeat every second.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
const DESCRIBE_LIMIT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum Break {
    #[error("it speaks protocol version {0}, more than one from this router's {PROTOCOL_VERSION}")]
    Version(u32),
    #[error("cannot dial it: {0}")]
    Dial(BoxError),
    #[error("{}", .0.message())]
    Call(#[from] Status),
    #[error("it has gone silent")]
    Silent(#[from] Elapsed),
    #[error("it has closed its advertisement stream")]
    Closed,
    #[error("it advertised replica {0}, which it did not register")]
    UnknownReplica(u32),
    #[error(transparent)]
    OutOfSync(#[from] OutOfSync),
    #[error("its model card is unusable: {0}")]
    Card(BoxError),
}

/// A worker that the router knows of.
pub struct Followed {
    pub record: Arc<WorkerRecord>,
    pub registered: AtomicBool,
    /// Why it is out of rotation.
    problem: Mutex<Option<String>>,
}

impl Followed {
    pub fn new(record: WorkerRecord) -> Self {
        Self { record: Arc::new(record), registered: AtomicBool::new(true), problem: Mutex::default() }
    }

    pub fn problem(&self) -> MutexGuard<'_, Option<String>> {
        self.problem.lock().expect("no holder of the lock panics")
    }

    /// Logs each reason once, and not with each retry.
    fn report(&self, reason: &Break) {
        let reason = reason.to_string();
        if self.problem().replace(reason.clone()).as_ref() != Some(&reason) {
            warn!(worker = self.record.name, address = self.record.address, reason, "out of rotation");
        }
    }
}

/// Ends only when the worker is both unregistered and out of reach: a lapsed lease may be etcd's fault.
pub async fn follow(cluster: Arc<Cluster>, followed: Arc<Followed>) {
    let follower = Follower { cluster, worker: followed.record.clone(), followed };
    loop {
        let Err(reason) = follower.connect().await;
        follower.followed.report(&reason);
        sleep(RETRY_INTERVAL).await;
        if follower.cluster.forget_if_unregistered(&follower.followed) {
            return;
        }
    }
}

struct Follower {
    cluster: Arc<Cluster>,
    worker: Arc<WorkerRecord>,
    followed: Arc<Followed>,
}

impl Follower {
    async fn connect(&self) -> Result<!, Break> {
        if self.worker.protocol_version.abs_diff(PROTOCOL_VERSION) > 1 {
            return Err(Break::Version(self.worker.protocol_version));
        }
        let mut client = (self.cluster.dialer)(&self.worker).map_err(Break::Dial)?;
        // Opened first, so that a stalled worker cannot make the others wait for its card.
        let mut stream = self.watch(&mut client).await?;
        let cell = self.cluster.pool_cell(&self.worker);
        let pool = cell.get_or_try_init(|| describe(&mut client, &self.worker)).await?;
        let (mut members, contact) = (HashMap::new(), Sender::new(()));
        let mut just_resynced = false;
        loop {
            let message = timeout(SILENCE_LIMIT, stream.message()).await??.ok_or(Break::Closed)?;
            match self.apply(&message, &mut members, pool, &client, &contact) {
                Ok(()) => just_resynced &= message.snapshot,
                Err(Break::OutOfSync(reason)) if !just_resynced => {
                    warn!(worker = self.worker.name, %reason, "asking for a new snapshot");
                    stream = self.watch(&mut client).await?;
                    just_resynced = true;
                }
                Err(reason) => return Err(reason),
            }
        }
    }

    /// A replica enters rotation with its first message.
    fn apply(
        &self,
        message: &Advertisement,
        members: &mut HashMap<u32, Member>,
        pool: &Arc<ReplicaPool>,
        client: &Client,
        contact: &Sender<()>,
    ) -> Result<(), Break> {
        let replica = message.replica;
        if let Some(member) = members.get(&replica) {
            return Ok(member.advertise(message)?);
        }
        self.worker.replicas.get(replica as usize).ok_or(Break::UnknownReplica(replica))?;
        let target = Target::new(self.worker.clone(), replica, client.clone(), contact.subscribe());
        members.insert(replica, pool.join(target, message)?);
        *self.followed.problem() = None;
        info!(worker = self.worker.name, replica, model = self.worker.model_name, "in rotation");
        Ok(())
    }

    async fn watch(&self, client: &mut Client) -> Result<Streaming<Advertisement>, Break> {
        let request = WatchCacheRequest { model_id: self.worker.model_id.clone() };
        Ok(timeout(SILENCE_LIMIT, client.watch_cache(request)).await??.into_inner())
    }
}

async fn describe(client: &mut Client, worker: &WorkerRecord) -> Result<Arc<ReplicaPool>, Break> {
    let card = timeout(DESCRIBE_LIMIT, client.describe(DescribeRequest {})).await??.into_inner();
    if (&card.name, &card.model_id) != (&worker.model_name, &worker.model_id) {
        return Err(Break::Card("it is not for the model that the worker registered".into()));
    }
    let model = spawn_blocking(|| Model::new(card)).await.map_err(|panic| Break::Card(panic.into()))?;
    Ok(Arc::new(ReplicaPool::new(model.map_err(Break::Card)?)))
}
