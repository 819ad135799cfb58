//! The grammar and the parser that a request's shape comes to.

use reprise_text::{Calls, Constraint, Opening, ParserOptions, ReplyParser};

use crate::error::ApiError;
use crate::model::Model;
use crate::shape::{ChatShape, Shape};

pub struct Plan {
    /// For the worker. It has been compiled here, so that a bad one is refused before any stream begins.
    pub grammar: Option<String>,
    /// With nothing in it yet. Each choice takes a clone.
    pub parser: Option<ReplyParser>,
}

impl Plan {
    /// A grammar may take a second: keep it off the async threads.
    pub fn new(shape: &Shape, model: &Model, prompt: &[u32]) -> Result<Self, ApiError> {
        let chat = shape.chat.as_ref();
        let syntax = chat.map_or_default(|_| model.syntax.clone());
        let opening = chat.map_or(Opening::Answer, |_| syntax.opening(&model.tokenizer, prompt));
        let calls = chat.filter(|chat| !chat.tools.is_empty()).map(|chat| Calls {
            tools: &chat.tools,
            required: chat.call_is_required,
            several: chat.several_calls,
        });
        let check = |constraint: Constraint| {
            let grammar = constraint.grammar(&syntax, opening, &model.tokenizer)?;
            grammar.map(|grammar| model.grammars.compile(&grammar, &[]).map(|_| grammar)).transpose()
        };
        let grammar = check(Constraint { answer: &shape.answer, calls }).map_err(|error| {
            let answer_alone = Constraint { answer: &shape.answer, calls: None };
            let field = shape.answer_field.filter(|_| calls.is_none() || check(answer_alone).is_err());
            ApiError::field(field.unwrap_or("tools"), error)
        })?;
        let parser = chat.map(|&ChatShape { ref tools, several_calls, reasoning, .. }| {
            ReplyParser::new(
                syntax,
                ParserOptions { opening, reasoning, tools: tools.clone(), several_calls },
            )
        });
        Ok(Self { grammar, parser })
    }
}
