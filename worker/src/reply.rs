//! One request's way back to its router: it turns rows of logits into events, and knows when to stop.

use std::sync::Arc;
use std::time::Instant;

use reprise_engine::Selection;
use reprise_proto::generate_event::Event;
use reprise_proto::{FinishReason, Finished, GenerateEvent, Prefilled, Progress, Sampling, Token};
use reprise_text::Matcher;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tonic::Status;

use crate::Model;
use crate::condition::draining;
use crate::constraint::refusal;
use crate::sampler::{self, History, Logits, Sampler};
use crate::scheduler::Sequence;

/// Progress reports that may wait to be read.
const MAX_UNREAD_PROGRESS: usize = 64;

pub type Events = mpsc::Receiver<Result<GenerateEvent, Status>>;

pub struct ReplySettings {
    pub sampling: Sampling,
    /// The reply's tokens that other workers wrote. They end the prompt.
    pub earlier_tokens: usize,
    pub max_tokens: usize,
    pub top_logprobs: Option<usize>,
    pub logprobs_after_stages: bool,
    pub report_progress: bool,
    pub model: Arc<Model>,
}

impl ReplySettings {
    /// All but progress reports.
    fn max_events(&self) -> usize {
        self.max_tokens + 2
    }
}

pub struct Reply {
    /// Set if the reply has a grammar.
    pub matcher: Option<Box<Matcher>>,
    settings: ReplySettings,
    events: mpsc::Sender<Result<GenerateEvent, Status>>,
    /// When it took a slot, and from the first token on, when its prompt was done.
    since: Option<Instant>,
    reported_progress: Option<usize>,
    _place_in_queue: OwnedSemaphorePermit,
}

impl Reply {
    pub fn new(settings: ReplySettings, place_in_queue: OwnedSemaphorePermit) -> (Self, Events) {
        // Room for the whole reply, allocated only as it fills: a slow reader never holds up a slot.
        let (events, receiver) = mpsc::channel(settings.max_events() + MAX_UNREAD_PROGRESS);
        (
            Self {
                matcher: None,
                settings,
                events,
                since: None,
                reported_progress: None,
                _place_in_queue: place_in_queue,
            },
            receiver,
        )
    }

    pub fn is_cancelled(&self) -> bool {
        self.events.is_closed()
    }

    /// Asks the router to go on elsewhere.
    pub fn hand_back(&self) {
        let _ = self.events.try_send(Err(draining()));
    }

    /// Called before each step of a sequence that has a slot, of whose tokens `done` are evaluated.
    pub fn mark_running(sequence: &mut Sequence<Self>, done: usize, now: Instant) {
        let (in_prompt, cached_tokens) =
            (sequence.generated_tokens() == 0, sequence.resumption().position as u32);
        let reply = &mut sequence.owner;
        reply.since.get_or_insert(now);
        if reply.settings.report_progress
            && in_prompt
            && reply.reported_progress < Some(done)
            && reply.events.capacity() > reply.settings.max_events()
        {
            reply.reported_progress = Some(done);
            let (processed_tokens, elapsed_ms) = (done as u32, reply.elapsed_ms());
            reply.send(Event::Progress(Progress { cached_tokens, processed_tokens, elapsed_ms }));
        }
    }

    /// What it needs of its `row` of logits: the tokens to choose among and, unless those will do, the tokens
    /// whose log probabilities it reports.
    pub fn selections(&mut self, row: usize) -> (Selection<'_>, Option<Selection<'static>>) {
        let ReplySettings { sampling, top_logprobs, logprobs_after_stages, .. } = &self.settings;
        // A matcher that fails here fails again as the token is chosen, which ends the reply.
        let mask = self.matcher.as_mut().and_then(|matcher| matcher.mask().ok());
        let top = sampler::shortlist_length(sampling);
        let reported = top_logprobs.filter(|_| top.is_some() && !logprobs_after_stages);
        (Selection { row, top, mask }, reported.map(|count| Selection { row, top: Some(count), mask: None }))
    }

    /// Sends the token that `logits` lead to, and returns it unless the reply is over.
    pub fn advance(sequence: &mut Sequence<Self>, logits: Logits<'_>, sampler: &mut Sampler) -> Option<u32> {
        let (index, resumption) = (sequence.generated_tokens(), sequence.resumption());
        let reply = &mut sequence.owner;
        if index == 0 {
            reply.send(Event::Prefilled(Prefilled {
                cached_tokens: resumption.position as u32,
                prompt_ms: reply.elapsed_ms(),
                matched_tokens: resumption.matched as u32,
                miss: resumption.miss.map(Into::into),
            }));
            reply.since = Some(Instant::now());
        }
        if reply.settings.max_tokens == 0 {
            return reply.finish(FinishReason::Length);
        }
        let mut matcher = reply.matcher.take();
        let chosen = Self::choose(sequence, matcher.as_deref_mut(), logits, sampler);
        sequence.owner.matcher = matcher;
        let reply = &sequence.owner;
        let ReplySettings { max_tokens, top_logprobs, model, .. } = &reply.settings;
        let id = chosen.map_err(|status| reply.events.try_send(Err(status))).ok()?;
        let logprobs = top_logprobs.map(|count| match reply.settings.logprobs_after_stages {
            true => sampler.logprobs_after_stages(logits, id, count),
            false => sampler.logprobs(logits, id, count),
        });
        let (logprob, top) = logprobs.unzip();
        let (top, ends_reply) = (top.unwrap_or_default(), model.end_tokens.contains(&id));
        reply.send(Event::Token(Token { id, elapsed_ms: reply.elapsed_ms(), logprob, top, ends_reply }));
        if ends_reply {
            reply.finish(FinishReason::Stop)
        } else if index + 1 == *max_tokens {
            reply.finish(FinishReason::Length)
        } else {
            Some(id)
        }
    }

    fn choose(
        sequence: &Sequence<Self>,
        mut matcher: Option<&mut Matcher>,
        logits: Logits<'_>,
        sampler: &mut Sampler,
    ) -> Result<u32, Status> {
        let ReplySettings { sampling, earlier_tokens, model, .. } = &sequence.owner.settings;
        let generated = earlier_tokens + sequence.generated_tokens();
        let history = History { tokens: sequence.tokens(), generated, spellings: &model.spellings };
        let mask = matcher.as_mut().map(|matcher| matcher.mask()).transpose().map_err(refusal)?;
        let id = sampler.sample_among(mask, logits, sampling, history).ok_or_else(|| {
            Status::invalid_argument(
                "no token can be chosen: all are banned, or the model's logits are not finite",
            )
        })?;
        if let Some(matcher) = matcher.filter(|_| !model.end_tokens.contains(&id)) {
            matcher.advance(id).map_err(refusal)?;
        }
        Ok(id)
    }

    fn finish(&self, reason: FinishReason) -> Option<u32> {
        self.send(Event::Finished(Finished { reason: reason.into() }));
        None
    }

    /// Fails only if the router has hung up, which the next step notices.
    fn send(&self, event: Event) {
        let _ = self.events.try_send(Ok(GenerateEvent { event: Some(event) }));
    }

    fn elapsed_ms(&self) -> f64 {
        self.since.map_or(0.0, |since| since.elapsed().as_secs_f64() * 1e3)
    }
}
