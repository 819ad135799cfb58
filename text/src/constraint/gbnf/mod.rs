//! Turns GBNF into Lark.
//!
//! GBNF has no lexer, and llguidance is fast only with long lexemes. So every stretch of a grammar
//! that holds no recursion and no token becomes one terminal.

mod parse;

use std::collections::HashMap;

use parse::Expression;

use super::lark::{Lark, in_regex, literal};
use crate::Tokenizer;

/// Of expressions and the rules that they use, both here and in llguidance by recursion.
const MAX_DEPTH: usize = 600;

#[derive(Clone)]
struct Written {
    text: String,
    is_terminal: bool,
}

struct Writer<'a, 'b> {
    lark: &'a mut Lark<'b>,
    tokenizer: &'a Tokenizer,
    rules: &'a HashMap<&'a str, Expression<'a>>,
    /// A rule under way is here under the name that it has if it turns out to be recursive.
    names: HashMap<&'a str, Written>,
}

pub fn translate(source: &str, lark: &mut Lark, tokenizer: &Tokenizer) -> Result<String, String> {
    let rules = &parse::rules(source)?;
    Ok(Writer { lark, tokenizer, rules, names: HashMap::new() }.rule("root", 0)?.text)
}

impl<'a> Writer<'a, '_> {
    fn rule(&mut self, name: &'a str, depth: usize) -> Result<Written, String> {
        if let Some(written) = self.names.get(name) {
            return Ok(written.clone());
        }
        let body = self.rules.get(name).ok_or_else(|| format!("has no rule `{name}`"))?;
        let as_rule = Written { text: self.lark.name('r'), is_terminal: false };
        self.names.insert(name, as_rule.clone());
        let body = self.write(body, depth)?;
        if body.is_terminal {
            self.names.insert(name, body.clone());
            return Ok(body);
        }
        self.lark.define(&as_rule.text, &body.text);
        Ok(as_rule)
    }

    fn write(&mut self, expression: &'a Expression<'a>, depth: usize) -> Result<Written, String> {
        if depth > MAX_DEPTH {
            return Err(format!("has rules within rules to more than {} levels", MAX_DEPTH / 3));
        }
        let mut write_all = |items: &'a [_]| {
            items.iter().map(|item| self.write(item, depth + 1)).collect::<Result<Vec<_>, _>>()
        };
        Ok(match expression {
            Expression::Rule(name) => self.rule(name, depth + 1)?,
            Expression::Literal(text) => {
                // As in llama.cpp, a control token's spelling matches it. Here, only that of a marker.
                let marker = self.lark.marker(text);
                let is_terminal = marker == literal(text);
                self.named(&marker, is_terminal)
            }
            Expression::Class { is_negated, ranges } => {
                let ranges =
                    ranges.iter().map(|&(first, last)| format!("{}-{}", in_regex(first), in_regex(last)));
                let text = match (String::from_iter(ranges), is_negated) {
                    (ranges, true) if ranges.is_empty() => "/(?s:.)/".to_owned(),
                    (ranges, _) if ranges.is_empty() => literal(""),
                    (ranges, true) => format!("/[^{ranges}]/"),
                    (ranges, false) => format!("/[{ranges}]/"),
                };
                Written { text, is_terminal: true }
            }
            Expression::Token { is_negated, spelling } => {
                let text = format!("<[{}{}]>", if *is_negated { "^" } else { "" }, self.token(spelling)?);
                Written { text, is_terminal: false }
            }
            Expression::Repeat(item, min, max) => {
                let Written { text, is_terminal } = self.write(item, depth + 1)?;
                let max = max.map(|max| max.to_string()).unwrap_or_default();
                self.named(&format!("{text}{{{min},{max}}}"), is_terminal)
            }
            Expression::Sequence(items) => {
                let items = write_all(items)?;
                let runs = items.chunk_by(|a, b| a.is_terminal && b.is_terminal);
                let runs = Vec::from_iter(runs.map(|run| self.join(run, " ")));
                self.join(&runs, " ")
            }
            Expression::Choice(options) => {
                let options = write_all(options)?;
                self.join(&options, " | ")
            }
        })
    }

    fn join(&mut self, items: &[Written], separator: &str) -> Written {
        match items {
            [] => Written { text: literal(""), is_terminal: true },
            [only] => only.clone(),
            _ => {
                let body = Vec::from_iter(items.iter().map(|item| &*item.text)).join(separator);
                self.named(&body, items.iter().all(|item| item.is_terminal))
            }
        }
    }

    fn named(&mut self, body: &str, is_terminal: bool) -> Written {
        Written {
            text: if is_terminal { self.lark.terminal(body) } else { self.lark.rule(body) },
            is_terminal,
        }
    }

    fn token(&self, spelling: &str) -> Result<usize, String> {
        let id = spelling.strip_circumfix("<[", "]>").and_then(|id| id.parse().ok());
        let spelled = || match self.tokenizer.encode(spelling, false).ok()?[..] {
            [id] => Some(id as usize),
            _ => None,
        };
        id.or_else(spelled).ok_or_else(|| format!("names {spelling}, which is not one token"))
    }
}
