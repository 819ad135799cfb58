//! OpenAI's chat completions.

use axum::response::sse::Event;
use serde_json::{Value, json};

use super::openai::{Envelope, is_worth_a_chunk};
use super::{Dialect, logprobs};
use crate::error::ApiError;
use crate::generation::Job;
use crate::parse::{self, Fields};
use crate::reply::{Ending, Piece, Progress, Work};
use crate::request::{Prompt, Request};
use crate::sampling::PenaltyScope;

pub struct ChatCompletions {
    envelope: Envelope,
}

impl Dialect for ChatCompletions {
    const ROUTE: &str = "/v1/chat/completions";

    fn read(fields: &mut Fields) -> Result<(Self, Request), ApiError> {
        let prompts = vec![Prompt::Chat(parse::chat(fields)?)];
        let top_logprobs = match (fields.flag("logprobs")?, parse::alternatives(fields, "top_logprobs")?) {
            (Some(true), alternatives) => Some(alternatives.unwrap_or(0)),
            (_, None | Some(0)) => None,
            (_, Some(_)) => return Err(ApiError::field("top_logprobs", "needs `logprobs` to be true")),
        };
        let request = parse::request(fields, prompts, top_logprobs, PenaltyScope::Reply)?;
        let object = if request.settings.stream { "chat.completion.chunk" } else { "chat.completion" };
        Ok((Self { envelope: Envelope::read(fields, "chatcmpl", object)? }, request))
    }

    fn whole(&mut self, job: &Job, replies: &[(Piece, Ending)], work: &Work) -> Value {
        self.envelope.whole(job, replies, work, |_, reply| {
            with_logprobs(json!({"message": {"role": "assistant", "content": reply.text}}), job, reply)
        })
    }

    fn open(&self, job: &Job) -> Vec<Event> {
        let role = json!({"delta": {"role": "assistant", "content": ""}});
        (0..job.choices()).map(|index| self.envelope.chunk(job, index, role.clone(), None)).collect()
    }

    fn progress(&mut self, job: &Job, index: usize, progress: &Progress) -> Event {
        self.envelope.progress(job, index, json!({"delta": {}}), progress)
    }

    fn piece(&mut self, job: &Job, index: usize, piece: &Piece) -> Vec<Event> {
        let choice = is_worth_a_chunk(piece)
            .then(|| with_logprobs(json!({"delta": {"content": piece.text}}), job, piece));
        Vec::from_iter(choice.map(|choice| self.envelope.chunk(job, index, choice, piece.work.as_ref())))
    }

    fn end(&mut self, job: &Job, index: usize, ending: &Ending) -> Event {
        self.envelope.end(job, index, json!({"delta": {}}), ending)
    }

    fn close(&self, job: &Job, work: &Work) -> Vec<Event> {
        self.envelope.close(job, work)
    }
}

fn with_logprobs(mut choice: Value, job: &Job, piece: &Piece) -> Value {
    let entries = logprobs::entries(job, &piece.tokens);
    choice["logprobs"] = entries.map(|entries| Value::from_iter([("content", entries)])).into();
    choice
}
