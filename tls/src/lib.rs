//! TLS for HTTP and between the processes of a cluster, with credentials that rotate.

#![forbid(unsafe_code)]

mod cluster;
mod listener;
mod pem;
mod rotating;
mod secret;

use std::path::PathBuf;

pub use cluster::{ClusterTls, Credentials, Trust};
pub use listener::{Connection, Listener};
pub use pem::read_authorities;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("cannot use {subject}: {cause}")]
pub struct Error {
    subject: String,
    cause: String,
}

impl Error {
    fn about(paths: &[PathBuf], cause: impl ToString) -> Self {
        let paths = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
        Self { subject: paths.join(", "), cause: cause.to_string() }
    }
}

/// Why some files' contents are of no use. It never quotes them.
type Cause = Box<dyn std::error::Error + Send + Sync>;
