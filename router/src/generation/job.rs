//! A request that has been tokenized and found valid.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use reprise_control_plane::HashedPrompt;
use reprise_proto::{GenerateRequest, Sampling};
use reprise_telemetry::Span;
use reprise_text::TextStream;

use super::losses::Losses;
use super::plan::Plan;
use crate::cluster::ReplicaPool;
use crate::error::ApiError;
use crate::gateway::Caller;
use crate::model::Model;
use crate::reply::unix_time;
use crate::request::{Request, Settings};

/// Its choices are numbered through all its prompts: those of the first, then those of the second.
pub struct Job {
    pub request_id: String,
    pub caller: Caller,
    pub span: Span,
    pub created: u64,
    pub settings: Settings,
    pub context_size: u32,
    pub(super) pool: Arc<ReplicaPool>,
    /// With nothing in it yet. Each choice takes a clone.
    pub(super) text: TextStream,
    pub(super) plan: Plan,
    /// How long it waits for a worker when there is none.
    pub(super) patience: Duration,
    losses: Mutex<Losses>,
    prompts: Vec<HashedPrompt>,
    namespace: Vec<u8>,
    sampling: Sampling,
}

impl Job {
    /// Takes time in proportion to the prompts: keep it off the async threads.
    pub fn prepare(
        pool: Arc<ReplicaPool>,
        request_id: String,
        caller: Caller,
        salt: Option<&str>,
        request: Request,
        patience: Duration,
    ) -> Result<Self, ApiError> {
        let Request { prompts, settings } = pool.model.fit(request)?;
        let context_size = pool.context_size().ok_or_else(|| ApiError::unavailable("no worker is ready"))?;
        let (namespace, sampling) = (caller.namespace(salt), pool.model.sampling(&settings.sampling)?);
        let prompts = prompts.iter().map(|prompt| match pool.model.encode(prompt, &namespace)? {
            prompt if fits(&prompt, context_size) => Ok(prompt),
            prompt => Err(ApiError::context_exceeded(prompt.tokens().len(), context_size)),
        });
        let prompts = prompts.collect::<Result<Vec<_>, _>>()?;
        let plan = Plan::new(&settings.shape, &pool.model, prompts[0].tokens())?;
        let (created, text) = (unix_time(), TextStream::new(settings.stops.clone()));
        Ok(Self {
            request_id,
            caller,
            span: Span::default(),
            created,
            settings,
            context_size,
            pool,
            text,
            plan,
            patience,
            losses: Mutex::default(),
            prompts,
            namespace,
            sampling,
        })
    }

    pub fn model(&self) -> &Model {
        &self.pool.model
    }

    pub fn choices(&self) -> usize {
        self.prompts.len() * self.settings.choices
    }

    /// Each prompt counts once, however many choices it has.
    pub fn prompt_tokens(&self) -> usize {
        self.prompts.iter().map(|prompt| prompt.tokens().len()).sum()
    }

    pub fn prompt(&self, choice: usize) -> &HashedPrompt {
        &self.prompts[choice / self.settings.choices]
    }

    /// The first choice of each prompt evaluates it, and the others find it cached.
    pub(super) fn leads(&self, choice: usize) -> bool {
        choice.is_multiple_of(self.settings.choices)
    }

    pub(super) fn losses(&self) -> MutexGuard<'_, Losses> {
        self.losses.lock().expect("no holder of the lock panics")
    }

    /// For any replica, to go on after the `generated` tokens.
    pub(super) fn call(&self, choice: usize, generated: &[u32]) -> GenerateRequest {
        let (settings, leads) = (&self.settings, self.leads(choice) && generated.is_empty());
        // With a seed, a prompt gets the same replies in a batch as alone.
        let draws = if settings.sampling.seed.is_some() { choice % settings.choices } else { choice };
        GenerateRequest {
            source: None,
            request_id: self.request_id.clone(),
            replica: 0,
            namespace: self.namespace.clone(),
            tenant: self.caller.tenant.id.0,
            weight: self.caller.tenant.terms.weight.get().into(),
            prompt: [self.prompt(choice).tokens(), generated].concat(),
            generated_tokens: generated.len() as u32,
            max_tokens: settings.max_tokens.map(|limit| limit.saturating_sub(generated.len() as u32)),
            sampling: Some(Sampling { choice: draws as u32, ..self.sampling.clone() }),
            top_logprobs: settings.top_logprobs,
            grammar: self.plan.grammar.clone(),
            ignore_eos: settings.ignore_eos,
            skip_cache: leads && !settings.cache_prompt,
            report_progress: leads && settings.stream && settings.return_progress,
            logprobs_after_stages: settings.post_sampling_probs,
        }
    }
}

pub fn fits(prompt: &HashedPrompt, context_size: u32) -> bool {
    prompt.tokens().len() < context_size as usize
}
