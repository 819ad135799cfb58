//! llama-server's own completion API.

use axum::response::sse::Event;
use serde_json::{Value, json};

use super::{Dialect, event, logprobs};
use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::{self, Fields};
use crate::reply::{Ending, Finish, Piece, Progress, Work};
use crate::request::Request;
use crate::sampling::PenaltyScope;

const MAX_FIELDS: usize = 64;
const MAX_PATH_BYTES: usize = 128;

pub struct Native {
    /// Streams always carry token ids, and a plain reply only if asked.
    return_tokens: bool,
    /// If any, the paths of the only fields to put in a choice's last object.
    response_fields: Vec<String>,
    written: Vec<Written>,
}

/// Of one choice so far.
#[derive(Clone, Default)]
struct Written {
    tokens: usize,
    has_new_line: bool,
}

impl Dialect for Native {
    const ROUTE: &str = "/completion";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let prompts = parse::raw_prompts(fields)?;
        let top_logprobs =
            parse::logprobs(fields)?.filter(|&count| count > 0 && fields.get("n_probs").is_none());
        let request = parse::request(fields, prompts, top_logprobs, PenaltyScope::Context)?;
        let paths = fields.take("response_fields", "a list of strings")?.unwrap_or_default();
        let dialect = Self {
            return_tokens: fields.flag("return_tokens")?.unwrap_or(false) || request.settings.stream,
            response_fields: parse::bounded("response_fields", paths, MAX_FIELDS, MAX_PATH_BYTES)?,
            written: vec![Written::default(); request.choices()],
        };
        Ok((dialect, request))
    }

    fn whole(&mut self, job: &Job, replies: &[(Piece, Ending)], _: &Work) -> Value {
        let mut bodies =
            replies.iter().enumerate().map(|(index, (reply, ending))| self.last(job, index, reply, ending));
        if replies.len() == 1 { bodies.next().into() } else { bodies.collect() }
    }

    fn progress(&mut self, job: &Job, index: usize, progress: &Progress) -> Option<Event> {
        let mut body = self.body(job, index, &Piece::default());
        body["prompt_progress"] = json!(progress);
        Some(event(&body))
    }

    fn piece(&mut self, job: &Job, index: usize, piece: &Piece) -> Vec<Event> {
        vec![event(&self.body(job, index, piece))]
    }

    fn end(&mut self, job: &Job, index: usize, ending: &Ending) -> Vec<Event> {
        vec![event(&self.last(job, index, &Piece::default(), ending))]
    }
}

impl Native {
    fn body(&mut self, job: &Job, index: usize, piece: &Piece) -> Value {
        let written = &mut self.written[index];
        written.tokens += piece.tokens.len();
        written.has_new_line |= piece.text.contains('\n');
        let tokens = piece.tokens.iter().filter(|_| self.return_tokens).map(|token| token.id);
        let mut body = json!({
            "index": index,
            "content": piece.text,
            "tokens": Vec::from_iter(tokens),
            "stop": false,
            // Sent back, it means any slot. The cache belongs to none of them.
            "id_slot": -1,
            "tokens_predicted": written.tokens,
            "tokens_evaluated": job.prompt(index).tokens().len(),
        });
        if let Some(work) = &piece.work {
            body["timings"] = work.timings();
        }
        if let Some(entries) = logprobs::entries(job, &piece.tokens) {
            body["completion_probabilities"] = entries;
        }
        body
    }

    fn last(
        &mut self,
        job: &Job,
        index: usize,
        piece: &Piece,
        Ending { finish, work, .. }: &Ending,
    ) -> Value {
        let (stop_type, stopping_word) = match finish {
            Finish::EndOfReply | Finish::ToolCalls => ("eos", ""),
            Finish::StopString(word) => ("word", word.as_str()),
            Finish::Length => ("limit", ""),
        };
        let mut body = self.body(job, index, piece);
        body["stop"] = true.into();
        body["model"] = job.model().name.as_str().into();
        body["generation_settings"] = json!(job.settings);
        body["prompt"] = job.model().decode(job.prompt(index).tokens()).into();
        body["has_new_line"] = self.written[index].has_new_line.into();
        body["truncated"] = (work.prompt_tokens + work.generated_tokens >= job.context_size as usize).into();
        body["stop_type"] = stop_type.into();
        body["stopping_word"] = stopping_word.into();
        body["tokens_cached"] = work.cached_tokens.into();
        body["timings"] = work.timings();
        if self.response_fields.is_empty() {
            return body;
        }
        let field = |path: &String| Some((path.clone(), body.pointer(&format!("/{path}"))?.clone()));
        self.response_fields.iter().filter_map(field).collect()
    }
}
