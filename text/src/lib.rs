//! Tokenizers, chat templates and streamed text.
//!
//! A worker reads a [`TextSpec`] from the model's files and sends it to routers, which build a
//! [`Tokenizer`] and a [`ChatTemplate`] from it. A [`TextStream`] turns a reply's bytes into text.

#![forbid(unsafe_code)]

mod error;
mod quoting;
mod spec;
mod stream;
mod template;
mod token_cache;
mod token_table;
mod tokenizer;

pub use error::Error;
pub use spec::TextSpec;
pub use stream::TextStream;
pub use template::{Chat, ChatTemplate};
pub use tokenizer::Tokenizer;
