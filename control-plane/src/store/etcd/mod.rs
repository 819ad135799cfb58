//! The store over etcd.

mod config;
mod members;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{Client, Compare, CompareOp, GetOptions, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse};

use super::{Changes, Error, Lease, Listing, Store};
pub use config::{EtcdConfig, Password, Tls};
use members::Members;

pub struct EtcdStore {
    members: Arc<Members>,
}

impl EtcdStore {
    /// Fails unless some member answers a read.
    pub async fn connect(config: EtcdConfig) -> Result<Self, Error> {
        if config.endpoints.iter().any(|endpoint| endpoint.contains('@')) {
            return Err(Error::Etcd("a URL may not hold a user or a password, since URLs are logged".into()));
        }
        let members = Arc::new(Members::new(config));
        members.call(|mut client| async move { client.get("reprise/", None).await }).await?;
        Ok(Self { members })
    }
}

#[async_trait]
impl Store for EtcdStore {
    async fn put(&self, key: &str, value: Vec<u8>, lease: Option<Lease>) -> Result<(), Error> {
        let (value, options) = (&value[..], || lease.map(|lease| PutOptions::new().with_lease(lease.0)));
        self.members.call(|mut client| async move { client.put(key, value, options()).await }).await?;
        Ok(())
    }

    async fn swap(&self, key: &str, old: Option<&[u8]>, new: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        let is_unchanged = match old {
            Some(old) => Compare::value(key, CompareOp::Equal, old),
            None => Compare::version(key, CompareOp::Equal, 0),
        };
        let swap = &Txn::new()
            .when([is_unchanged])
            .and_then([TxnOp::put(key, new, None)])
            .or_else([TxnOp::get(key, None)]);
        let response = self.members.call(|mut client| async move { client.txn(swap.clone()).await }).await?;
        Ok(match response.op_responses().first() {
            Some(TxnOpResponse::Get(held)) => held.kvs().first().map(|pair| pair.value().into()),
            _ => Some(new.into()),
        })
    }

    async fn delete(&self, key: &str) -> Result<(), Error> {
        self.members.call(|mut client| async move { client.delete(key, None).await }).await?;
        Ok(())
    }

    async fn list(&self, prefix: &str) -> Result<Listing, Error> {
        Ok(self.members.call(|client| list_with_revision(client, prefix)).await?.0)
    }

    async fn watch(&self, prefix: &str) -> Result<(Listing, Changes), Error> {
        let opened = self.members.call(|client| async move {
            let (listing, revision) = list_with_revision(client.clone(), prefix).await?;
            Ok((listing, revision, watch::open(client, prefix, revision).await?))
        });
        let (listing, revision, first) = opened.await?;
        Ok((listing, watch::changes(self.members.clone(), prefix, revision, first)))
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        let seconds = ttl.as_secs() as i64;
        let granted = self.members.call(|mut client| async move { client.lease_grant(seconds, None).await });
        Ok(Lease(granted.await?.id()))
    }

    async fn keep_alive(&self, lease: Lease) -> Result<(), Error> {
        // Opening the stream renews the lease once.
        self.members.call(|mut client| async move { client.lease_keep_alive(lease.0).await }).await?;
        Ok(())
    }

    async fn revoke(&self, lease: Lease) -> Result<(), Error> {
        match self.members.call(|mut client| async move { client.lease_revoke(lease.0).await }).await {
            Ok(_) | Err(Error::LeaseLost) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

async fn list_with_revision(client: Client, prefix: &str) -> Result<(Listing, i64), etcd_client::Error> {
    // A year of usage is more than gRPC's default of 4 MiB.
    let mut client = client.kv_client().max_decoding_message_size(usize::MAX);
    let response = client.get(prefix, Some(GetOptions::new().with_prefix())).await?;
    let listing = response.kvs().iter().map(|pair| (key(pair), pair.value().to_vec())).collect();
    Ok((listing, response.header().map_or(0, |header| header.revision())))
}

fn key(pair: &KeyValue) -> String {
    String::from_utf8_lossy(pair.key()).into_owned()
}
