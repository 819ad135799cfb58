//! What a request asks of its reply's form, and the grammar and the parser that this comes to.

use std::sync::Arc;

use reprise_text::{Answer, Calls, Constraint, Opening, ParserOptions, ReasoningFormat, ReplyParser, Tool};

use crate::error::ApiError;
use crate::model::Model;

#[derive(Default)]
pub struct Shape {
    pub answer: Answer,
    /// The field that set `answer`.
    pub answer_field: Option<&'static str>,
    /// `None` for a raw prompt, whose reply is all text.
    pub chat: Option<ChatShape>,
}

pub struct ChatShape {
    /// Those that may be called. The prompt may hold more.
    pub tools: Arc<[Tool]>,
    pub call_is_required: bool,
    pub several_calls: bool,
    pub reasoning: ReasoningFormat,
}

pub struct Plan {
    /// For the worker. It has been compiled here, so that a bad one is refused before any stream begins.
    pub grammar: Option<String>,
    /// With nothing in it yet. Each choice takes a clone.
    pub parser: Option<ReplyParser>,
}

impl Shape {
    /// A grammar may take a second: keep it off the async threads.
    pub fn plan(&self, model: &Model, prompt: &[u32]) -> Result<Plan, ApiError> {
        let chat = self.chat.as_ref();
        let syntax = chat.map_or_else(Arc::default, |_| model.syntax.clone());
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
        let grammar = check(Constraint { answer: &self.answer, calls }).map_err(|error| {
            let answer_alone = Constraint { answer: &self.answer, calls: None };
            let field = self.answer_field.filter(|_| calls.is_none() || check(answer_alone).is_err());
            ApiError::field(field.unwrap_or("tools"), error)
        })?;
        let parser = chat.map(|&ChatShape { ref tools, several_calls, reasoning, .. }| {
            ReplyParser::new(
                syntax,
                ParserOptions { opening, reasoning, tools: tools.clone(), several_calls },
            )
        });
        Ok(Plan { grammar, parser })
    }
}
