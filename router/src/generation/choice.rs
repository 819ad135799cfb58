//! One choice's run: route it, call the worker, and turn its tokens into text.

use std::sync::Arc;

use reprise_proto::generate_event::Event;
use reprise_proto::{FinishReason, GenerateEvent, Token};
use reprise_text::TextStream;
use tonic::{Code, Status, Streaming};

use super::Output;
use super::job::{Job, fits};
use super::lines::Lines;
use crate::cluster::{Assignment, Target};
use crate::error::ApiError;
use crate::reply::{Ending, Finish, Piece, Progress, Work};

/// Bounded, so that a request which kills its worker cannot go on to kill them all.
const MAX_ATTEMPTS: usize = 3;

/// Dropping it cancels the work.
pub struct Choice {
    pub index: usize,
    pub work: Work,
    job: Arc<Job>,
    state: State,
    /// The replica that has evaluated the prompt.
    warm: Option<Target>,
    failures: Vec<(Target, Status)>,
    text: TextStream,
    lines: Lines,
}

enum State {
    Unrouted,
    Running(Assignment, Box<Streaming<GenerateEvent>>),
    Finished(Finish),
}

impl Choice {
    pub fn new(job: Arc<Job>, index: usize) -> Self {
        Self {
            index,
            work: Work { prompt_tokens: job.prompt(index).tokens().len(), ..Work::default() },
            state: State::Unrouted,
            warm: None,
            failures: Vec::new(),
            text: job.text.clone(),
            lines: Lines::default(),
            job,
        }
    }

    /// Another choice for the prompt that this one has just had evaluated.
    pub fn follower(&self, index: usize) -> Self {
        Self { warm: self.warm.clone(), work: self.work.clone(), ..Self::new(self.job.clone(), index) }
    }

    /// The last output is an [`Output::End`] or an error.
    pub async fn next(&mut self) -> Result<Output, ApiError> {
        loop {
            let output = match std::mem::replace(&mut self.state, State::Unrouted) {
                State::Unrouted => self.dispatch().await?,
                State::Running(assignment, events) => self.receive(assignment, events).await?,
                State::Finished(finish) => Some(Output::End(Ending { finish, work: self.work.clone() })),
            };
            if let Some(output) = output {
                return Ok(output);
            }
        }
    }

    async fn dispatch(&mut self) -> Result<Option<Output>, ApiError> {
        let assignment = self.route()?;
        let Target { worker, replica, mut client, .. } = assignment.target.clone();
        (self.work.worker, self.work.replica) = (worker.name.clone(), replica);
        match client.generate(self.job.call(self.index, replica)).await {
            Ok(events) => {
                self.state = State::Running(assignment, Box::new(events.into_inner()));
                Ok(Some(Output::Dispatched(worker.name.clone())))
            }
            Err(status) => self.fail(&assignment.target, status),
        }
    }

    fn route(&self) -> Result<Assignment, ApiError> {
        // A full replica says nothing of its siblings. Any other failure is the whole worker's.
        let has_failed = |target: &Target| {
            self.failures.iter().any(|(failed, status)| {
                failed.worker.address == target.worker.address
                    && (failed.replica == target.replica || status.code() != Code::ResourceExhausted)
            })
        };
        let prompt = self.job.prompt(self.index);
        let eligible = |target: &Target| fits(prompt, target.worker.context_size) && !has_failed(target);
        let to_warm =
            |warm: &Target| self.job.pool.route(prompt, |target| target.is(warm) && eligible(target));
        let route = || self.warm.as_ref().and_then(to_warm).or_else(|| self.job.pool.route(prompt, eligible));
        (self.failures.len() < MAX_ATTEMPTS).then(route).flatten().ok_or_else(|| {
            let causes =
                self.failures.iter().map(|(target, status)| format!("; {}", failure(target, status)));
            ApiError::unavailable(format!("no worker can take the request now{}", String::from_iter(causes)))
        })
    }

    async fn receive(
        &mut self,
        assignment: Assignment,
        mut events: Box<Streaming<GenerateEvent>>,
    ) -> Result<Option<Output>, ApiError> {
        let event = match events.message().await {
            Ok(Some(message)) => message.event,
            Ok(None) => return self.fail(&assignment.target, Status::unavailable("the reply was cut short")),
            Err(status) => return self.fail(&assignment.target, status),
        };
        let total = self.work.prompt_tokens as u32;
        let (output, finish) = match event {
            Some(Event::Progress(report)) => {
                let (cache, processed) = (report.cached_tokens, report.processed_tokens);
                (
                    Some(Output::Progress(Progress {
                        total,
                        cache,
                        processed,
                        time_ms: report.elapsed_ms as u64,
                    })),
                    None,
                )
            }
            Some(Event::Prefilled(prefilled)) => {
                assignment.prefilled();
                self.warm = Some(assignment.target.clone());
                self.work.cached_tokens = prefilled.cached_tokens as usize;
                self.work.matched_tokens = prefilled.matched_tokens as usize;
                self.work.miss = prefilled.miss.map(|_| prefilled.miss());
                self.work.prompt_ms = prefilled.prompt_ms;
                let (cache, time_ms) = (prefilled.cached_tokens, prefilled.prompt_ms as u64);
                (Some(Output::Progress(Progress { total, cache, processed: total, time_ms })), None)
            }
            Some(Event::Token(token)) => self.decode(token),
            Some(Event::Finished(finished)) => match finished.reason() {
                FinishReason::Stop => self.flush(Finish::EndOfReply),
                FinishReason::Length => self.flush(Finish::Length),
                FinishReason::Unspecified => {
                    return self.fail(&assignment.target, Status::internal("no finish reason"));
                }
            },
            // A kind of event newer than this router.
            None => (None, None),
        };
        self.state = finish.map_or(State::Running(assignment, events), State::Finished);
        Ok(output)
    }

    fn decode(&mut self, token: Token) -> (Option<Output>, Option<Finish>) {
        self.work.decode_steps = self.work.generated_tokens;
        self.work.generated_tokens += 1;
        self.work.generation_ms = token.elapsed_ms;
        let text = self.text.push(self.job.model().text_bytes(&token, token.id));
        self.release(text, vec![token])
    }

    fn flush(&mut self, finish: Finish) -> (Option<Output>, Option<Finish>) {
        let text = self.text.finish();
        let (output, earlier) = self.release(text, Vec::new());
        (output, earlier.or(Some(finish)))
    }

    /// Gives a finish too if the text has brought one about.
    fn release(&mut self, mut text: String, tokens: Vec<Token>) -> (Option<Output>, Option<Finish>) {
        let finish = match self.lines.cut(&mut text, self.work.generation_ms, &self.job.settings) {
            true => Some(Finish::Length),
            false => self.text.stopped().map(|stop| Finish::StopString(stop.to_owned())),
        };
        let work = self.job.settings.timings_per_token.then(|| self.work.clone());
        (
            (!text.is_empty() || !tokens.is_empty()).then_some(Output::Piece(Piece { text, tokens, work })),
            finish,
        )
    }

    /// Goes back to routing, unless the request is at fault or its reply has begun.
    fn fail(&mut self, target: &Target, status: Status) -> Result<Option<Output>, ApiError> {
        if self.work.generated_tokens > 0 {
            return Err(ApiError::worker_failed(failure(target, &status)));
        }
        if status.code() == Code::InvalidArgument {
            return Err(ApiError::invalid(status.message()));
        }
        self.failures.push((target.clone(), status));
        Ok(None)
    }
}

fn failure(target: &Target, status: &Status) -> String {
    format!("worker {:?} failed: {}", target.worker.name, status.message())
}
