//! Finds the reasoning and the calls in one choice of a chat.

use reprise_proto::Token;
use reprise_text::{ReplyParser, Segment};

use crate::model::Model;
use crate::reply::Finish;

pub struct Parts {
    parser: ReplyParser,
    pub reasoning_tokens: usize,
}

impl Parts {
    pub fn new(parser: ReplyParser) -> Self {
        Self { parser, reasoning_tokens: 0 }
    }

    /// What the parser is to see of `token`, if it is a control token that marks a part.
    pub fn marker<'a>(&mut self, model: &'a Model, token: &Token) -> Option<&'a [u8]> {
        self.reasoning_tokens += usize::from(self.parser.is_reasoning());
        model.syntax.symbol(token.id).filter(|_| !token.ends_reply).map(str::as_bytes)
    }

    /// `finish` is set if `text` is the last. What is found may change it, or bring one about.
    pub fn read(&mut self, text: &str, finish: &mut Option<Finish>) -> Vec<Segment> {
        let mut segments = self.parser.push(text);
        if self.parser.is_full() {
            *finish = Some(Finish::EndOfReply);
        }
        if let Some(finish) = finish {
            segments.extend(self.parser.finish(matches!(finish, Finish::Length)));
            if self.parser.is_in_call() {
                *finish = Finish::Length;
            } else if self.parser.has_calls() && !matches!(finish, Finish::Length) {
                *finish = Finish::ToolCalls;
            }
        }
        segments
    }
}
