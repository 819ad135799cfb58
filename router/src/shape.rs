//! What a request asks of its reply's form.

use std::sync::Arc;

use reprise_text::{Answer, ReasoningFormat, Tool};

#[derive(Default)]
pub struct Shape {
    pub answer: Answer,
    /// The field that set `answer`.
    pub answer_field: Option<&'static str>,
    /// `None` for a raw prompt, whose reply is all text.
    pub chat: Option<ChatShape>,
}

pub struct ChatShape {
    /// Those that may be called. The prompt may hold more.
    pub tools: Arc<[Tool]>,
    pub call_is_required: bool,
    pub several_calls: bool,
    pub reasoning: ReasoningFormat,
}
