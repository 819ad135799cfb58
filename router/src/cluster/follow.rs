//! Keeps one worker in rotation for as long as its advertisements flow.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use reprise_control_plane::{OutOfSync, WorkerRecord};
use reprise_proto::{Advertisement, Client, DescribeRequest, PROTOCOL_VERSION, WatchCacheRequest};
use tokio::task::spawn_blocking;
use tokio::time::error::Elapsed;
use tokio::time::{sleep, timeout};
use tonic::{Status, Streaming};
use tower::BoxError;
use tracing::{info, warn};

use super::pool::Member;
use super::{Cluster, Pool, Target};
use crate::model::Model;

/// Workers send a heartbeat every second.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
const DESCRIBE_LIMIT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
enum Break {
    #[error("it speaks protocol version {0}, and this router {PROTOCOL_VERSION}")]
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

pub async fn follow(cluster: Arc<Cluster>, record: WorkerRecord) {
    let mut follower = Follower { cluster, worker: Arc::new(record), last_reason: None };
    loop {
        let Err(reason) = follower.connect().await;
        follower.report(&reason);
        sleep(RETRY_INTERVAL).await;
    }
}

struct Follower {
    cluster: Arc<Cluster>,
    worker: Arc<WorkerRecord>,
    /// Why the worker is out of rotation, so that it is logged once and not with each retry.
    last_reason: Option<String>,
}

impl Follower {
    async fn connect(&mut self) -> Result<Infallible, Break> {
        if self.worker.protocol_version != PROTOCOL_VERSION {
            return Err(Break::Version(self.worker.protocol_version));
        }
        let mut client = (self.cluster.dialer)(&self.worker).map_err(Break::Dial)?;
        // Opened first, so that a stalled worker cannot make the others wait for its card.
        let mut stream = watch(&mut client).await?;
        let cell = self.cluster.pool_cell(&self.worker);
        let pool = cell.get_or_try_init(|| describe(&mut client, &self.worker)).await?;
        let mut members = HashMap::new();
        let mut just_resynced = false;
        loop {
            let message = timeout(SILENCE_LIMIT, stream.message()).await??.ok_or(Break::Closed)?;
            match self.apply(&message, &mut members, pool, &client) {
                Ok(()) => just_resynced &= message.snapshot,
                Err(Break::OutOfSync(reason)) if !just_resynced => {
                    warn!(worker = ?self.worker.name, %reason, "asking for a new snapshot");
                    stream = watch(&mut client).await?;
                    just_resynced = true;
                }
                Err(reason) => return Err(reason),
            }
        }
    }

    /// A replica enters rotation with its first message.
    fn apply(
        &mut self,
        message: &Advertisement,
        members: &mut HashMap<u32, Member>,
        pool: &Arc<Pool>,
        client: &Client,
    ) -> Result<(), Break> {
        let replica = message.replica;
        self.worker.replicas.get(replica as usize).ok_or(Break::UnknownReplica(replica))?;
        let member = members.entry(replica).or_insert_with(|| {
            info!(worker = ?self.worker.name, replica, model = ?self.worker.model_name, "in rotation");
            self.last_reason = None;
            pool.join(Target::new(self.worker.clone(), replica, client.clone()))
        });
        Ok(member.advertise(message)?)
    }

    fn report(&mut self, reason: &Break) {
        let reason = reason.to_string();
        if self.last_reason.as_ref() != Some(&reason) {
            warn!(worker = ?self.worker.name, address = ?self.worker.address, reason, "out of rotation");
        }
        self.last_reason = Some(reason);
    }
}

async fn watch(client: &mut Client) -> Result<Streaming<Advertisement>, Break> {
    Ok(timeout(SILENCE_LIMIT, client.watch_cache(WatchCacheRequest {})).await??.into_inner())
}

async fn describe(client: &mut Client, worker: &WorkerRecord) -> Result<Arc<Pool>, Break> {
    let card = timeout(DESCRIBE_LIMIT, client.describe(DescribeRequest {})).await??.into_inner();
    if (&card.name, &card.model_id) != (&worker.model_name, &worker.model_id) {
        return Err(Break::Card("it is not for the model that the worker registered".into()));
    }
    let model = spawn_blocking(|| Model::new(card)).await.map_err(|panic| Break::Card(panic.into()))?;
    Ok(Arc::new(Pool::new(model.map_err(Break::Card)?)))
}
