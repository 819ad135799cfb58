//! Membership, cache advertisement and tenants, over etcd or an embedded store.

#![forbid(unsafe_code)]

mod advertisement;
mod format;
mod limits;
mod membership;
mod record;
mod registration;
mod store;
mod tenants;

pub use advertisement::{CacheIndex, Depths, HashMemo, HashedPrompt, OutOfSync, Publisher, ReplicaId};
pub use format::Id;
pub use limits::{Account, Accounts, Exceeded, Limit, Reservation};
pub use membership::Membership;
pub use record::{ReplicaRecord, WorkerRecord};
pub use registration::Registration;
pub use store::{
    Change, Changes, EmbeddedStore, Error, EtcdConfig, EtcdStore, FolderStore, Lease, Listing, Password,
    Store, Tls,
};
pub use tenants::{
    Counts, Directory, Key, KeyHash, Ledger, Limits, Registry, RegistryError, RetiredCaches, Subject, Tally,
    Tenant, Terms, UsageRow, check_name,
};
