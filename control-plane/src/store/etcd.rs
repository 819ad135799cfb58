//! The store over etcd.

use std::error::Error as _;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Client, ConnectOptions, EventType, GetOptions, KeyValue, PutOptions, WatchOptions, WatchResponse,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Change, Changes, Error, Lease, Listing, Store};

const TIMEOUT: Duration = Duration::from_secs(5);
/// etcd hangs up on clients that ping more often than every 5 s, or with no call open.
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub struct EtcdStore {
    client: Client,
}

impl EtcdStore {
    /// Fails unless etcd answers a read.
    pub async fn connect(endpoints: &[String]) -> Result<Self, Error> {
        let options = ConnectOptions::new()
            .with_connect_timeout(TIMEOUT)
            .with_timeout(TIMEOUT)
            .with_keep_alive(PING_INTERVAL, TIMEOUT)
            .with_keep_alive_while_idle(false)
            // Otherwise a watch on a member that is cut off from the rest stays open and silent.
            .with_require_leader(true);
        let unreachable =
            |error| Error::Unreachable { endpoints: endpoints.join(", "), cause: cause(&error) };
        let mut client = Client::connect(endpoints, Some(options)).await.map_err(unreachable)?;
        client.get("reprise", None).await.map_err(unreachable)?;
        Ok(Self { client })
    }

    async fn list_with_revision(&self, prefix: &str) -> Result<(Listing, i64), Error> {
        let response = self.client.kv_client().get(prefix, Some(GetOptions::new().with_prefix())).await?;
        let listing = response.kvs().iter().map(|pair| (key(pair), pair.value().to_vec())).collect();
        Ok((listing, response.header().map_or(0, |header| header.revision())))
    }
}

#[async_trait]
impl Store for EtcdStore {
    async fn put(&self, key: &str, value: Vec<u8>, lease: Option<Lease>) -> Result<(), Error> {
        let options = lease.map(|lease| PutOptions::new().with_lease(lease.0));
        self.client.kv_client().put(key, value, options).await?;
        Ok(())
    }

    async fn list(&self, prefix: &str) -> Result<Listing, Error> {
        Ok(self.list_with_revision(prefix).await?.0)
    }

    async fn watch(&self, prefix: &str) -> Result<(Listing, Changes), Error> {
        let (listing, revision) = self.list_with_revision(prefix).await?;
        let options = WatchOptions::new().with_prefix().with_start_revision(revision + 1);
        let responses = self.client.watch_client().watch(prefix, Some(options)).await?;
        let batches = responses.map(|response| changes(&response?));
        Ok((listing, batches.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()))
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        Ok(Lease(self.client.lease_client().grant(ttl.as_secs() as i64, None).await?.id()))
    }

    async fn keep_alive(&self, lease: Lease) -> Result<(), Error> {
        // Opening the stream renews the lease once.
        self.client.lease_client().keep_alive(lease.0).await?;
        Ok(())
    }

    async fn revoke(&self, lease: Lease) -> Result<(), Error> {
        match self.client.lease_client().revoke(lease.0).await.map_err(Error::from) {
            Ok(_) | Err(Error::LeaseLost) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

fn changes(response: &WatchResponse) -> Result<Vec<Change>, Error> {
    if response.canceled() {
        return Err(Error::WatchBroken);
    }
    let changes = response.events().iter().filter_map(|event| {
        let pair = event.kv()?;
        let value = (event.event_type() == EventType::Put).then(|| pair.value().to_vec());
        Some(Change { key: key(pair), value })
    });
    Ok(changes.collect())
}

fn key(pair: &KeyValue) -> String {
    String::from_utf8_lossy(pair.key()).into_owned()
}

impl From<etcd_client::Error> for Error {
    fn from(error: etcd_client::Error) -> Self {
        match &error {
            etcd_client::Error::LeaseKeepAliveError(_) => Self::LeaseLost,
            etcd_client::Error::GRpcStatus(status) if status.code() == tonic::Code::NotFound => {
                Self::LeaseLost
            }
            _ => Self::Etcd(cause(&error)),
        }
    }
}

/// The innermost cause: a gRPC status prints its whole chain in debug form.
fn cause(error: &etcd_client::Error) -> String {
    let etcd_client::Error::GRpcStatus(status) = error else { return error.to_string() };
    let innermost = std::iter::successors(status.source(), |&error| error.source()).last();
    innermost.map_or_else(|| status.message().to_owned(), ToString::to_string)
}
