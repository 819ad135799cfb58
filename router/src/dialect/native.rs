//! llama-server's own completion API.

use axum::response::sse::Event;
use serde_json::{Value, json};

use super::{Dialect, event, logprobs};
use crate::error::ApiError;
use crate::parse::{self, Fields};
use crate::reply::{Ending, Finish, Head, Piece};
use crate::request::Request;

pub struct Native {
    /// Streams always carry token ids, and a plain reply only if asked.
    return_tokens: bool,
    generated: usize,
}

impl Dialect for Native {
    const ROUTE: &str = "/completion";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let prompt = parse::raw_prompt(fields)?;
        let request = parse::request(fields, prompt, None)?;
        let return_tokens = fields.flag("return_tokens")?.unwrap_or(false) || request.stream;
        Ok((Self { return_tokens, generated: 0 }, request))
    }

    fn whole(&mut self, head: &Head, reply: &Piece, Ending { finish, work }: &Ending) -> Value {
        let (stop_type, stopping_word) = match finish {
            Finish::EndOfReply => ("eos", ""),
            Finish::StopString(word) => ("word", word.as_str()),
            Finish::Length => ("limit", ""),
        };
        let mut body = self.body(head, reply);
        body["stop"] = true.into();
        body["model"] = head.model.name.as_str().into();
        body["stop_type"] = stop_type.into();
        body["stopping_word"] = stopping_word.into();
        body["truncated"] = false.into();
        body["tokens_cached"] = work.cached_tokens.into();
        body["timings"] = work.timings();
        body
    }

    fn piece(&mut self, head: &Head, piece: &Piece) -> Vec<Event> {
        vec![event(&self.body(head, piece))]
    }

    fn close(&mut self, head: &Head, ending: &Ending) -> Vec<Event> {
        vec![event(&self.whole(head, &Piece::default(), ending))]
    }
}

impl Native {
    fn body(&mut self, head: &Head, piece: &Piece) -> Value {
        self.generated += piece.tokens.len();
        let tokens = piece.tokens.iter().filter(|_| self.return_tokens).map(|token| token.id);
        let mut body = json!({
            "index": 0,
            "content": piece.text,
            "tokens": Vec::from_iter(tokens),
            "stop": false,
            "tokens_predicted": self.generated,
            "tokens_evaluated": head.prompt_tokens,
        });
        if let Some(entries) = logprobs::entries(&head.model, &piece.tokens) {
            body["completion_probabilities"] = entries;
        }
        body
    }
}
