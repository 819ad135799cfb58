//! What the routes under `/admin` say.

use jiff::Timestamp;
use reprise_control_plane::{Id, Key, Tenant, UsageRow};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Tenants {
    pub tenants: Vec<TenantOverview>,
}

#[derive(Serialize, Deserialize)]
pub struct TenantOverview {
    #[serde(flatten)]
    pub tenant: Tenant,
    pub keys: Vec<KeyOverview>,
}

#[derive(Serialize, Deserialize)]
pub struct KeyOverview {
    pub id: Id,
    pub tenant: String,
    pub label: Option<String>,
    pub created: Timestamp,
}

impl From<Key> for KeyOverview {
    fn from(Key { sha256, tenant, label, created, .. }: Key) -> Self {
        Self { id: sha256.id(), tenant, label, created }
    }
}

#[derive(Serialize, Deserialize)]
pub struct NewKey {
    /// Shown this once.
    pub key: String,
    #[serde(flatten)]
    pub overview: KeyOverview,
}

#[derive(Serialize, Deserialize)]
pub struct Usage {
    pub usage: Vec<UsageOverview>,
}

#[derive(Serialize, Deserialize)]
pub struct UsageOverview {
    #[serde(flatten)]
    pub row: UsageRow,
    /// Whether the tenant has been removed since. Another may have its name now.
    pub removed: bool,
}
