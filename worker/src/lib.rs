//! The gRPC worker: scheduler, cache, sampling and placement.
//!
//! [`launch`] gives each replica a thread that owns an engine, a scheduler and a cache. A [`Worker`]
//! is the service in front of some replicas.

mod advertiser;
mod budget;
pub mod cache;
mod condition;
mod constraint;
mod error;
mod handle;
mod launch;
mod mailbox;
mod model;
mod placement;
mod record;
mod replica;
mod reply;
pub mod sampler;
pub mod scheduler;
mod service;
mod tiers;
mod watchdog;

pub use condition::Condition;
pub use error::Error;
pub use launch::{Config, DiskConfig, Failures, launch};
pub use model::{Loading, Model};
pub use reprise_engine::{Devices, Quantization};
pub use service::Worker;
pub use tiers::Dialer;
