//! The little that reprise needs of a key-value store.

mod embedded;
mod etcd;
mod folder;
mod mirror;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;

pub use embedded::EmbeddedStore;
pub use etcd::{EtcdConfig, EtcdStore, Password, Tls};
pub use folder::FolderStore;
pub(crate) use mirror::Mirror;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// With what went wrong at each member.
    #[error("cannot use etcd {0}")]
    Unreachable(String),
    #[error("etcd: {0}")]
    Etcd(String),
    #[error("cannot use the state folder {0}")]
    Folder(String),
    #[error("cannot read the record {key}: {cause}")]
    Unreadable { key: String, cause: String },
    #[error("the lease has expired or was revoked")]
    LeaseLost,
    #[error("the watch missed changes")]
    WatchBroken,
}

/// Keys put under a lease are deleted when it expires or is revoked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease(i64);

pub type Listing = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    /// `None` if the key was deleted.
    pub value: Option<Vec<u8>>,
}

/// After an error or the end of the stream, changes may have been missed: watch again.
pub type Changes = BoxStream<'static, Result<Change, Error>>;

#[async_trait]
pub trait Store: Send + Sync {
    /// Replaces the key's value and its lease.
    async fn put(&self, key: &str, value: Vec<u8>, lease: Option<Lease>) -> Result<(), Error>;

    /// Puts `new` if the key still holds `old`. Gives what it holds afterwards, so the caller has
    /// succeeded if that is `new`.
    async fn swap(&self, key: &str, old: Option<&[u8]>, new: &[u8]) -> Result<Option<Vec<u8>>, Error>;

    /// Succeeds too if the key is already gone.
    async fn delete(&self, key: &str) -> Result<(), Error>;

    async fn list(&self, prefix: &str) -> Result<Listing, Error>;

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.list(key).await?.remove(key))
    }

    /// What is under `prefix` now, and every change from then on.
    async fn watch(&self, prefix: &str) -> Result<(Listing, Changes), Error>;

    /// etcd counts `ttl` in whole seconds.
    async fn grant(&self, ttl: Duration) -> Result<Lease, Error>;

    /// Starts the lease's time afresh, or fails with [`Error::LeaseLost`].
    async fn keep_alive(&self, lease: Lease) -> Result<(), Error>;

    /// Succeeds too if the lease is already gone.
    async fn revoke(&self, lease: Lease) -> Result<(), Error>;
}
