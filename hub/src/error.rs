use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: no such file or folder", .0.display())]
    NoSuchFile(PathBuf),
    #[error("{0} is neither a path here nor a repository on the hub; if it is private, set HF_TOKEN")]
    NotFound(String),
    #[error("{0} is gated: ask for access on its hub page, then set HF_TOKEN to a token of that account")]
    Gated(String),
    #[error("{0} is not in the cache in full, and HF_HUB_OFFLINE forbids a download")]
    Offline(String),
    #[error("there is no home folder to keep the cache in: set HF_HOME")]
    NoHome,
    #[error("cannot fetch {url}: {reason}")]
    Unreachable { url: String, reason: String },
    #[error("the hub's answer to {url} is unusable: {reason}")]
    BadAnswer { url: String, reason: String },
    #[error("the download of {file} was discarded: its {what} is {actual}, not {expected}")]
    Corrupt { file: String, what: &'static str, actual: String, expected: String },
    #[error("{repo} has no {what}")]
    Lacks { repo: String, what: String },
    #[error(
        "{repo} has no single GGUF model that matches {wanted}; put one of these after the colon: {choices}"
    )]
    Choose { repo: String, wanted: String, choices: String },
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause }
    }

    pub(crate) fn unreachable(url: &str, reason: impl ToString) -> Self {
        Self::Unreachable { url: url.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn bad_answer(url: &str, reason: impl ToString) -> Self {
        Self::BadAnswer { url: url.to_owned(), reason: reason.to_string() }
    }
}
