//! A prompt as the client gave it.

use reprise_text::Chat;

pub enum Prompt {
    Chat(Chat),
    Raw(Vec<Part>),
}

pub enum Part {
    Text(String),
    /// As the client wrote it: it has yet to be checked against the vocabulary.
    Token(i64),
}
