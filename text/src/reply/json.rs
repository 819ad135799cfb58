//! Calls that are JSON objects with a name and arguments, alone or in a list.

use super::{Input, Sink, Step, json_escaped};

/// Finds the end of one JSON value, and mends the raw line breaks that models put in strings.
#[derive(Clone, Default)]
pub(super) struct Scanner {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    has_begun: bool,
}

impl Scanner {
    /// Takes more of the value. True if that was the last of it.
    pub fn take(&mut self, input: &mut Input) -> (String, bool) {
        let mut json = String::new();
        while let Some(letter) = input.peek() {
            if self.depth == 0 && !self.in_string && matches!(letter, ',' | '}' | ']') {
                return (json, true);
            }
            input.next();
            match letter {
                ..' ' if self.in_string && !self.is_escaped => json += &json_escaped(&letter.to_string()),
                _ => json.push(letter),
            }
            match (self.in_string, letter) {
                _ if std::mem::take(&mut self.is_escaped) => continue,
                (true, '\\') => self.is_escaped = true,
                (_, '"') => self.in_string = !self.in_string,
                (false, '{' | '[') => self.depth += 1,
                (false, '}' | ']') => self.depth -= 1,
                _ => continue,
            }
            if self.depth == 0 && !self.in_string {
                return (json, true);
            }
        }
        (json, false)
    }

    /// Streams the value as the arguments of the call under way.
    pub fn pass_arguments(&mut self, input: &mut Input, sink: &mut Sink) -> Step {
        self.has_begun = self.has_begun || input.skip_whitespace().is_some();
        let (json, is_whole) = self.take(input);
        sink.arguments(&json);
        if !is_whole {
            return Step::Starved;
        }
        sink.end_call();
        Step::Done
    }
}

#[derive(Clone, Default)]
pub(super) struct Reader {
    /// No tag has announced a call, so only a known tool's name makes one.
    is_unannounced: bool,
    state: State,
    scanner: Scanner,
    /// The key or value under way, unless it is being streamed.
    scanned: String,
    key: String,
    has_name: bool,
    /// Those that came before the name.
    arguments: Option<String>,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    BetweenCalls,
    BetweenFields,
    Key,
    Colon,
    Value,
    Arguments,
}

impl Reader {
    pub fn new(is_unannounced: bool) -> Self {
        Self { is_unannounced, ..Self::default() }
    }

    pub fn step(&mut self, input: &mut Input, sink: &mut Sink) -> Step {
        match self.state {
            State::Key | State::Value => self.scan(input, sink),
            State::Arguments => match self.scanner.pass_arguments(input, sink) {
                Step::Done => self.go(State::BetweenFields),
                step => step,
            },
            _ => input.skip_whitespace().map_or(Step::Starved, |next| self.punctuation(next, input, sink)),
        }
    }

    fn punctuation(&mut self, next: char, input: &mut Input, sink: &mut Sink) -> Step {
        let state = match (self.state, next) {
            (State::BetweenCalls, '[' | ',' | ';') | (State::BetweenFields, ',') | (State::Colon, ':') => {
                self.state
            }
            (State::BetweenCalls, '{') => State::BetweenFields,
            (State::BetweenCalls, ']') => {
                input.next();
                return Step::Done;
            }
            (State::BetweenFields, '"') => return self.go(State::Key),
            (State::BetweenFields, _) if self.has_name => {
                if sink.is_in_call {
                    sink.arguments("{}");
                    sink.end_call();
                }
                *self = Self::new(self.is_unannounced);
                input.eat("}");
                return Step::Again;
            }
            (State::Colon, '{') if self.is_at_arguments() && sink.is_in_call => {
                return self.go(State::Arguments);
            }
            (State::Colon, _) => return self.go(State::Value),
            _ => return Step::Done,
        };
        input.next();
        self.go(state)
    }

    fn scan(&mut self, input: &mut Input, sink: &mut Sink) -> Step {
        let (json, is_whole) = self.scanner.take(input);
        self.scanned += &json;
        if !is_whole {
            return Step::Starved;
        }
        // Some models put the arguments in a string, as the API does.
        let json = std::mem::take(&mut self.scanned);
        let text = serde_json::from_str(&json).unwrap_or(json);
        if let State::Key = self.state {
            self.key = text;
            return self.go(State::Colon);
        }
        if self.is_at_arguments() {
            self.arguments = Some(text);
        } else if self.key == "name" && !self.has_name {
            if text.is_empty() || self.is_unannounced && sink.tool(&text).is_none() {
                return Step::Done;
            }
            self.has_name = true;
            input.drop_bookmark();
            sink.call(&text);
        }
        if let Some(arguments) = self.arguments.take_if(|_| sink.is_in_call) {
            sink.arguments(if arguments.starts_with('{') { &arguments } else { "{}" });
            sink.end_call();
        }
        self.go(State::BetweenFields)
    }

    fn is_at_arguments(&self) -> bool {
        matches!(&*self.key, "arguments" | "parameters")
    }

    fn go(&mut self, state: State) -> Step {
        self.state = state;
        Step::Again
    }
}
