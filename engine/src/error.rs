use std::path::{Path, PathBuf};

use bytesize::ByteSize;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: std::io::Error },

    #[error("{} is truncated: it has {length} bytes but needs at least {needed}", path.display())]
    Truncated { path: PathBuf, length: u64, needed: u64 },

    #[error("{} is not a valid model: {reason}", path.display())]
    Malformed { path: PathBuf, reason: String },

    #[error("{what} is not supported (supported: {supported})")]
    Unsupported { what: String, supported: String },

    #[error("cannot {action}: {cause}")]
    System { action: String, cause: std::io::Error },

    #[error("there is no GPU cuda:{index}: {reason}")]
    NoGpu { index: usize, reason: String },

    #[error("{what} needs {} of memory on cuda:{index}, which can spare only {}", ByteSize(*needed), ByteSize(*spare))]
    GpuMemory { index: usize, what: &'static str, needed: u64, spare: u64 },

    #[error(
        "cuda:{index} failed its check against the CPU, in {what}: the relative error is {error}, and at most \
         {limit} is allowed"
    )]
    GpuSelfCheck { index: usize, what: String, error: f32, limit: f32 },

    #[error("CUDA failed: {0}")]
    Cuda(String),

    #[error(transparent)]
    Candle(#[from] candle_core::Error),
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    pub(crate) fn malformed(path: &Path, reason: impl ToString) -> Self {
        Self::Malformed { path: path.into(), reason: reason.to_string() }
    }

    pub(crate) fn unsupported(what: impl Into<String>, supported: impl Into<String>) -> Self {
        Self::Unsupported { what: what.into(), supported: supported.into() }
    }
}
