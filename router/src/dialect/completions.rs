//! OpenAI's text completions.

use axum::response::sse::Event;
use serde_json::{Map, Value, json};

use super::openai::{Envelope, is_worth_a_chunk};
use super::{Dialect, logprobs};
use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::{self, Fields};
use crate::reply::{Ending, Piece, Progress, Work};
use crate::request::Request;
use crate::sampling::PenaltyScope;

pub struct Completions {
    envelope: Envelope,
    /// For each choice, the characters begun by the tokens written so far.
    text_offsets: Vec<usize>,
}

impl Dialect for Completions {
    const ROUTE: &str = "/v1/completions";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let (prompts, top_logprobs) = (parse::raw_prompts(fields)?, parse::logprobs(fields)?);
        let request = parse::request(fields, prompts, top_logprobs, PenaltyScope::Reply)?;
        let text_offsets = vec![0; request.choices()];
        Ok((Self { envelope: Envelope::read(fields, "cmpl", "text_completion")?, text_offsets }, request))
    }

    fn whole(&mut self, job: &Job, replies: &[(Piece, Ending)], work: &Work) -> Value {
        self.envelope
            .whole(job, replies, work, |index, reply| choice(job, reply, &mut self.text_offsets[index]))
    }

    fn progress(&mut self, job: &Job, index: usize, progress: &Progress) -> Option<Event> {
        Some(self.envelope.progress(job, index, json!({"text": "", "logprobs": null}), progress))
    }

    fn piece(&mut self, job: &Job, index: usize, piece: &Piece) -> Vec<Event> {
        let choice = is_worth_a_chunk(piece).then(|| choice(job, piece, &mut self.text_offsets[index]));
        Vec::from_iter(choice.map(|choice| self.envelope.chunk(job, index, choice, piece.work.as_ref())))
    }

    fn end(&mut self, job: &Job, index: usize, ending: &Ending) -> Vec<Event> {
        vec![self.envelope.end(job, index, json!({"text": "", "logprobs": null}), ending)]
    }

    fn close(&self, job: &Job, work: &Work) -> Vec<Event> {
        self.envelope.close(job, work)
    }
}

fn choice(job: &Job, piece: &Piece, text_offset: &mut usize) -> Value {
    Value::from_iter([
        ("text", piece.text.as_str().into()),
        ("logprobs", Value::from(columns(job, piece, text_offset))),
    ])
}

/// OpenAI's four columns of log probabilities, and beside them llama-server's `content`.
fn columns(job: &Job, piece: &Piece, text_offset: &mut usize) -> Option<Value> {
    let content = logprobs::entries(job, &piece.tokens)?;
    let (mut tokens, mut chosen, mut top, mut offsets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for token in &piece.tokens {
        let bytes = job.model().text_bytes(token, token.id);
        tokens.push(spelling(bytes));
        chosen.push(token.logprob.map(logprobs::finite));
        let mut alternatives = Map::new();
        for candidate in &token.top {
            let spelling = spelling(job.model().text_bytes(token, candidate.id));
            alternatives.entry(spelling).or_insert(logprobs::finite(candidate.logprob).into());
        }
        top.push(alternatives);
        offsets.push(*text_offset);
        *text_offset += bytes.iter().filter(|&byte| byte & 0xC0 != 0x80).count();
    }
    let mut logprobs =
        json!({"tokens": tokens, "token_logprobs": chosen, "top_logprobs": top, "text_offset": offsets});
    logprobs["content"] = content;
    Some(logprobs)
}

/// This API has no field for bytes, so OpenAI spells part of a character as `bytes:\xe2\x80`.
fn spelling(bytes: &[u8]) -> String {
    let escaped =
        |_| format!("bytes:{}", String::from_iter(bytes.iter().map(|byte| format!("\\x{byte:02x}"))));
    str::from_utf8(bytes).map_or_else(escaped, str::to_owned)
}
