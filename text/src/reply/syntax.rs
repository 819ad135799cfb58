//! A model's markers, as its tokenizer has them.
//!
//! A marker that is a control token reaches the parser as one reserved character, so that a reply
//! which only spells it out, as in a file about chat templates, stays text.

use super::{CallFormat, Format};
use crate::{ChatTemplate, Tokenizer};

/// Unicode sets these aside for a program's internal use.
const SYMBOLS: std::ops::RangeInclusive<char> = '\u{fdd1}'..='\u{fdef}';
/// Enough of a prompt's end to hold a marker and the whitespace after it.
const TAIL_TOKENS: usize = 32;

/// What the prompt has done about the reply's reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Opening {
    /// The model may reason, or not.
    #[default]
    Free,
    Reasoning,
    Answer,
}

#[derive(Clone, Debug, Default)]
pub struct Syntax {
    pub(crate) format: Format,
    pub(crate) controls: Vec<Control>,
}

#[derive(Clone, Debug)]
pub(crate) struct Control {
    pub id: u32,
    pub spelling: &'static str,
    symbol: String,
}

impl Syntax {
    pub fn new(template: &ChatTemplate, tokenizer: &Tokenizer) -> Self {
        let (format, tokens) = (template.format(), template.format().tokens());
        let markers = tokenizer.control_tokens().filter_map(|id| {
            Some((id, *tokens.iter().find(|token| token.as_bytes() == tokenizer.token_bytes(id))?))
        });
        let control = |((id, spelling), symbol): (_, char)| Control { id, spelling, symbol: symbol.into() };
        Self { format, controls: markers.zip(SYMBOLS).map(control).collect() }
    }

    /// What to give the parser for a control token, if it is a marker.
    pub fn symbol(&self, id: u32) -> Option<&str> {
        self.controls.iter().find(|control| control.id == id).map(|control| &*control.symbol)
    }

    pub fn opening(&self, tokenizer: &Tokenizer, prompt: &[u32]) -> Opening {
        let Some([open, close]) = self.format.reasoning else { return Opening::Answer };
        let tail = &prompt[prompt.len().saturating_sub(TAIL_TOKENS)..];
        let tail = Vec::from_iter(tail.iter().map(|&id| tokenizer.token_bytes(id))).concat();
        match tail.trim_ascii_end() {
            _ if self.format.calls == Some(CallFormat::Harmony) => Opening::Free,
            tail if tail.ends_with(open.as_bytes()) => Opening::Reasoning,
            tail if tail.ends_with(close.as_bytes()) => Opening::Answer,
            _ => Opening::Free,
        }
    }

    /// `marker` as the parser sees it.
    pub(super) fn mark(&self, marker: &str) -> String {
        let replace = |text: String, control: &Control| text.replace(control.spelling, &control.symbol);
        self.controls.iter().fold(marker.to_owned(), replace)
    }

    /// Outside their place, markers are control tokens like any other, and add nothing to the text.
    pub(super) fn without_symbols(&self, text: &str) -> String {
        text.replace(|letter| !self.controls.is_empty() && SYMBOLS.contains(&letter), "")
    }
}
