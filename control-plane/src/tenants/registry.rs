//! Changes to tenants and keys. Any number of routers may make them at once.

use std::sync::Arc;

use jiff::Timestamp;
use reprise_proto::Owner;

use super::Directory;
use super::record::{KEYS, Key, KeyHash, RETIRED_CACHES, RetiredCache, TENANTS, Tenant, Terms, check_name};
use crate::format::{decode, encode};
use crate::limits::quota_key;
use crate::{Error, Id, Store};

/// Some clients take only keys that start with `sk-`.
const KEY_PREFIX: &str = "sk-reprise-";

#[derive(Debug, thiserror::Error)]
pub enum RegistryError {
    #[error("a tenant's name {0}")]
    BadName(String),
    #[error("there is already a tenant {0:?}")]
    NameTaken(String),
    #[error("there is no tenant {0:?}")]
    NoSuchTenant(String),
    #[error("there is no key with the id {0}")]
    NoSuchKey(Id),
    #[error(transparent)]
    Store(#[from] Error),
}

#[derive(Clone)]
pub struct Registry(pub Arc<dyn Store>);

impl Registry {
    pub async fn add(&self, name: String, terms: Terms) -> Result<Tenant, RegistryError> {
        check_name(&name).map_err(RegistryError::BadName)?;
        if Tenant::is_built_in(&name) {
            return Err(RegistryError::BadName(format!("cannot be {name:?}, which is built in")));
        }
        let tenant = Tenant { name, id: Id::random(), created: now(), terms };
        match self.replace(None, &tenant).await? {
            true => Ok(tenant),
            false => Err(RegistryError::NameTaken(tenant.name)),
        }
    }

    /// Leaving a group retires its cache, since the tenant's part of that cannot be told from the rest.
    pub async fn update<E: From<RegistryError>>(
        &self,
        name: &str,
        edit: impl Fn(Terms) -> Result<Terms, E>,
    ) -> Result<Tenant, E> {
        loop {
            let (old, bytes) = self.tenant(name).await?;
            let new = Tenant { terms: edit(old.terms.clone())?, ..old.clone() };
            let leaves_group = new.terms.cache_group != old.terms.cache_group;
            // First, because an update that is repeated after a failure no longer sees the old group.
            if leaves_group {
                self.retire_group(&old).await?;
            }
            if self.replace(Some(&bytes), &new).await? {
                // Again, for what the tenant has sent in between.
                if leaves_group {
                    self.retire_group(&old).await?;
                }
                return Ok(new);
            }
        }
    }

    /// The tenant's record goes last, so a removal that was cut short can be repeated.
    pub async fn remove(&self, name: &str) -> Result<Tenant, RegistryError> {
        let (tenant, _) = self.tenant(name).await?;
        let directory = Directory::read(&*self.0).await?;
        for key in directory.keys().filter(|key| key.tenant_id == tenant.id) {
            self.0.delete(&format!("{KEYS}{}", key.sha256.id())).await?;
        }
        self.retire(tenant.private_cache()).await?;
        self.retire_group(&tenant).await?;
        self.0.delete(&quota_key(tenant.id)).await?;
        self.0.delete(&format!("{TENANTS}{name}")).await?;
        Ok(tenant)
    }

    /// Gives the key itself too, this once.
    pub async fn create_key(
        &self,
        tenant: &str,
        label: Option<String>,
    ) -> Result<(String, Key), RegistryError> {
        let (Tenant { name, id, .. }, _) = self.tenant(tenant).await?;
        let secret = format!("{KEY_PREFIX}{}{}{}", Id::random(), Id::random(), Id::random());
        let sha256 = KeyHash::of(secret.as_bytes());
        let key = Key { sha256, tenant: name, tenant_id: id, label, created: now() };
        self.0.put(&format!("{KEYS}{}", key.sha256.id()), encode(&key), None).await?;
        Ok((secret, key))
    }

    pub async fn revoke_key(&self, id: Id) -> Result<Key, RegistryError> {
        let path = format!("{KEYS}{id}");
        let key = decode(&path, &self.0.get(&path).await?.ok_or(RegistryError::NoSuchKey(id))?)?;
        self.0.delete(&path).await?;
        Ok(key)
    }

    async fn tenant(&self, name: &str) -> Result<(Tenant, Vec<u8>), RegistryError> {
        let path = format!("{TENANTS}{name}");
        let bytes = self.0.get(&path).await?.ok_or_else(|| RegistryError::NoSuchTenant(name.into()))?;
        Ok((decode(&path, &bytes)?, bytes))
    }

    /// False if the record is no longer `old`.
    async fn replace(&self, old: Option<&[u8]>, tenant: &Tenant) -> Result<bool, RegistryError> {
        let new = encode(tenant);
        Ok(self.0.swap(&format!("{TENANTS}{}", tenant.name), old, &new).await? == Some(new))
    }

    async fn retire_group(&self, member: &Tenant) -> Result<(), RegistryError> {
        if member.terms.cache_group.is_some() {
            self.retire(Directory::read(&*self.0).await?.cache_of(member)).await?;
        }
        Ok(())
    }

    async fn retire(&self, owner: Owner) -> Result<(), Error> {
        let path = format!("{RETIRED_CACHES}{}", Id(owner.0));
        self.0.put(&path, encode(&RetiredCache { retired: now() }), None).await
    }
}

fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).expect("the present is in range")
}
