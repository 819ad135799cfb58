use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {reason}", path.display())]
    File { path: PathBuf, reason: String },
    #[error("the GGUF key {key} {problem}")]
    Metadata { key: String, problem: String },
    #[error("the {what} {name:?} is not supported; these are: {supported}")]
    Unsupported { what: &'static str, name: String, supported: String },
    #[error("the tokenizer failed: {0}")]
    Tokenizer(String),
    #[error("the chat template failed: {0}")]
    Template(String),
    #[error("the chat template needs more than the limit of {limit} steps for this chat")]
    OutOfFuel { limit: u64 },
    /// Completes a sentence that starts with the name of the field that set the constraint.
    #[error("{0}")]
    Constraint(String),
    #[error("the model's chat template has a form of tool call that is not supported")]
    UnknownCallFormat,
    #[error("messages[{index}] {problem}")]
    Message { index: usize, problem: String },
}

impl Error {
    pub(crate) fn tokenizer(cause: impl ToString) -> Self {
        Self::Tokenizer(cause.to_string())
    }
}
