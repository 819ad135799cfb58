//! Tenants, their keys, and what they have used.

mod directory;
mod record;
mod registry;
mod usage;

pub use directory::{Directory, RetiredCaches};
pub use record::{Key, KeyHash, Limits, Tenant, Terms, check_name};
pub use registry::{Registry, RegistryError};
pub use usage::{Counts, Ledger, Subject, Tally, UsageRow};
