//! OpenAI's text completions.

use axum::response::sse::Event;
use serde_json::{Map, Value, json};

use super::openai::{Envelope, is_worth_a_chunk};
use super::{Dialect, logprobs};
use crate::error::ApiError;
use crate::parse::{self, Fields};
use crate::reply::{Ending, Head, Piece};
use crate::request::Request;

pub struct Completions {
    envelope: Envelope,
    /// Characters begun by the tokens written so far.
    text_offset: usize,
}

impl Dialect for Completions {
    const ROUTE: &str = "/v1/completions";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let prompt = parse::raw_prompt(fields)?;
        let top_logprobs = match fields.get("logprobs") {
            Some(Value::Bool(wanted)) => wanted.then_some(0),
            _ => parse::alternatives(fields, "logprobs")?,
        };
        let envelope = Envelope::read(fields, "cmpl", "text_completion")?;
        Ok((Self { envelope, text_offset: 0 }, parse::request(fields, prompt, top_logprobs)?))
    }

    fn whole(&mut self, head: &Head, reply: &Piece, ending: &Ending) -> Value {
        let choice = self.choice(head, reply);
        self.envelope.whole(head, choice, ending)
    }

    fn piece(&mut self, head: &Head, piece: &Piece) -> Vec<Event> {
        let choice = is_worth_a_chunk(piece).then(|| self.choice(head, piece));
        Vec::from_iter(choice.map(|choice| self.envelope.chunk(head, choice)))
    }

    fn close(&mut self, head: &Head, ending: &Ending) -> Vec<Event> {
        self.envelope.close(head, json!({"text": "", "logprobs": null}), ending)
    }
}

impl Completions {
    fn choice(&mut self, head: &Head, piece: &Piece) -> Value {
        Value::from_iter([
            ("text", piece.text.as_str().into()),
            ("logprobs", Value::from(self.logprobs(head, piece))),
        ])
    }

    /// OpenAI's four columns, and beside them llama-server's `content`.
    fn logprobs(&mut self, head: &Head, piece: &Piece) -> Option<Value> {
        let content = logprobs::entries(&head.model, &piece.tokens)?;
        let (mut tokens, mut chosen, mut top, mut offsets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for token in &piece.tokens {
            let bytes = head.model.text_bytes(token, token.id);
            tokens.push(spelling(bytes));
            chosen.push(token.logprob.map(logprobs::finite));
            let mut alternatives = Map::new();
            for candidate in &token.top {
                let spelling = spelling(head.model.text_bytes(token, candidate.id));
                alternatives.entry(spelling).or_insert(logprobs::finite(candidate.logprob).into());
            }
            top.push(alternatives);
            offsets.push(self.text_offset);
            self.text_offset += bytes.iter().filter(|&byte| byte & 0xC0 != 0x80).count();
        }
        let mut logprobs =
            json!({"tokens": tokens, "token_logprobs": chosen, "top_logprobs": top, "text_offset": offsets});
        logprobs["content"] = content;
        Some(logprobs)
    }
}

/// This API has no field for bytes, so OpenAI spells part of a character as `bytes:\xe2\x80`.
fn spelling(bytes: &[u8]) -> String {
    let escaped =
        |_| format!("bytes:{}", String::from_iter(bytes.iter().map(|byte| format!("\\x{byte:02x}"))));
    str::from_utf8(bytes).map_or_else(escaped, str::to_owned)
}
