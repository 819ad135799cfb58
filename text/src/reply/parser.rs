//! The outline that most replies share: reasoning, then text with calls in it.

use std::sync::Arc;

use super::{CallFormat, Input, Opening, ParserOptions, Segment, Sink, Step, Syntax};
use super::{gemma, harmony, json, named, xml};

/// What it finds does not depend on how the text is split.
#[derive(Clone)]
pub struct ReplyParser {
    input: Input,
    sink: Sink,
    state: State,
    /// What begins a call in the midst of text, with the tag first.
    openers: Vec<String>,
}

#[derive(Clone)]
enum State {
    BeforeReasoning,
    Reasoning,
    BeforeText,
    Text,
    Json(json::Reader),
    Xml(xml::Reader),
    Gemma(gemma::Reader),
    Named(named::Reader),
    AfterCall,
    Harmony(harmony::Reader),
}

impl ReplyParser {
    pub fn new(syntax: Arc<Syntax>, options: ParserOptions) -> Self {
        let (format, opening) = (syntax.format, options.opening);
        let calls = format.calls.filter(|_| !options.tools.is_empty());
        let mut openers = Vec::from_iter(calls.map(|calls| syntax.mark(calls.tags()[0])));
        openers.retain(|opener| !opener.is_empty());
        // Qwen3-Coder tends to leave the tag out, but only the tag sets off a strict tool's grammar.
        if calls == Some(CallFormat::Xml) && !options.tools.iter().any(|tool| tool.strict) {
            openers.push(xml::FUNCTION.to_owned());
        }
        let (mut input, mut sink) = (Input::default(), Sink::new(syntax, options));
        input.set_bookmark();
        let state = match (format.reasoning, opening) {
            _ if format.calls == Some(CallFormat::Harmony) => State::Harmony(harmony::Reader::default()),
            (Some(_), Opening::Free) => State::BeforeReasoning,
            (Some([open, _]), Opening::Reasoning) => {
                sink.reasoning_marker(&format!("{open}\n"));
                State::Reasoning
            }
            _ => State::BeforeText,
        };
        if matches!(state, State::Harmony(_) | State::Reasoning) {
            input.drop_bookmark();
        }
        Self { input, sink, state, openers }
    }

    pub fn push(&mut self, text: &str) -> Vec<Segment> {
        self.input.push(text);
        while !self.sink.is_full && self.step().is_some() {}
        std::mem::take(&mut self.sink.segments)
    }

    /// Gives what was held back. A call that has no name yet is text, unless the reply `is_cut` short.
    pub fn finish(&mut self, is_cut: bool) -> Vec<Segment> {
        self.input.ended = true;
        let mut segments = self.push("");
        let is_text =
            matches!(self.state, State::BeforeReasoning | State::BeforeText) || self.openers.is_empty();
        if is_text || !is_cut {
            self.sink.text(self.input.since_bookmark());
        }
        self.sink.finish();
        self.sink.segments.drain(..).for_each(|segment| segment.append_to(&mut segments));
        segments
    }

    pub fn is_reasoning(&self) -> bool {
        match &self.state {
            State::Harmony(reader) => reader.is_reasoning(),
            state => matches!(state, State::Reasoning),
        }
    }

    pub fn has_calls(&self) -> bool {
        self.sink.calls > 0
    }

    pub fn is_in_call(&self) -> bool {
        self.sink.is_in_call
    }

    /// The model has begun a second call where only one is allowed, so the reply is over.
    pub fn is_full(&self) -> bool {
        self.sink.is_full
    }

    /// `None` if it needs more text.
    fn step(&mut self) -> Option<()> {
        let Self { input, sink, .. } = self;
        let format = sink.syntax.format;
        let [open, close] = format.reasoning.unwrap_or_default();
        let step = match &mut self.state {
            State::BeforeReasoning => {
                input.skip_whitespace()?;
                if !input.eat(&sink.syntax.mark(open))? {
                    return self.go(State::BeforeText);
                }
                input.drop_bookmark();
                sink.reasoning_marker(open);
                return self.go(State::Reasoning);
            }
            State::Reasoning => {
                let marker = sink.syntax.mark(close);
                let (text, found) = input.until(&[&marker]);
                sink.reasoning(text);
                found.then(|| input.eat(&marker))?;
                sink.reasoning_marker(close);
                sink.end_reasoning();
                input.set_bookmark();
                return self.go(State::BeforeText);
            }
            State::BeforeText => {
                let may_be_call = format.calls == Some(CallFormat::Llama) && !sink.options.tools.is_empty();
                if may_be_call && input.skip_whitespace()? == '{' {
                    return self.go(State::Json(json::Reader::new(true)));
                }
                input.rewind();
                return self.go(State::Text);
            }
            State::Text => {
                let (text, found) = input.until(&self.openers);
                sink.text(text);
                found.then(|| input.set_bookmark())?;
                let is_unannounced = input.eat(&self.openers[0]) != Some(true);
                return self.go(match format.calls {
                    Some(CallFormat::Xml) => State::Xml(xml::Reader::new(is_unannounced)),
                    Some(CallFormat::Gemma) => State::Gemma(gemma::Reader::default()),
                    Some(CallFormat::MistralNamed) => State::Named(named::Reader::default()),
                    _ => State::Json(json::Reader::new(is_unannounced)),
                });
            }
            State::AfterCall => {
                input.skip_whitespace()?;
                let closer = sink.syntax.mark(format.calls.map_or("", |calls| calls.tags()[1]));
                // A reply may be cut short in the middle of the tag.
                if input.ended && closer.starts_with(input.rest()) {
                    return None;
                }
                input.eat(&closer)?;
                return self.go(State::Text);
            }
            State::Harmony(reader) => return reader.step(input, sink),
            State::Json(reader) => reader.step(input, sink),
            State::Xml(reader) => reader.step(input, sink),
            State::Gemma(reader) => reader.step(input, sink),
            State::Named(reader) => reader.step(input, sink),
        };
        match step {
            Step::Again => Some(()),
            Step::Starved => None,
            // A reader drops the bookmark once it has a name. So this was no call after all.
            Step::Done if input.has_bookmark() => {
                sink.text(input.since_bookmark());
                self.go(State::Text)
            }
            Step::Done => self.go(State::AfterCall),
        }
    }

    fn go(&mut self, state: State) -> Option<()> {
        self.state = state;
        Some(())
    }
}
