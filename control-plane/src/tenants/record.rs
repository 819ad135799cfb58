//! What the store holds of tenants and keys. A key itself is never stored.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};

use jiff::Timestamp;
use reprise_proto::Owner;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Id;

pub(super) const ACCESS: &str = "reprise/access/";
/// By name.
pub(super) const TENANTS: &str = "reprise/access/tenants/";
/// By id.
pub(super) const KEYS: &str = "reprise/access/keys/";
/// By owner. These stay for ever, for the sake of workers that were away.
pub(super) const RETIRED_CACHES: &str = "reprise/access/retired-caches/";

const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tenant {
    pub name: String,
    /// A later tenant of the same name has another.
    pub id: Id,
    pub created: Timestamp,
    #[serde(flatten)]
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    #[serde(flatten)]
    pub limits: Limits,
    /// Its share of a busy replica, against the weights of the others there.
    pub weight: NonZeroU16,
    /// `None` allows all.
    pub models: Option<Vec<String>>,
    /// Tenants of one group share a cache.
    pub cache_group: Option<String>,
}

/// Over all routers together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub requests_per_minute: Option<NonZeroU64>,
    pub tokens_per_minute: Option<NonZeroU64>,
    pub concurrency: Option<NonZeroU32>,
}

impl Default for Terms {
    fn default() -> Self {
        Self { limits: Limits::default(), weight: NonZeroU16::MIN, models: None, cache_group: None }
    }
}

impl Tenant {
    /// Whoever comes with `--api-key`, or with no key to a server that needs none.
    pub fn default_one() -> Self {
        Self::built_in("default", Id(0))
    }

    /// Whoever comes with the admin key.
    pub fn admin() -> Self {
        Self::built_in("admin", Id(1))
    }

    pub fn is_built_in(name: &str) -> bool {
        [Self::default_one(), Self::admin()].iter().any(|tenant| tenant.name == name)
    }

    fn built_in(name: &str, id: Id) -> Self {
        Self { name: name.into(), id, created: Timestamp::UNIX_EPOCH, terms: Terms::default() }
    }

    pub fn private_cache(&self) -> Owner {
        Owner(self.id.0)
    }
}

/// Names go into keys of the store, file names, URLs and CSV as they are.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    match is_plain && name.len() <= MAX_NAME_BYTES {
        true => Ok(()),
        false => Err(format!(
            "must be up to {MAX_NAME_BYTES} ASCII letters, digits, dots, dashes and underscores, \
             and start with a letter or digit"
        )),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub sha256: KeyHash,
    pub tenant: String,
    pub tenant_id: Id,
    pub label: Option<String>,
    pub created: Timestamp,
}

/// In hex. The keys that we make have 192 random bits, so a fast hash is enough.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyHash(String);

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Names the key in lists and in usage.
    pub fn id(&self) -> Id {
        self.0.get(..16).and_then(|start| start.parse().ok()).unwrap_or_default()
    }
}

#[derive(Serialize)]
pub(super) struct RetiredCache {
    pub retired: Timestamp,
}
