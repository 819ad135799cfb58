//! One choice's events, from as many workers as it takes.
//!
//! A draw depends only on the seed, the choice and the tokens so far. A reply therefore moves to
//! another worker as a longer prompt, with a count of the tokens that are its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reprise_proto::generate_event::Event;
use reprise_proto::{FinishReason, Finished, GenerateEvent, GenerateRequest};
use reprise_telemetry::{KeyValue, Span};
use tonic::{Code, Status, Streaming};
use tracing::info;

use super::job::{Job, fits};
use crate::cluster::{Assignment, Target};
use crate::error::ApiError;

/// Events may still be on their way from a worker that is out of rotation.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub enum Relayed {
    Dispatched { target: Target, expected_tokens: usize },
    Event(Event),
}

/// Dropping it cancels the work.
pub struct Relay {
    job: Arc<Job>,
    index: usize,
    leg: Option<Leg>,
    /// The replica that has evaluated the prompt.
    warm: Option<Target>,
    generated: Vec<u32>,
    /// Known from the latest token, in case the worker does not live to say it.
    finish: Option<FinishReason>,
    /// A draining replica that gave the reply back, and the position that it holds.
    handed_back: Option<(Target, usize)>,
}

/// The part of a reply that one replica writes.
struct Leg {
    assignment: Assignment,
    events: Streaming<GenerateEvent>,
    writing_since: Option<Instant>,
    span: Span,
}

impl Relay {
    pub fn new(job: Arc<Job>, index: usize) -> Self {
        Self { job, index, leg: None, warm: None, generated: Vec::new(), finish: None, handed_back: None }
    }

    /// For another choice of the prompt that this one has just had evaluated.
    pub fn follower(&self, index: usize) -> Self {
        Self { warm: self.warm.clone(), ..Self::new(self.job.clone(), index) }
    }

    pub async fn next(&mut self) -> Result<Relayed, ApiError> {
        loop {
            let relayed = match (self.finish, self.leg.take()) {
                (None, None) => self.dispatch().await?,
                (Some(reason), None) => {
                    Some(Relayed::Event(Event::Finished(Finished { reason: reason.into() })))
                }
                (_, Some(leg)) => self.receive(leg).await?.map(Relayed::Event),
            };
            if let Some(relayed) = relayed {
                return Ok(relayed);
            }
        }
    }

    async fn dispatch(&mut self) -> Result<Option<Relayed>, ApiError> {
        if self.job.losses().are_too_many() {
            return Err(self.give_up("too many workers have failed under this request"));
        }
        let (job, prompt) = (&self.job, self.job.prompt(self.index));
        let continued = (!self.generated.is_empty()).then(|| prompt.followed_by(&self.generated));
        let prompt = continued.as_ref().unwrap_or(prompt);
        let trusted = |target: &Target| !job.losses().includes(target);
        let eligible = |target: &Target| fits(prompt, target.worker.context_size);
        let routing = job.span.child("route");
        let assigned = job
            .pool
            .assign(job.caller.tenant.id, prompt, self.warm.as_ref(), job.patience, trusted, eligible)
            .await;
        let assignment = assigned.map_err(|refusal| self.give_up(refusal))?;
        routing.end();

        let mut target = assignment.target.clone();
        // Its advertisement may be a moment behind.
        let handed_back = self.handed_back.as_ref().filter(|(from, _)| from.computes_like(&target));
        let source = handed_back.map(|(from, position)| from.source(*position)).or(assignment.source.clone());
        let expected_tokens = source.as_ref().map_or(assignment.cached, |source| source.position as usize);
        let call =
            GenerateRequest { replica: target.replica, source, ..job.call(self.index, &self.generated) };
        let (span, call) = job.span.calling("reprise.v1.Worker/Generate", call);
        span.describe(|| {
            [
                KeyValue::new("reprise.worker", target.worker.name.clone()),
                KeyValue::new("reprise.replica", i64::from(target.replica)),
                KeyValue::new("reprise.expected_tokens", expected_tokens as i64),
            ]
        });
        match unless_lost(&mut target, assignment.target.client.clone().generate(call)).await {
            Ok(events) => {
                self.leg = Some(Leg { assignment, events: events.into_inner(), writing_since: None, span });
                Ok(Some(Relayed::Dispatched { target, expected_tokens }))
            }
            Err(status) => self.fail(&target, &span, status, None).map(|()| None),
        }
    }

    async fn receive(&mut self, mut leg: Leg) -> Result<Option<Event>, ApiError> {
        let target = &mut leg.assignment.target;
        let message = unless_lost(target, leg.events.message()).await;
        let event = match message.and_then(event) {
            Ok(event) => event,
            Err(status) => {
                if status.code() == Code::Aborted && leg.writing_since.is_some() {
                    self.handed_back = Some((target.clone(), self.length() - 1));
                }
                return self.fail(target, &leg.span, status, leg.writing_since).map(|()| None);
            }
        };
        match &event {
            Some(Event::Prefilled(_)) => {
                (self.warm, self.handed_back) = (Some(target.clone()), None);
                leg.assignment.prefilled();
            }
            Some(Event::Token(token)) => {
                leg.writing_since.get_or_insert_with(Instant::now);
                self.generated.push(token.id);
                let at_limit = self.job.settings.max_tokens == Some(self.generated.len() as u32)
                    || self.length() >= target.worker.context_size as usize;
                self.finish = token
                    .ends_reply
                    .then_some(FinishReason::Stop)
                    .or(at_limit.then_some(FinishReason::Length));
            }
            _ => {}
        }
        self.leg = Some(leg);
        Ok(event)
    }

    /// Of the prompt and the reply so far.
    fn length(&self) -> usize {
        self.job.prompt(self.index).tokens().len() + self.generated.len()
    }

    /// An error only if the request is at fault.
    fn fail(
        &self,
        target: &Target,
        span: &Span,
        status: Status,
        writing_since: Option<Instant>,
    ) -> Result<(), ApiError> {
        span.fail(format_args!("{:?}", status.code()));
        match status.code() {
            Code::InvalidArgument => return Err(ApiError::invalid(status.message())),
            // Full or draining, which says nothing against the request.
            Code::ResourceExhausted | Code::Aborted => target.note_refusal(),
            _ => {
                let (worker, cause) = (&target.worker.name, status.message());
                info!(id = %self.job.request_id, worker, cause, "the request has lost its worker");
                self.job.losses().record(target, status, writing_since);
            }
        }
        Ok(())
    }

    fn give_up(&self, reason: impl std::fmt::Display) -> ApiError {
        let message = format!("{reason}{}", self.job.losses().causes());
        if self.generated.is_empty() {
            ApiError::unavailable(message)
        } else {
            ApiError::worker_failed(message)
        }
    }
}

/// `None` for a kind of event that is newer than this router.
fn event(message: Option<GenerateEvent>) -> Result<Option<Event>, Status> {
    match message.ok_or_else(|| Status::unavailable("the reply was cut short"))?.event {
        Some(Event::Finished(finished)) if finished.reason() == FinishReason::Unspecified => {
            Err(Status::internal("no finish reason"))
        }
        event => Ok(event),
    }
}

async fn unless_lost<T>(
    target: &mut Target,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Status> {
    let lost = async {
        target.lost().await;
        tokio::time::sleep(LAST_WORDS).await;
    };
    tokio::select! {
        biased;
        outcome = call => outcome,
        () = lost => Err(Status::unavailable("it has stalled")),
    }
}
