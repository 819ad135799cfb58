//! Tokenizers, chat templates and streamed text.
//!
//! A worker reads a [`TextSpec`] from the model's files and sends it to routers, which build a
//! [`Tokenizer`] and a [`ChatTemplate`] from it. A [`TextStream`] turns a reply's bytes into text, and
//! a [`ReplyParser`] finds the reasoning and the tool calls in it. A router writes a [`Constraint`] as
//! a grammar, which a worker's [`Matcher`] holds the reply to.

#![forbid(unsafe_code)]

mod constraint;
mod error;
mod quoting;
mod reply;
mod spec;
mod stream;
mod template;
mod token_cache;
mod token_table;
mod tokenizer;

pub use constraint::{Answer, Calls, Constraint, Grammars, Mask, Matcher};
pub use error::Error;
pub use reply::{Opening, ParserOptions, ReasoningFormat, ReplyParser, Segment, Syntax, Tool};
pub use spec::TextSpec;
pub use stream::TextStream;
pub use template::{Chat, ChatTemplate};
pub use tokenizer::Tokenizer;
