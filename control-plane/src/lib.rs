//! Membership and cache advertisement, over etcd or an embedded store.

#![forbid(unsafe_code)]

mod advertisement;
mod membership;
mod record;
mod registration;
mod store;

pub use advertisement::{CacheIndex, Depths, HashedPrompt, OutOfSync, Publisher, ReplicaId};
pub use membership::Membership;
pub use record::{ReplicaRecord, WorkerRecord};
pub use registration::Registration;
pub use store::{
    Change, Changes, EmbeddedStore, Error, EtcdConfig, EtcdStore, Lease, Listing, Password, Store, Tls,
};
