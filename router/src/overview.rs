//! What `GET /status` says: the cluster as one router sees it.

use reprise_proto::Figures;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub workers: Vec<WorkerOverview>,
    /// Requests that wait at this router.
    pub queued: usize,
}

#[derive(Serialize, Deserialize)]
pub struct WorkerOverview {
    pub name: String,
    pub address: String,
    pub model: String,
    pub model_id: String,
    pub context_size: u32,
    /// False while it serves on after its lease has lapsed.
    pub registered: bool,
    /// Why it is out of rotation.
    pub problem: Option<String>,
    /// Those in rotation.
    pub replicas: Vec<ReplicaOverview>,
}

#[derive(Serialize, Deserialize)]
pub struct ReplicaOverview {
    pub replica: u32,
    pub draining: bool,
    pub slots: u32,
    pub running: u32,
    pub waiting: u32,
    /// Those of the running and waiting that came through this router.
    pub routed: u32,
    pub cache_used_tokens: u64,
    pub cache_capacity_tokens: u64,
    /// The positions that this router knows it can resume from.
    pub positions: usize,
    /// Since the worker started.
    pub prompt_tokens: u64,
    pub reused_tokens: u64,
    #[serde(flatten)]
    pub figures: Figures,
}
