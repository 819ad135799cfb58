//! A cluster under virtual time: the real routing, scheduler, cache and advertisement code, with a cost
//! model in place of the engine.

mod calibration;
mod chats;
mod check;
mod cluster;
mod disk;
mod flags;
mod hardware;
mod live;
mod outcome;
mod pooled;
mod rules;
mod search;
mod study;
#[cfg(test)]
mod tests;
mod worker;
mod workload;

use std::io;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
pub use check::{Check, check};
pub use flags::Flags;
pub use outcome::Limits;
pub use study::study;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] crate::trace::Error),
    #[error("that half of the trace holds no requests")]
    EmptyHalf,
    #[error("cannot read the step times in {}: {cause}", path.display())]
    Costs { path: PathBuf, cause: String },
    #[error("the longest request has {tokens} tokens, and needs a --cache-ram of {needed}")]
    CacheTooSmall { tokens: usize, needed: ByteSize },
    #[error("--transfer-speed is {0}, and must be at least 1 MB")]
    SlowTransfer(ByteSize),
    #[error("cannot check against {url}: {cause}")]
    Check { url: String, cause: String },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot print: {0}")]
    Print(#[from] io::Error),
}

fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<(), Error> {
    let text = serde_json::to_string_pretty(value).expect("numbers and strings can be written");
    std::fs::write(path, text + "\n").map_err(|cause| Error::Write { path: path.to_owned(), cause })
}
