//! One choice's run: turns its events into text, and keeps account of the work.

use std::sync::Arc;
use std::time::Instant;

use reprise_proto::generate_event::Event;
use reprise_proto::{FinishReason, Prefilled, Token};
use reprise_text::TextStream;

use super::job::Job;
use super::lines::Lines;
use super::parts::Parts;
use super::relay::{Relay, Relayed};
use crate::error::ApiError;
use crate::reply::{Ending, Finish, Output, Piece, Progress, Work};

/// Dropping it cancels the work.
pub struct Choice {
    pub index: usize,
    pub work: Work,
    job: Arc<Job>,
    state: State,
    text: TextStream,
    lines: Lines,
    /// For a chat.
    parts: Option<Parts>,
    last_token_at: Option<Instant>,
    /// From the reply's start to that of the present worker's part in it.
    earlier_ms: f64,
    was_dispatched: bool,
}

enum State {
    Running(Box<Relay>),
    Finished(Finish),
}

impl Choice {
    pub fn new(job: Arc<Job>, index: usize) -> Self {
        Self {
            index,
            work: Work { prompt_tokens: job.prompt(index).tokens().len(), ..Work::default() },
            state: State::Running(Box::new(Relay::new(job.clone(), index))),
            text: job.text.clone(),
            lines: Lines::default(),
            parts: job.plan.parser.clone().map(Parts::new),
            last_token_at: None,
            earlier_ms: 0.0,
            was_dispatched: false,
            job,
        }
    }

    /// Another choice for the prompt that this one has just had evaluated.
    pub fn follower(&self, index: usize) -> Self {
        let mut follower = Self::new(self.job.clone(), index);
        follower.work = Work { moves: 0, ..self.work.clone() };
        if let State::Running(relay) = &self.state {
            follower.state = State::Running(Box::new(relay.follower(index)));
        }
        follower
    }

    /// The last output is an [`Output::End`] or an error.
    pub async fn next(&mut self) -> Result<Output, ApiError> {
        loop {
            let (output, finish) = match &mut self.state {
                State::Running(relay) => {
                    let relayed = relay.next().await?;
                    self.receive(relayed)
                }
                State::Finished(finish) => {
                    let reasoning_tokens = self.parts.as_ref().map_or(0, |parts| parts.reasoning_tokens);
                    return Ok(Output::End(Ending {
                        finish: finish.clone(),
                        work: self.work.clone(),
                        reasoning_tokens,
                    }));
                }
            };
            if let Some(finish) = finish {
                self.state = State::Finished(finish);
            }
            if let Some(output) = output {
                return Ok(output);
            }
        }
    }

    fn receive(&mut self, relayed: Relayed) -> (Option<Output>, Option<Finish>) {
        match relayed {
            Relayed::Dispatched { target, expected_tokens } => {
                self.work.moves += usize::from(std::mem::replace(&mut self.was_dispatched, true));
                (self.work.worker, self.work.replica) = (target.worker.name.clone(), target.replica);
                if self.last_token_at.is_none() {
                    self.work.expected_tokens = expected_tokens;
                }
                (Some(Output::Dispatched(self.work.worker.clone())), None)
            }
            Relayed::Event(Event::Progress(report)) => {
                (Some(self.progress(report.cached_tokens, report.processed_tokens, report.elapsed_ms)), None)
            }
            Relayed::Event(Event::Prefilled(prefilled)) => (self.prefilled(prefilled), None),
            Relayed::Event(Event::Token(token)) => self.decode(token),
            Relayed::Event(Event::Finished(finished)) => match finished.reason() {
                FinishReason::Stop => self.flush(Finish::EndOfReply),
                _ => self.flush(Finish::Length),
            },
        }
    }

    /// Once the reply has begun, the prompt's figures stand, and a move counts as part of generating.
    fn prefilled(&mut self, prefilled: Prefilled) -> Option<Output> {
        let (work, cached) = (&mut self.work, prefilled.cached_tokens as usize);
        if let Some(last_token_at) = self.last_token_at {
            self.earlier_ms = work.generation_ms + last_token_at.elapsed().as_secs_f64() * 1e3;
            work.replayed_tokens += (work.prompt_tokens + work.generated_tokens - 1).saturating_sub(cached);
            return None;
        }
        work.cached_tokens = cached;
        work.matched_tokens = prefilled.matched_tokens as usize;
        work.miss = prefilled.miss.map(|_| prefilled.miss());
        work.prompt_ms = prefilled.prompt_ms;
        Some(self.progress(prefilled.cached_tokens, self.work.prompt_tokens as u32, prefilled.prompt_ms))
    }

    fn progress(&self, cache: u32, processed: u32, elapsed_ms: f64) -> Output {
        let total = self.work.prompt_tokens as u32;
        Output::Progress(Progress { total, cache, processed, time_ms: elapsed_ms as u64 })
    }

    fn decode(&mut self, token: Token) -> (Option<Output>, Option<Finish>) {
        self.work.decode_steps = self.work.generated_tokens;
        self.work.generated_tokens += 1;
        self.work.generation_ms = self.earlier_ms + token.elapsed_ms;
        self.last_token_at = Some(Instant::now());
        let model = self.job.model();
        let marker = self.parts.as_mut().and_then(|parts| parts.marker(model, &token));
        let text = self.text.push(marker.unwrap_or_else(|| model.text_bytes(&token, token.id)));
        self.release(text, vec![token], None)
    }

    fn flush(&mut self, finish: Finish) -> (Option<Output>, Option<Finish>) {
        let text = self.text.finish();
        self.release(text, Vec::new(), Some(finish))
    }

    /// A finish that the text brings about comes before the worker's.
    fn release(
        &mut self,
        mut text: String,
        tokens: Vec<Token>,
        finish: Option<Finish>,
    ) -> (Option<Output>, Option<Finish>) {
        let mut finish = match self.lines.cut(&mut text, self.work.generation_ms, &self.job.settings) {
            true => Some(Finish::Length),
            false => self.text.stopped().map(|stop| Finish::StopString(stop.to_owned())).or(finish),
        };
        let work = self.job.settings.timings_per_token.then(|| self.work.clone());
        let segments = self.parts.as_mut().map(|parts| parts.read(&std::mem::take(&mut text), &mut finish));
        let piece = Piece { text, segments: segments.unwrap_or_default(), tokens, work };
        let is_empty = piece.text.is_empty() && piece.segments.is_empty() && piece.tokens.is_empty();
        ((!is_empty).then_some(Output::Piece(piece)), finish)
    }
}
