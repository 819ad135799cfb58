//! Writes a grammar in llguidance's dialect of Lark. Each method gives an expression to use in rules.
//!
//! The lexer takes the longest match and never goes back, so free text before a marker needs `until`.

use std::fmt::Write;

use serde_json::Value;

use crate::Syntax;

pub const TEXT: &str = "/(?s:.*)/";

pub struct Lark<'a> {
    pub syntax: &'a Syntax,
    source: String,
    names: usize,
}

impl<'a> Lark<'a> {
    pub fn new(syntax: &'a Syntax) -> Self {
        Self { syntax, source: String::new(), names: 0 }
    }

    /// In lower case for a rule, in upper case for a terminal.
    pub fn name(&mut self, initial: char) -> String {
        self.names += 1;
        format!("{initial}{}", self.names)
    }

    pub fn define(&mut self, name: &str, body: &str) {
        writeln!(self.source, "{name}: {body}").expect("a string takes any text");
    }

    pub fn rule(&mut self, body: &str) -> String {
        let name = self.name('r');
        self.define(&name, body);
        name
    }

    /// One lexeme, which holds no rules and no tokens.
    pub fn terminal(&mut self, body: &str) -> String {
        let name = self.name('T');
        self.define(&name, body);
        name
    }

    /// The shortest match of a regex.
    pub fn lazy(&mut self, regex: &str) -> String {
        let name = self.name('r');
        self.define(&format!("{name}[lazy]"), &format!("/{regex}/"));
        name
    }

    pub fn json(&mut self, schema: &Value) -> String {
        self.rule(&format!("%json {schema}"))
    }

    /// Exactly `text`, with the model's control tokens where it spells them.
    pub fn marker(&self, mut text: &str) -> String {
        let mut items = Vec::new();
        while let Some((at, control)) = self
            .syntax
            .controls
            .iter()
            .filter_map(|control| Some((text.find(control.spelling)?, control)))
            .min_by_key(|found| found.0)
        {
            items.extend([literal(&text[..at]), format!("<[{}]>", control.id)]);
            text = &text[at + control.spelling.len()..];
        }
        items.push(literal(text));
        items.join(" ")
    }

    /// Any text up to the first `marker`, and the marker.
    pub fn until(&mut self, marker: &str) -> String {
        self.repeat_until("*", marker)
    }

    /// As `until`, with a regex's quantifier on the characters.
    pub fn repeat_until(&mut self, quantifier: &str, marker: &str) -> String {
        match self.syntax.controls.iter().any(|control| control.spelling == marker) {
            true => format!("/(?s:.{quantifier})/ {}", self.marker(marker)),
            false => {
                self.lazy(&format!("(?s:.{quantifier}){}", String::from_iter(marker.chars().map(in_regex))))
            }
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn finish(mut self, start: &str) -> String {
        self.define("start", start);
        self.source
    }
}

pub fn literal(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}

pub fn in_regex(letter: char) -> String {
    if letter.is_ascii_alphanumeric() { letter.into() } else { format!("\\x{{{:x}}}", u32::from(letter)) }
}

pub fn any_of(options: impl IntoIterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(options).join(" | "))
}
