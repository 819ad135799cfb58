//! Reads llama.cpp's GBNF.

use std::collections::HashMap;

const MAX_NESTING: usize = 64;

pub enum Expression<'a> {
    Literal(String),
    /// Inclusive ranges.
    Class {
        is_negated: bool,
        ranges: Vec<(char, char)>,
    },
    /// With its angle brackets.
    Token {
        is_negated: bool,
        spelling: &'a str,
    },
    Rule(&'a str),
    Sequence(Vec<Self>),
    Choice(Vec<Self>),
    Repeat(Box<Self>, u32, Option<u32>),
}

pub fn rules(source: &str) -> Result<HashMap<&str, Expression<'_>>, String> {
    let mut reader = Reader { rest: source.trim_start_matches('\u{feff}') };
    reader.rules().map_err(|problem| {
        let line = 1 + source[..source.len() - reader.rest.len()].matches('\n').count();
        format!("is not valid GBNF: {problem} on line {line}")
    })
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn rules(&mut self) -> Result<HashMap<&'a str, Expression<'a>>, String> {
        let mut rules = HashMap::new();
        while self.peek().is_some() {
            let name = self.name();
            if name.is_empty() {
                return Err(format!("{:?} is out of place", self.peek().unwrap_or_default()));
            }
            self.expect("::=")?;
            rules.insert(name, self.choice(0)?);
        }
        Ok(rules)
    }

    fn choice(&mut self, depth: usize) -> Result<Expression<'a>, String> {
        if depth > MAX_NESTING {
            return Err(format!("there are more than {MAX_NESTING} levels of parentheses"));
        }
        let mut options = Vec::new();
        while options.is_empty() || self.eat("|") {
            let mut items = Vec::new();
            while let Some(atom) = self.atom(depth)? {
                items.push(self.repeats(atom)?);
            }
            options.push(Expression::Sequence(items));
        }
        Ok(Expression::Choice(options))
    }

    /// `None` at the end of a sequence.
    fn atom(&mut self, depth: usize) -> Result<Option<Expression<'a>>, String> {
        Ok(Some(if self.eat("\"") {
            let mut text = String::new();
            while !self.eat_here("\"") {
                text.push(self.letter()?);
            }
            Expression::Literal(text)
        } else if self.eat("[") {
            let (is_negated, mut ranges) = (self.eat_here("^"), Vec::new());
            while !self.eat_here("]") {
                let first = self.letter()?;
                let is_range = !self.rest.starts_with("-]") && self.eat_here("-");
                ranges.push((first, if is_range { self.letter()? } else { first }));
            }
            Expression::Class { is_negated, ranges }
        } else if self.eat(".") {
            Expression::Class { is_negated: true, ranges: Vec::new() }
        } else if self.eat("(") {
            let group = self.choice(depth + 1)?;
            self.expect(")").map(|()| group)?
        } else if self.rest.starts_with(['<', '!']) {
            let is_negated = self.eat_here("!");
            let spelling = self.take(self.rest.find('>').ok_or("a token has no `>`")? + 1);
            Expression::Token { is_negated, spelling }
        } else {
            let (before, name) = (self.rest, self.name());
            if name.is_empty() || self.eat("::=") {
                self.rest = before;
                return Ok(None);
            }
            Expression::Rule(name)
        }))
    }

    fn repeats(&mut self, mut item: Expression<'a>) -> Result<Expression<'a>, String> {
        for _ in 0..MAX_NESTING {
            let (min, max) = match () {
                () if self.eat("*") => (0, None),
                () if self.eat("+") => (1, None),
                () if self.eat("?") => (0, Some(1)),
                () if self.eat("{") => {
                    let min = self.number()?.ok_or("a number is missing after `{`")?;
                    let max = if self.eat(",") { self.number()? } else { Some(min) };
                    self.expect("}").map(|()| (min, max))?
                }
                () => break,
            };
            item = Expression::Repeat(Box::new(item), min, max);
        }
        Ok(item)
    }

    fn letter(&mut self) -> Result<char, String> {
        let is_escaped = self.eat_here("\\");
        let letter = self.rest.chars().next().ok_or("a string or a class does not end")?;
        self.take(letter.len_utf8());
        let digits = match letter {
            _ if !is_escaped => return Ok(letter),
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            _ if letter.is_ascii_punctuation() => return Ok(letter),
            _ => return Err(format!("`\\{letter}` is not an escape")),
        };
        let code = self.rest.get(..digits).and_then(|digits| u32::from_str_radix(digits, 16).ok());
        let letter =
            code.and_then(char::from_u32).ok_or_else(|| format!("`\\{letter}` names no character"))?;
        self.take(digits);
        Ok(letter)
    }

    fn number(&mut self) -> Result<Option<u32>, String> {
        let digits = self.take_while(|letter| letter.is_ascii_digit());
        (!digits.is_empty()).then(|| digits.parse().map_err(|_| format!("{digits} is too large"))).transpose()
    }

    fn name(&mut self) -> &'a str {
        self.take_while(|letter| letter.is_ascii_alphanumeric() || matches!(letter, '-' | '_'))
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        self.peek();
        self.take(self.rest.len() - self.rest.trim_start_matches(belongs).len())
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(bytes);
        taken
    }

    /// Passes whitespace and comments. A rule ends where the next begins, so line breaks mean nothing.
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.trim_start_matches(|letter| !matches!(letter, '\n' | '\r')).trim_start();
        }
        self.rest.chars().next()
    }

    fn eat(&mut self, text: &str) -> bool {
        self.peek();
        self.eat_here(text)
    }

    fn eat_here(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, text: &str) -> Result<(), String> {
        self.eat(text).ok_or_else(|| format!("`{text}` is missing"))
    }
}
