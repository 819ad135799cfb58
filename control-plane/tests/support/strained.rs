//! A store whose plain writes are slow, and fail on demand.

use std::sync::Mutex;
use std::time::Duration;

use reprise_control_plane::{Changes, EmbeddedStore, Error, Lease, Listing, Store};

const WRITE_TIME: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct StrainedStore {
    inner: EmbeddedStore,
    /// A `put` fails if its key holds this.
    pub failing: Mutex<Option<String>>,
}

#[async_trait::async_trait]
impl Store for StrainedStore {
    async fn put(&self, key: &str, value: Vec<u8>, lease: Option<Lease>) -> Result<(), Error> {
        tokio::time::sleep(WRITE_TIME).await;
        if self.failing.lock().unwrap().as_ref().is_some_and(|part| key.contains(part)) {
            return Err(Error::Etcd("scripted failure".into()));
        }
        self.inner.put(key, value, lease).await
    }

    async fn swap(&self, key: &str, old: Option<&[u8]>, new: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.inner.swap(key, old, new).await
    }

    async fn delete(&self, key: &str) -> Result<(), Error> {
        self.inner.delete(key).await
    }

    async fn list(&self, prefix: &str) -> Result<Listing, Error> {
        self.inner.list(prefix).await
    }

    async fn watch(&self, prefix: &str) -> Result<(Listing, Changes), Error> {
        self.inner.watch(prefix).await
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        self.inner.grant(ttl).await
    }

    async fn keep_alive(&self, lease: Lease) -> Result<(), Error> {
        self.inner.keep_alive(lease).await
    }

    async fn revoke(&self, lease: Lease) -> Result<(), Error> {
        self.inner.revoke(lease).await
    }
}
