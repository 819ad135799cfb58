//! What a worker says of itself in the store.

use serde::{Deserialize, Serialize};

/// Records are keyed by address below this prefix.
pub(crate) const WORKERS: &str = "reprise/workers/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerRecord {
    /// A label for people. It need not be unique.
    pub name: String,
    /// Differs with every start of the process.
    pub incarnation: u64,
    /// Where routers dial. It identifies the worker: a record replaces any other with its address.
    pub address: String,
    pub protocol_version: u32,
    /// The name that clients ask for.
    pub model_name: String,
    /// Names the weights and the tokenizer.
    pub model_id: String,
    /// Workers that share it compute the same bits.
    pub numerics_id: String,
    /// The tokens that one request may use.
    pub context_size: u32,
    pub replicas: Vec<ReplicaRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaRecord {
    pub slots: u32,
    pub cache_capacity_tokens: u64,
}

impl WorkerRecord {
    pub(crate) fn key(&self) -> String {
        format!("{WORKERS}{}", self.address)
    }
}
