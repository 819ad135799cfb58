//! One request's run: route it, call the worker, and turn its tokens into text.

use std::sync::Arc;

use reprise_control_plane::HashedPrompt;
use reprise_proto::generate_event::Event;
use reprise_proto::{FinishReason, GenerateEvent, GenerateRequest, Token};
use reprise_text::TextStream;
use tonic::{Code, Status, Streaming};

use crate::cluster::{Assignment, Cluster, Pool, Target};
use crate::error::ApiError;
use crate::log::RequestLog;
use crate::reply::{Ending, Finish, Head, Piece, Work, unix_time};
use crate::request::Request;

/// Bounded, so that a request which kills its worker cannot go on to kill them all.
const MAX_ATTEMPTS: usize = 3;

/// A request that has been tokenized and found valid.
pub struct Job {
    pool: Arc<Pool>,
    prompt: HashedPrompt,
    /// Lacks the replica and the prompt, which each attempt fills in.
    call: GenerateRequest,
    text: TextStream,
}

impl Job {
    /// Takes time in proportion to the prompt: keep it off the async threads.
    pub fn prepare(cluster: &Cluster, request_id: String, request: Request) -> Result<Self, ApiError> {
        let pool = cluster.pool(request.model.as_deref())?;
        let namespace = Vec::new();
        let prompt = pool.model.encode(&request.prompt, &namespace)?;
        if let Some(context) = pool.context_size().filter(|&context| !fits(&prompt, context)) {
            return Err(ApiError::context_exceeded(prompt.tokens().len(), context));
        }
        let call = GenerateRequest {
            request_id,
            namespace,
            max_tokens: request.max_tokens,
            sampling: Some(pool.model.sampling(&request.sampling)?),
            top_logprobs: request.top_logprobs,
            ignore_eos: request.ignore_eos,
            skip_cache: !request.cache_prompt,
            ..GenerateRequest::default()
        };
        Ok(Self { pool, prompt, call, text: TextStream::new(request.stops) })
    }

    pub fn head(&self) -> Head {
        Head {
            request_id: self.call.request_id.clone(),
            created: unix_time(),
            model: self.pool.model.clone(),
            prompt_tokens: self.prompt.tokens().len(),
        }
    }
}

fn fits(prompt: &HashedPrompt, context_size: u32) -> bool {
    prompt.tokens().len() < context_size as usize
}

pub enum Output {
    /// The named worker has the request. It comes again if that one fails before the first token.
    Dispatched(String),
    Piece(Piece),
    End(Ending),
}

/// Dropping it cancels the work.
pub struct Generation {
    job: Job,
    state: State,
    failures: Vec<(Target, Status)>,
    log: RequestLog,
}

enum State {
    Unrouted,
    Running(Assignment, Box<Streaming<GenerateEvent>>),
    Finished(Finish),
    Over,
}

impl Generation {
    pub fn new(job: Job, log: RequestLog) -> Self {
        Self { job, state: State::Unrouted, failures: Vec::new(), log }
    }

    /// `None` follows an [`Output::End`] or an error, and nothing else.
    pub async fn next(&mut self) -> Option<Result<Output, ApiError>> {
        loop {
            let step = match std::mem::replace(&mut self.state, State::Over) {
                State::Unrouted => self.dispatch().await,
                State::Running(assignment, events) => self.receive(assignment, events).await,
                State::Finished(finish) => {
                    self.log.outcome = finish.reason();
                    Ok(Some(Output::End(Ending { finish, work: self.log.work.clone() })))
                }
                State::Over => return None,
            };
            if let Some(output) = step.inspect_err(|error| self.log.outcome = error.code).transpose() {
                return Some(output);
            }
        }
    }

    async fn dispatch(&mut self) -> Result<Option<Output>, ApiError> {
        let assignment = self.route()?;
        let Target { worker, replica, mut client } = assignment.target.clone();
        let prompt = self.job.prompt.tokens().to_vec();
        self.log.work =
            Work { worker: worker.name.clone(), replica, prompt_tokens: prompt.len(), ..Work::default() };
        match client.generate(GenerateRequest { replica, prompt, ..self.job.call.clone() }).await {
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
        let eligible =
            |target: &Target| fits(&self.job.prompt, target.worker.context_size) && !has_failed(target);
        let may_try = self.failures.len() < MAX_ATTEMPTS;
        may_try.then(|| self.job.pool.route(&self.job.prompt, eligible)).flatten().ok_or_else(|| {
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
        let mut output = None;
        match event {
            Some(Event::Prefilled(prefilled)) => {
                assignment.prefilled();
                self.log.work.cached_tokens = prefilled.cached_tokens as usize;
                self.log.work.matched_tokens = prefilled.matched_tokens as usize;
                self.log.work.miss = prefilled.miss.map(|_| prefilled.miss());
                self.log.work.prompt_ms = prefilled.prompt_ms;
            }
            Some(Event::Token(token)) => output = Some(Output::Piece(self.decode(token))),
            Some(Event::Finished(finished)) => {
                return match finished.reason() {
                    FinishReason::Stop => Ok(self.flush(Finish::EndOfReply)),
                    FinishReason::Length => Ok(self.flush(Finish::Length)),
                    FinishReason::Unspecified => {
                        self.fail(&assignment.target, Status::internal("no finish reason"))
                    }
                };
            }
            // A kind of event newer than this router.
            None => {}
        }
        self.state = self.stop_string().map_or(State::Running(assignment, events), State::Finished);
        Ok(output)
    }

    fn decode(&mut self, token: Token) -> Piece {
        self.log.work.generated_tokens += 1;
        self.log.work.generation_ms = token.elapsed_ms;
        let bytes = self.job.pool.model.text_bytes(&token, token.id);
        Piece { text: self.job.text.push(bytes), tokens: vec![token] }
    }

    fn flush(&mut self, finish: Finish) -> Option<Output> {
        let text = self.job.text.finish();
        self.state = State::Finished(self.stop_string().unwrap_or(finish));
        (!text.is_empty()).then_some(Output::Piece(Piece { text, tokens: Vec::new() }))
    }

    fn stop_string(&self) -> Option<Finish> {
        self.job.text.stopped().map(|stop| Finish::StopString(stop.to_owned()))
    }

    /// Goes back to routing, unless the request is at fault or its reply has begun.
    fn fail(&mut self, target: &Target, status: Status) -> Result<Option<Output>, ApiError> {
        if self.log.work.generated_tokens > 0 {
            return Err(ApiError::worker_failed(failure(target, &status)));
        }
        if status.code() == Code::InvalidArgument {
            return Err(ApiError::invalid(status.message()));
        }
        self.failures.push((target.clone(), status));
        self.state = State::Unrouted;
        Ok(None)
    }
}

fn failure(target: &Target, status: &Status) -> String {
    format!("worker {:?} failed: {}", target.worker.name, status.message())
}
