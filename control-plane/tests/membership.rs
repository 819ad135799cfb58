//! Registration and membership together, under virtual time, through outages of the store.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use reprise_control_plane::{
    Changes, EmbeddedStore, Error, Lease, Listing, Membership, Registration, Store, WorkerRecord,
};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

const MANY_LEASES: Duration = Duration::from_secs(100);

/// One party's connection to a store, which the test can cut.
struct Link {
    store: Arc<EmbeddedStore>,
    cut: watch::Sender<bool>,
}

impl Link {
    fn to(store: &Arc<EmbeddedStore>) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), cut: watch::Sender::new(false) })
    }

    fn reach(&self) -> Result<&EmbeddedStore, Error> {
        if *self.cut.borrow() { Err(Error::Etcd("cut off".into())) } else { Ok(&self.store) }
    }
}

#[async_trait]
impl Store for Link {
    async fn put(&self, key: &str, value: Vec<u8>, lease: Option<Lease>) -> Result<(), Error> {
        self.reach()?.put(key, value, lease).await
    }

    async fn swap(&self, key: &str, old: Option<&[u8]>, new: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.reach()?.swap(key, old, new).await
    }

    async fn delete(&self, key: &str) -> Result<(), Error> {
        self.reach()?.delete(key).await
    }

    async fn list(&self, prefix: &str) -> Result<Listing, Error> {
        self.reach()?.list(prefix).await
    }

    async fn watch(&self, prefix: &str) -> Result<(Listing, Changes), Error> {
        let (listing, changes) = self.reach()?.watch(prefix).await?;
        let mut cut = self.cut.subscribe();
        Ok((listing, changes.take_until(async move { cut.changed().await }).boxed()))
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        self.reach()?.grant(ttl).await
    }

    async fn keep_alive(&self, lease: Lease) -> Result<(), Error> {
        self.reach()?.keep_alive(lease).await
    }

    async fn revoke(&self, lease: Lease) -> Result<(), Error> {
        self.reach()?.revoke(lease).await
    }
}

fn record(name: &str, address: &str, incarnation: u64) -> WorkerRecord {
    WorkerRecord {
        name: name.into(),
        incarnation,
        address: address.into(),
        protocol_version: 1,
        model_name: "model".into(),
        model_id: "id".into(),
        numerics_id: "cpu".into(),
        context_size: 512,
        replicas: vec![],
    }
}

async fn view(store: &Arc<EmbeddedStore>) -> Vec<WorkerRecord> {
    Membership::new(store.clone()).next().await
}

#[tokio::test(start_paused = true)]
async fn a_worker_is_a_member_until_it_leaves() {
    let store = Arc::new(EmbeddedStore::default());
    store.put("reprise/workers/junk", b"not a record".to_vec(), None).await.unwrap();
    let mut membership = Membership::new(store.clone());
    assert_eq!(membership.next().await, []);
    let registration = Registration::start(store.clone(), record("a", "host:1", 1)).await.unwrap();
    assert_eq!(membership.next().await, [record("a", "host:1", 1)]);
    assert!(timeout(MANY_LEASES, membership.next()).await.is_err());
    registration.leave().await;
    assert_eq!(view(&store).await, []);
    assert_eq!(membership.next().await, []);
}

#[tokio::test(start_paused = true)]
async fn a_worker_whose_lease_lapsed_registers_again() {
    let store = Arc::new(EmbeddedStore::default());
    let link = Link::to(&store);
    let _registration = Registration::start(link.clone(), record("a", "host:1", 1)).await.unwrap();
    link.cut.send_replace(true);
    sleep(MANY_LEASES).await;
    assert_eq!(view(&store).await, []);
    link.cut.send_replace(false);
    sleep(MANY_LEASES).await;
    assert_eq!(view(&store).await, [record("a", "host:1", 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_restart_replaces_the_record_at_its_address_and_a_namesake_elsewhere_serves_too() {
    let store = Arc::new(EmbeddedStore::default());
    let old = Registration::start(store.clone(), record("a", "host:1", 1)).await.unwrap();
    let _new = Registration::start(store.clone(), record("a", "host:1", 2)).await.unwrap();
    let _namesake = Registration::start(store.clone(), record("a", "host:2", 3)).await.unwrap();
    old.leave().await;
    assert_eq!(view(&store).await, [record("a", "host:1", 2), record("a", "host:2", 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_router_that_was_cut_off_keeps_its_view_and_then_learns_what_it_missed() {
    let store = Arc::new(EmbeddedStore::default());
    let link = Link::to(&store);
    let leaver = Registration::start(store.clone(), record("a", "host:1", 1)).await.unwrap();
    let mut membership = Membership::new(link.clone());
    assert_eq!(membership.next().await.len(), 1);

    link.cut.send_replace(true);
    leaver.leave().await;
    let _joiner = Registration::start(store.clone(), record("b", "host:2", 2)).await.unwrap();
    assert!(timeout(MANY_LEASES, membership.next()).await.is_err());
    link.cut.send_replace(false);
    assert_eq!(membership.next().await, [record("b", "host:2", 2)]);
}
