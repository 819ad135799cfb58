//! Holds a reply to a JSON schema, a grammar or a tool call, with llguidance.

mod arguments;
mod gbnf;
mod gemma;
mod lark;
mod matcher;
mod outline;
mod schema;

pub use matcher::{Grammars, Mask, Matcher};
use serde_json::Value;

use crate::{Error, Opening, Syntax, Tokenizer, Tool};

/// Of a GBNF grammar, and of the grammar that a constraint comes to.
const MAX_GRAMMAR_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub enum Answer {
    #[default]
    Free,
    /// A JSON schema.
    Json(Value),
    Gbnf(String),
}

#[derive(Clone, Copy, Debug)]
pub struct Calls<'a> {
    /// At least one.
    pub tools: &'a [Tool],
    /// Otherwise the model may answer instead.
    pub required: bool,
    pub several: bool,
}

/// What a reply must be once its reasoning is over.
#[derive(Clone, Copy, Debug)]
pub struct Constraint<'a> {
    pub answer: &'a Answer,
    pub calls: Option<Calls<'a>>,
}

impl Constraint<'_> {
    /// For [`Grammars::compile`]. `None` if the reply is free.
    pub fn grammar(
        self,
        syntax: &Syntax,
        opening: Opening,
        tokenizer: &Tokenizer,
    ) -> Result<Option<String>, Error> {
        let binds = |calls: Calls| calls.required || calls.tools.iter().any(|tool| tool.strict);
        if matches!(self.answer, Answer::Free) && !self.calls.is_some_and(binds) {
            return Ok(None);
        }
        outline::write(self, syntax, opening, tokenizer).map(Some).map_err(Error::Constraint)
    }
}

fn check_size(grammar: &str) -> Result<(), String> {
    match grammar.len() {
        ..=MAX_GRAMMAR_BYTES => Ok(()),
        size => Err(format!("makes a grammar of {size} bytes; the limit is {MAX_GRAMMAR_BYTES}")),
    }
}
