//! The gRPC contract between routers and workers, and prefix hashing.

#![forbid(unsafe_code)]

mod namespace;
mod prefix;
mod transport;

#[allow(clippy::all, reason = "generated code")]
mod generated {
    tonic::include_proto!("reprise.v1");
}

pub use generated::*;
pub use namespace::Owner;
pub use prefix::{BLOCK_TOKENS, PrefixHash};
pub use transport::{Client, connect, connect_in_process, is_loopback, server, service};

/// Routers and workers one version apart must work together, so that upgrades can roll. A version
/// may therefore rely only on what the one before it already had.
pub const PROTOCOL_VERSION: u32 = 3;

/// Requests that may wait for a slot at each replica.
pub const MAX_WAITING: u32 = 256;

/// The most alternatives a request may ask for with each token.
pub const MAX_TOP_LOGPROBS: u32 = 100;
