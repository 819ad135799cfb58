//! One request's run: all its choices at once, with each prompt evaluated only for the first of its own.

mod choice;
mod job;
mod lines;
mod losses;
mod parts;
mod plan;
mod relay;

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};

use crate::drain::Admission;
use crate::error::ApiError;
use crate::gateway::{Caller, Meter};
use crate::log::RequestLog;
use crate::reply::{Output, Work};
use choice::Choice;
pub use job::Job;

/// Dropping it cancels the work.
pub struct Generation {
    job: Arc<Job>,
    running: FuturesUnordered<BoxFuture<'static, (Result<Output, ApiError>, Choice)>>,
    /// For each prompt, that of each choice that has begun.
    work: Vec<Vec<Work>>,
    log: RequestLog,
    admission: Admission,
    caller: Caller,
    meter: Meter,
}

impl Generation {
    pub fn new(job: Arc<Job>, log: RequestLog, admission: Admission, meter: Meter) -> Self {
        let caller = job.caller.clone();
        let mut generation = Self {
            job: job.clone(),
            running: FuturesUnordered::new(),
            work: Vec::new(),
            log,
            admission,
            caller,
            meter,
        };
        for index in (0..job.choices()).filter(|&index| job.leads(index)) {
            let choice = Choice::new(job.clone(), index);
            generation.work.push(vec![choice.work.clone()]);
            generation.resume(choice);
        }
        generation
    }

    /// The next output, and whose it is. `None` once every choice has ended, or after an error.
    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<(usize, Output), ApiError>> {
        loop {
            let (output, choice) = tokio::select! {
                biased;
                error = self.admission.revoked(), if !self.running.is_empty() => return Some(Err(self.fail(error))),
                error = self.caller.revoked(), if !self.running.is_empty() => return Some(Err(self.fail(error))),
                next = self.running.next() => next?,
            };
            let index = choice.index;
            self.record(&choice, &output);
            let output = match output {
                Ok(output) => output,
                Err(error) => return Some(Err(self.fail(error))),
            };
            self.meter.charge(&self.log.work);
            match &output {
                Output::End(ending) if self.running.is_empty() => self.log.outcome = ending.finish.reason(),
                Output::End(_) => {}
                Output::Progress(progress) if progress.processed == progress.total => {
                    self.start_followers(&choice);
                    self.resume(choice);
                    if !(self.job.settings.return_progress && self.job.leads(index)) {
                        continue;
                    }
                }
                _ => self.resume(choice),
            }
            return Some(Ok((index, output)));
        }
    }

    /// Of all choices together.
    pub fn work(&self) -> &Work {
        &self.log.work
    }

    /// Cancels the work, and has `error` logged as its outcome.
    pub fn fail(&mut self, error: ApiError) -> ApiError {
        self.log.outcome = error.code;
        self.running.clear();
        if error.status.is_server_error() && self.log.work.generated_tokens == 0 {
            self.meter.waive();
        }
        error
    }

    fn resume(&self, mut choice: Choice) {
        self.running.push(Box::pin(async move { (choice.next().await, choice) }));
    }

    fn start_followers(&mut self, leader: &Choice) {
        let each = self.job.settings.choices;
        for offset in self.work[leader.index / each].len()..each {
            let follower = leader.follower(leader.index + offset);
            self.work[leader.index / each].push(follower.work.clone());
            self.resume(follower);
        }
    }

    fn record(&mut self, choice: &Choice, output: &Result<Output, ApiError>) {
        let each = self.job.settings.choices;
        let work = &mut self.work[choice.index / each][choice.index % each];
        self.log.observe(output.as_ref().ok(), self.job.leads(choice.index), work, &choice.work);
        work.clone_from(&choice.work);
        let prompts =
            self.work.iter().filter_map(|choices| choices.iter().cloned().reduce(Work::with_choice));
        self.log.work = prompts.reduce(Work::with_prompt).unwrap_or_default();
    }
}
