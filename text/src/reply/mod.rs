//! Splits a reply's text into reasoning, answer and tool calls, as it streams.

mod format;
mod gemma;
mod harmony;
mod input;
mod json;
mod named;
mod parser;
mod sink;
mod syntax;
mod tool;
mod xml;

use std::sync::Arc;

pub(crate) use format::{CallFormat, Format};
pub use parser::ReplyParser;
use serde::Deserialize;
pub use syntax::{Opening, Syntax};
pub use tool::Tool;
pub(crate) use tool::types_of;
pub(crate) mod markers {
    pub(crate) use super::gemma::QUOTE;
    pub(crate) use super::harmony::{ANALYSIS, ASSISTANT, END, FINAL};
    pub(crate) use super::named::ARGUMENTS;
}

use input::Input;
use sink::Sink;

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Reasoning(String),
    Text(String),
    /// The start of a call to the named tool.
    Call(String),
    /// More of the latest call's arguments, which add up to a JSON object.
    Arguments(String),
}

impl Segment {
    /// Joins it to the last of `segments` if it continues that one.
    pub fn append_to(self, segments: &mut Vec<Self>) {
        match (segments.last_mut(), self) {
            (Some(Self::Reasoning(text)), Self::Reasoning(more))
            | (Some(Self::Text(text)), Self::Text(more))
            | (Some(Self::Arguments(text)), Self::Arguments(more)) => *text += &more,
            (_, segment) => segments.push(segment),
        }
    }
}

#[derive(Clone, Default)]
pub struct ParserOptions {
    pub opening: Opening,
    pub reasoning: ReasoningFormat,
    /// Without any, what looks like a call is text.
    pub tools: Arc<[Tool]>,
    pub several_calls: bool,
}

/// Where a reply's reasoning goes. The names are llama-server's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReasoningFormat {
    #[default]
    #[serde(rename = "deepseek", alias = "auto")]
    Apart,
    /// In the text, between its markers.
    #[serde(rename = "none")]
    Inline,
    #[serde(rename = "deepseek-legacy")]
    Both,
}

/// How far a reader of calls has got.
enum Step {
    /// It has made progress, and wants to be called again.
    Again,
    /// It needs more text.
    Starved,
    /// What comes next is no part of a call.
    Done,
}

fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// What `text` is between the quotes of a JSON string.
fn json_escaped(text: &str) -> String {
    let quoted = json_string(text);
    quoted[1..quoted.len() - 1].to_owned()
}
