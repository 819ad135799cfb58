//! One router's accounts, one for each tenant that has called it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use futures::future::join_all;
use tokio::task::AbortHandle;

use super::account::Account;
use super::link::Link;
use super::quota::{QUOTAS, quota_key};
use crate::store::Mirror;
use crate::{Change, Directory, Id, Store, Tenant};

pub struct Accounts {
    router: Id,
    link: Arc<Link>,
    /// By the key of each tenant's quota.
    open: Mutex<HashMap<String, Entry>>,
}

struct Entry {
    tenant: Arc<Tenant>,
    account: Arc<Account>,
    writer: AbortHandle,
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.writer.abort();
    }
}

impl Accounts {
    pub fn new(store: Arc<dyn Store>) -> Self {
        let link = Arc::new(Link::new(store));
        Self { router: Id::random(), link, open: Mutex::default() }
    }

    /// `None` for a tenant that the directory lacks, as it does the built-in ones.
    pub fn of(&self, tenant: &Tenant, directory: &Directory) -> Option<Arc<Account>> {
        let (tenant, mut open) = (directory.current(&tenant.name, tenant.id)?, self.open());
        let entry = open.entry(quota_key(tenant.id)).or_insert_with(|| {
            let account = Arc::new(Account::new(self.router, tenant.id));
            let writer = tokio::spawn(account.clone().keep_leased(self.link.clone())).abort_handle();
            Entry { tenant: tenant.clone(), account, writer }
        });
        entry.account.set_limits(tenant.terms.limits);
        Some(entry.account.clone())
    }

    /// Drops the accounts of the tenants that have been removed.
    pub fn prune(&self, directory: &Directory) {
        self.open().retain(|_, Entry { tenant, .. }| directory.current(&tenant.name, tenant.id).is_some());
    }

    /// Passes on what other routers write, for ever.
    pub async fn follow(&self) {
        let watch = async {
            let mut mirror = Mirror::new(self.link.store.clone(), QUOTAS, "quotas");
            loop {
                for Change { key, value } in mirror.next().await {
                    if let (Some(entry), Some(value)) = (self.open().get(&key), value) {
                        entry.account.observe(value);
                    }
                }
            }
        };
        tokio::join!(watch, self.link.keep_up());
    }

    /// For a router that is stopping, so that the others need not wait for its permits to lapse.
    pub async fn close(&self) {
        let entries = std::mem::take(&mut *self.open());
        let accounts = Vec::from_iter(entries.into_values().map(|entry| entry.account.clone()));
        join_all(accounts.iter().map(|account| account.close(&self.link))).await;
    }

    fn open(&self) -> MutexGuard<'_, HashMap<String, Entry>> {
        self.open.lock().expect("no holder of the lock panics")
    }
}
