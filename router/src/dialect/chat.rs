//! OpenAI's chat completions.

use axum::response::sse::Event;
use reprise_text::Chat;
use serde_json::{Value, json};

use super::openai::{Envelope, is_worth_a_chunk};
use super::{Dialect, logprobs};
use crate::error::ApiError;
use crate::parse::{self, Fields};
use crate::reply::{Ending, Head, Piece};
use crate::request::{Prompt, Request};

pub struct ChatCompletions {
    envelope: Envelope,
}

impl Dialect for ChatCompletions {
    const ROUTE: &str = "/v1/chat/completions";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let messages =
            fields.take::<Vec<Value>>("messages", "a list")?.filter(|messages| !messages.is_empty());
        let chat = Chat {
            messages: messages
                .ok_or_else(|| ApiError::field("messages", "must hold at least one message"))?,
            tools: None,
            add_generation_prompt: fields.flag("add_generation_prompt")?.unwrap_or(true),
            kwargs: fields.take("chat_template_kwargs", "an object")?.unwrap_or_default(),
        };
        let top_logprobs = match (fields.flag("logprobs")?, parse::alternatives(fields, "top_logprobs")?) {
            (Some(true), alternatives) => Some(alternatives.unwrap_or(0)),
            (_, None | Some(0)) => None,
            (_, Some(_)) => return Err(ApiError::field("top_logprobs", "needs `logprobs` to be true")),
        };
        let request = parse::request(fields, Prompt::Chat(chat), top_logprobs)?;
        let object = if request.stream { "chat.completion.chunk" } else { "chat.completion" };
        Ok((Self { envelope: Envelope::read(fields, "chatcmpl", object)? }, request))
    }

    fn whole(&mut self, head: &Head, reply: &Piece, ending: &Ending) -> Value {
        let choice = json!({"message": {"role": "assistant", "content": reply.text}});
        self.envelope.whole(head, with_logprobs(choice, head, reply), ending)
    }

    fn open(&self, head: &Head) -> Vec<Event> {
        vec![self.envelope.chunk(head, json!({"delta": {"role": "assistant", "content": ""}}))]
    }

    fn piece(&mut self, head: &Head, piece: &Piece) -> Vec<Event> {
        let choice = || with_logprobs(json!({"delta": {"content": piece.text}}), head, piece);
        Vec::from_iter(is_worth_a_chunk(piece).then(|| self.envelope.chunk(head, choice())))
    }

    fn close(&mut self, head: &Head, ending: &Ending) -> Vec<Event> {
        self.envelope.close(head, json!({"delta": {}}), ending)
    }
}

fn with_logprobs(mut choice: Value, head: &Head, piece: &Piece) -> Value {
    let entries = logprobs::entries(&head.model, &piece.tokens);
    choice["logprobs"] = entries.map(|entries| Value::from_iter([("content", entries)])).into();
    choice
}
