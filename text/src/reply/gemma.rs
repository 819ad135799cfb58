//! Gemma's calls, whose arguments are JSON but for bare keys and a token in place of the quote.

use super::tool::literal;
use super::{Input, Sink, Step, json_escaped, json_string};

pub(crate) const QUOTE: &str = "<|\"|>";

#[derive(Clone, Default)]
pub(super) struct Reader {
    /// The brackets that are open. Empty until the name is known.
    open: Vec<char>,
    /// The name, key or number under way.
    word: String,
    in_string: bool,
    expects_key: bool,
}

impl Reader {
    pub fn step(&mut self, input: &mut Input, sink: &mut Sink) -> Step {
        if self.open.is_empty() {
            let Some(found) = input.name(&mut self.word, "{") else { return Step::Starved };
            let word = std::mem::take(&mut self.word);
            let Some(name) = word.trim().strip_prefix("call:").filter(|_| found) else { return Step::Done };
            input.drop_bookmark();
            sink.call(name);
        }
        let quote = sink.syntax.mark(QUOTE);
        let ends: &[&str] = match () {
            () if self.in_string => &[&quote],
            () if self.expects_key => &[&quote, ":", "}"],
            () => &[&quote, ",", "{", "}", "[", "]"],
        };
        let (text, found) = input.until(ends);
        if self.in_string {
            sink.arguments(&json_escaped(text))
        } else {
            self.word += text
        }
        if !found {
            return Step::Starved;
        }
        let word = std::mem::take(&mut self.word);
        match word.trim() {
            "" => {}
            key if self.expects_key => sink.arguments(&json_string(key)),
            value => sink.arguments(&literal(value).unwrap_or(value.into()).to_string()),
        }
        if input.eat(&quote) == Some(true) {
            self.in_string = !self.in_string;
            sink.arguments("\"");
            return Step::Again;
        }
        let sign = input.next().expect("one of the ends comes next");
        match sign {
            '{' | '[' => self.open.push(sign),
            '}' | ']' => drop(self.open.pop()),
            _ => {}
        }
        self.expects_key = matches!(sign, '{' | ',') && self.open.last() == Some(&'{');
        sink.arguments(&sign.to_string());
        if !self.open.is_empty() {
            return Step::Again;
        }
        sink.end_call();
        Step::Done
    }
}
