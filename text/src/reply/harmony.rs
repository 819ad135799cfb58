//! gpt-oss's replies: a series of messages, each with a header that says what it is.

use super::json::Scanner;
use super::{Input, Sink, Step};

pub(crate) const ANALYSIS: &str = "<|channel|>analysis<|message|>";
pub(crate) const FINAL: &str = "<|channel|>final<|message|>";
pub(crate) const ASSISTANT: &str = "<|start|>assistant";
pub(crate) const END: &str = "<|end|>";
const START: &str = "<|start|>";
const CHANNEL: &str = "<|channel|>";
const MESSAGE: &str = "<|message|>";
const CONSTRAIN: &str = "<|constrain|>";
const ENDS: [&str; 3] = [END, "<|call|>", "<|return|>"];
pub(super) const TOKENS: [&str; 5] = [START, CHANNEL, MESSAGE, CONSTRAIN, END];

#[derive(Clone, Default)]
pub(super) struct Reader {
    state: State,
    /// The text, where reasoning stays in it, must then say where the answer starts.
    has_reasoned: bool,
}

#[derive(Clone, Default)]
enum State {
    #[default]
    Between,
    Header(String),
    Reasoning,
    Text,
    Arguments(Scanner),
}

impl Reader {
    pub fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Reasoning)
    }

    /// `None` if it needs more text.
    pub fn step(&mut self, input: &mut Input, sink: &mut Sink) -> Option<()> {
        let syntax = sink.syntax.clone();
        let mark = |marker| syntax.mark(marker);
        self.state = match &mut self.state {
            State::Between => {
                input.skip_whitespace()?;
                for end in ENDS {
                    if input.eat(&mark(end))? {
                        return Some(());
                    }
                }
                let has_header =
                    input.sees(&mark(START))? || input.sees(&mark(CHANNEL))? || input.sees("to=")?;
                if has_header { State::Header(String::new()) } else { State::Text }
            }
            State::Header(header) => {
                let (text, found) = input.until(&[mark(MESSAGE)]);
                *header += text;
                found.then(|| input.eat(&mark(MESSAGE)))?;
                let header = [CHANNEL, CONSTRAIN]
                    .iter()
                    .fold(std::mem::take(header), |header, marker| header.replace(&mark(marker), " "));
                self.begin(&header, sink)
            }
            State::Arguments(scanner) => match scanner.pass_arguments(input, sink) {
                Step::Starved => return None,
                _ => State::Between,
            },
            State::Reasoning | State::Text => {
                let (text, found) = input.until(&[ENDS[0], ENDS[1], ENDS[2], START].map(mark));
                if self.is_reasoning() {
                    sink.reasoning(text)
                } else {
                    sink.text(text)
                }
                found.then_some(())?;
                if self.is_reasoning() {
                    sink.reasoning_marker(END);
                    sink.end_reasoning();
                } else {
                    sink.end_text();
                }
                State::Between
            }
        };
        Some(())
    }

    fn begin(&mut self, header: &str, sink: &mut Sink) -> State {
        let recipient = header.split_whitespace().find_map(|word| word.strip_prefix("to="));
        // Other recipients are the browser and the Python that only OpenAI runs.
        let function = recipient.and_then(|to| to.strip_prefix("functions.").or(sink.tool(to).map(|_| to)));
        if let Some(name) = function.filter(|name| !name.is_empty() && !sink.options.tools.is_empty()) {
            sink.call(name);
            return State::Arguments(Scanner::default());
        }
        let is_analysis = header.split_whitespace().any(|word| word == "analysis");
        if std::mem::replace(&mut self.has_reasoned, is_analysis) {
            sink.reasoning_marker(ASSISTANT);
            sink.reasoning_marker(if is_analysis { "" } else { FINAL });
        }
        sink.reasoning_marker(if is_analysis { ANALYSIS } else { "" });
        if is_analysis { State::Reasoning } else { State::Text }
    }
}
