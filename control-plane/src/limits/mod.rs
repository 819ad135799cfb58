//! Holds a tenant to its limits over all routers, with no write for each request.
//!
//! The store has one quota for each tenant. A router leases a share of it by compare-and-swap, admits
//! requests from that share, and comes back for more when it runs out.

mod account;
mod accounts;
mod link;
mod permits;
mod quota;
mod rate;
mod share;
#[cfg(test)]
mod tests;

pub use account::{Account, Reservation};
pub use accounts::Accounts;
pub(crate) use quota::quota_key;
pub use share::{Exceeded, Limit};
