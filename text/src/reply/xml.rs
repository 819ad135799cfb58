//! Qwen's and Nemotron's calls, in which each argument is bare text between tags.

use std::sync::LazyLock;

use serde_json::Value;

use super::tool::{literal, type_name};
use super::{Input, Sink, Step, json_escaped, json_string, types_of};

pub(super) const FUNCTION: &str = "<function=";
const PARAMETER: &str = "<parameter=";
const END_OF_PARAMETER: &str = "</parameter>";
const END_OF_FUNCTION: &str = "</function>";
/// Nothing is escaped, so the tag ends a value only if the next tag follows.
static ENDS_OF_VALUE: LazyLock<Vec<String>> = LazyLock::new(|| {
    let after = ["", "\n", "\n\n"]
        .map(|gap| [PARAMETER, END_OF_FUNCTION, "</tool_call>"].map(|tag| format!("{gap}{tag}")));
    after
        .as_flattened()
        .iter()
        .flat_map(|after| ["\n", ""].map(|gap| format!("{gap}{END_OF_PARAMETER}{after}")))
        .collect()
});

#[derive(Clone, Default)]
pub(super) struct Reader {
    /// No tag has announced a call, so only a known tool's name makes one.
    is_unannounced: bool,
    state: State,
    function: String,
    /// The name or value under way, unless it is being streamed.
    text: String,
    /// Those that the schema gives the value under way.
    types: Vec<String>,
    has_parameters: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Start,
    Function,
    BetweenParameters,
    Key,
    BeforeValue,
    Value,
    AfterValue,
}

impl Reader {
    pub fn new(is_unannounced: bool) -> Self {
        Self { is_unannounced, ..Self::default() }
    }

    pub fn step(&mut self, input: &mut Input, sink: &mut Sink) -> Step {
        self.advance(input, sink).unwrap_or(Step::Starved)
    }

    fn advance(&mut self, input: &mut Input, sink: &mut Sink) -> Option<Step> {
        self.state = match self.state {
            State::Start => {
                input.skip_whitespace()?;
                if !input.eat(FUNCTION)? {
                    return Some(Step::Done);
                }
                State::Function
            }
            State::Function | State::Key => {
                if !input.name(&mut self.text, ">")? {
                    return Some(Step::Done);
                }
                input.next();
                let name = std::mem::take(&mut self.text).trim().to_owned();
                if self.state == State::Key {
                    self.begin_value(&name, sink);
                    State::BeforeValue
                } else if name.is_empty() || self.is_unannounced && sink.tool(&name).is_none() {
                    return Some(Step::Done);
                } else {
                    input.drop_bookmark();
                    sink.call(&name);
                    sink.arguments("{");
                    self.function = name;
                    State::BetweenParameters
                }
            }
            State::BetweenParameters => {
                input.skip_whitespace()?;
                if input.eat(PARAMETER)? {
                    State::Key
                } else if input.eat(END_OF_FUNCTION)? || input.sees(&sink.syntax.mark("</tool_call>"))? {
                    sink.arguments("}");
                    sink.end_call();
                    return Some(Step::Done);
                } else {
                    input.next();
                    State::BetweenParameters
                }
            }
            State::BeforeValue => {
                input.eat("\n")?;
                State::Value
            }
            State::Value => {
                let (text, found) = input.until(&ENDS_OF_VALUE);
                if self.types == ["string"] {
                    sink.arguments(&json_escaped(text))
                } else {
                    self.text += text
                }
                found.then(|| self.end_value(sink))?;
                State::AfterValue
            }
            State::AfterValue => {
                input.skip_whitespace();
                input.eat(END_OF_PARAMETER);
                State::BetweenParameters
            }
        };
        Some(Step::Again)
    }

    fn begin_value(&mut self, key: &str, sink: &mut Sink) {
        let root = sink.tool(&self.function).map_or(&Value::Null, |tool| &tool.parameters);
        self.types = types_of(&root["properties"][key], root).into_iter().map(String::from).collect();
        let comma = if std::mem::replace(&mut self.has_parameters, true) { ", " } else { "" };
        let quote = if self.types == ["string"] { "\"" } else { "" };
        sink.arguments(&format!("{comma}{}: {quote}", json_string(key)));
    }

    fn end_value(&mut self, sink: &mut Sink) {
        if self.types == ["string"] {
            return sink.arguments("\"");
        }
        let text = std::mem::take(&mut self.text);
        let allows = |name: &str| self.types.iter().any(|allowed| allowed == name);
        let value = literal(&text)
            .filter(|value| !allows("string") || !value.is_string() && allows(type_name(value)));
        sink.arguments(&value.unwrap_or(text.into()).to_string());
    }
}
