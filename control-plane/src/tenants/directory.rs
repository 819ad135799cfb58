//! A process's view of the tenants and keys.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use reprise_proto::Owner;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::warn;

use super::record::{ACCESS, KEYS, Key, KeyHash, RETIRED_CACHES, TENANTS, Tenant};
use crate::format::decode;
use crate::store::Mirror;
use crate::{Change, Error, Id, Store};

#[derive(Default)]
pub struct Directory {
    tenants: BTreeMap<String, Arc<Tenant>>,
    keys: BTreeMap<String, Key>,
    retired_caches: HashSet<Owner>,
    has_had_tenants: bool,
}

impl Directory {
    pub async fn read(store: &dyn Store) -> Result<Self, Error> {
        let mut directory = Self::default();
        for (key, value) in store.list(ACCESS).await? {
            directory.apply(Change { key, value: Some(value) });
        }
        Ok(directory)
    }

    /// Keeps `view` up to date, for ever. It stays `None` until the store has been read.
    pub async fn follow(store: Arc<dyn Store>, view: watch::Sender<Option<Self>>) {
        let mut mirror = Mirror::new(store, ACCESS, "keys");
        loop {
            let changes = mirror.next().await;
            view.send_modify(|view| {
                let directory = view.get_or_insert_default();
                changes.into_iter().for_each(|change| directory.apply(change));
            });
        }
    }

    /// It stays true when the last tenant is removed, so that no removal opens a server to everyone.
    pub fn has_had_tenants(&self) -> bool {
        self.has_had_tenants
    }

    pub fn tenants(&self) -> impl Iterator<Item = &Arc<Tenant>> {
        self.tenants.values()
    }

    pub fn tenant(&self, name: &str) -> Option<&Arc<Tenant>> {
        self.tenants.get(name)
    }

    /// Unless it has been removed, whether or not another has its name now.
    pub fn current(&self, name: &str, id: Id) -> Option<&Arc<Tenant>> {
        self.tenant(name).filter(|tenant| tenant.id == id)
    }

    /// Those whose tenant exists.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.values().filter(|key| self.tenant_of(key).is_some())
    }

    pub fn key(&self, id: Id) -> Option<&Key> {
        self.keys.get(&id.to_string())
    }

    pub fn holder(&self, hash: &KeyHash) -> Option<&Arc<Tenant>> {
        self.tenant_of(self.key(hash.id()).filter(|key| key.sha256 == *hash)?)
    }

    /// Whose cache the tenant uses. A group whose cache has been retired goes on with a new one.
    pub fn cache_of(&self, tenant: &Tenant) -> Owner {
        let Some(group) = &tenant.terms.cache_group else { return tenant.private_cache() };
        let mut owners = (0..).map(|generation| Owner::derive(group, generation));
        owners.find(|owner| !self.retired_caches.contains(owner)).expect("only so many are retired")
    }

    fn tenant_of(&self, key: &Key) -> Option<&Arc<Tenant>> {
        self.current(&key.tenant, key.tenant_id)
    }

    fn apply(&mut self, change: Change) {
        self.has_had_tenants = true;
        if let Some(name) = change.key.strip_prefix(TENANTS) {
            self.tenants.remove(name);
            let tenant = record::<Tenant>(&change).filter(|tenant| tenant.name == name);
            self.tenants.extend(tenant.map(|tenant| (name.into(), Arc::new(tenant))));
        } else if let Some(id) = change.key.strip_prefix(KEYS) {
            self.keys.remove(id);
            self.keys.extend(record(&change).map(|key| (id.into(), key)));
        }
        self.retired_caches.extend(retired_cache(&change));
    }
}

/// A record that cannot be read gives no rights.
fn record<T: DeserializeOwned>(Change { key, value }: &Change) -> Option<T> {
    decode(key, value.as_ref()?).inspect_err(|error| warn!("{error}")).ok()
}

fn retired_cache(change: &Change) -> Option<Owner> {
    Some(Owner(change.key.strip_prefix(RETIRED_CACHES)?.parse::<Id>().ok()?.0))
}

/// Tells a worker whose state it must not keep.
pub struct RetiredCaches(Mirror);

impl RetiredCaches {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self(Mirror::new(store, RETIRED_CACHES, "removed tenants"))
    }

    /// All that were ever retired on the first call, and then those retired since.
    pub async fn next(&mut self) -> HashSet<Owner> {
        self.0.next().await.iter().filter_map(retired_cache).collect()
    }
}
