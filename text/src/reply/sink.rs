//! Collects what the parser finds, less the whitespace that only sets its parts apart.

use std::sync::Arc;

use super::{ParserOptions, ReasoningFormat, Segment, Syntax, Tool};

#[derive(Clone)]
pub(super) struct Sink {
    pub syntax: Arc<Syntax>,
    pub options: ParserOptions,
    pub segments: Vec<Segment>,
    /// Those begun.
    pub calls: usize,
    pub is_in_call: bool,
    /// A call was begun past the limit, and nothing more is taken.
    pub is_full: bool,
    reasoning: Lane,
    text: Lane,
}

/// Holds back whitespace until it is known not to be the end of a part.
#[derive(Clone, Default)]
struct Lane {
    held: String,
    is_closed: bool,
    has_text: bool,
}

impl Lane {
    fn pass(&mut self, mut text: &str) -> String {
        if self.is_closed {
            text = text.trim_start();
            self.is_closed = text.is_empty();
        }
        let (body, trailing) = text.split_at(text.trim_end().len());
        if body.is_empty() {
            self.held += trailing;
            return String::new();
        }
        self.has_text = true;
        std::mem::replace(&mut self.held, trailing.to_owned()) + body
    }

    fn close(&mut self) {
        self.held = if self.has_text { "\n" } else { "" }.to_owned();
        self.is_closed = true;
    }
}

impl Sink {
    pub fn new(syntax: Arc<Syntax>, options: ParserOptions) -> Self {
        let (reasoning, text) = (Lane { is_closed: true, ..Lane::default() }, Lane::default());
        Self {
            syntax,
            options,
            segments: Vec::new(),
            calls: 0,
            is_in_call: false,
            is_full: false,
            reasoning,
            text,
        }
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.options.tools.iter().find(|tool| tool.name == name)
    }

    pub fn text(&mut self, text: &str) {
        self.write(&self.syntax.without_symbols(text));
    }

    /// Where reasoning stays in the text, so do its markers.
    pub fn reasoning_marker(&mut self, spelling: &str) {
        if self.options.reasoning != ReasoningFormat::Apart {
            self.write(spelling);
        }
    }

    pub fn reasoning(&mut self, text: &str) {
        let text = self.syntax.without_symbols(text);
        self.reasoning_marker(&text);
        if self.options.reasoning != ReasoningFormat::Inline {
            let text = self.reasoning.pass(&text);
            self.push(Segment::Reasoning, text);
        }
    }

    pub fn end_reasoning(&mut self) {
        self.reasoning.close();
        if self.options.reasoning == ReasoningFormat::Apart {
            self.end_text();
        }
    }

    pub fn end_text(&mut self) {
        self.text.close();
    }

    pub fn call(&mut self, name: &str) {
        self.is_full |= self.calls > 0 && !self.options.several_calls;
        if !self.is_full {
            self.end_text();
            (self.calls, self.is_in_call) = (self.calls + 1, true);
            self.segments.push(Segment::Call(self.syntax.without_symbols(name)));
        }
    }

    pub fn arguments(&mut self, json: &str) {
        self.push(Segment::Arguments, self.syntax.without_symbols(json));
    }

    pub fn end_call(&mut self) {
        self.is_in_call = false;
    }

    pub fn finish(&mut self) {
        if !self.text.is_closed {
            let held = std::mem::take(&mut self.text.held);
            self.push(Segment::Text, held);
        }
    }

    fn write(&mut self, text: &str) {
        let mut text = self.text.pass(text);
        // Only a call can take trailing whitespace away.
        if self.options.tools.is_empty() && !self.text.is_closed {
            text += &std::mem::take(&mut self.text.held);
        }
        self.push(Segment::Text, text);
    }

    fn push(&mut self, kind: fn(String) -> Segment, text: String) {
        if !text.is_empty() && !self.is_full {
            kind(text).append_to(&mut self.segments);
        }
    }
}
