//! Mistral's later calls: a name, perhaps an id, and the arguments as JSON.

use super::json::Scanner;
use super::{Input, Sink, Step};

pub(crate) const ARGUMENTS: &str = "[ARGS]";
pub(super) const ID: &str = "[CALL_ID]";

#[derive(Clone, Default)]
pub(super) struct Reader {
    header: String,
    arguments: Option<Scanner>,
}

impl Reader {
    pub fn step(&mut self, input: &mut Input, sink: &mut Sink) -> Step {
        if let Some(scanner) = &mut self.arguments {
            return scanner.pass_arguments(input, sink);
        }
        let marker = sink.syntax.mark(ARGUMENTS);
        match input.name(&mut self.header, &marker) {
            None => return Step::Starved,
            Some(false) => return Step::Done,
            Some(true) => input.eat(&marker),
        };
        input.drop_bookmark();
        sink.call(self.header.split(&sink.syntax.mark(ID)).next().unwrap_or_default().trim());
        self.arguments = Some(Scanner::default());
        Step::Again
    }
}
