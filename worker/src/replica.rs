//! The loop of one replica: take requests, plan a step, run it, sample, advertise.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reprise_engine::Engine;
use reprise_proto::Load;
use tokio::sync::mpsc;

use crate::advertiser::Advertiser;
use crate::cache::{Chore, Namespace};
use crate::reply::Reply;
use crate::sampler::{Logits, Sampler};
use crate::scheduler::{Scheduler, Step};

/// Shorter steps say more about memory bandwidth than about the speed of prefill.
const MIN_TOKENS_TO_MEASURE: usize = 64;
const SPEED_SMOOTHING: f32 = 0.2;

pub struct Job {
    pub namespace: Namespace,
    pub prompt: Vec<u32>,
    pub skip_cache: bool,
    pub reply: Reply,
}

pub struct Replica {
    index: usize,
    engine: Box<dyn Engine>,
    /// Elsewhere the logits are at hand, and the sampler picks from them faster than from a shortlist.
    is_on_gpu: bool,
    scheduler: Scheduler<Reply>,
    advertiser: Arc<Advertiser>,
    sampler: Sampler,
    step: Step,
    prefill_tokens_per_second: Option<f32>,
}

impl Replica {
    pub fn new(
        index: usize,
        engine: Box<dyn Engine>,
        is_on_gpu: bool,
        scheduler: Scheduler<Reply>,
        advertiser: Arc<Advertiser>,
    ) -> Self {
        let (sampler, step) = Default::default();
        let mut replica = Self {
            index,
            engine,
            is_on_gpu,
            scheduler,
            advertiser,
            sampler,
            step,
            prefill_tokens_per_second: None,
        };
        replica.advertise();
        replica
    }

    /// Returns when the worker is dropped. After an error the pages cannot be trusted.
    pub fn run(mut self, mut jobs: mpsc::Receiver<Job>) -> reprise_engine::Result<()> {
        while let Some(job) = jobs.blocking_recv() {
            self.submit(job);
            while !self.scheduler.is_idle() {
                while let Ok(job) = jobs.try_recv() {
                    self.submit(job);
                }
                self.scheduler.cancel(Reply::is_cancelled);
                self.step()?;
                self.advertise();
            }
        }
        Ok(())
    }

    fn submit(&mut self, job: Job) {
        self.scheduler.submit(job.reply, job.namespace, job.prompt, job.skip_cache);
    }

    fn step(&mut self) -> reprise_engine::Result<()> {
        self.scheduler.plan(&mut self.step);
        if self.scheduler.is_idle() {
            return Ok(());
        }
        let started = Instant::now();
        self.scheduler
            .running_mut()
            .for_each(|(sequence, done)| Reply::mark_running(sequence, done, started));
        for chore in &self.step.chores {
            match *chore {
                Chore::Copy { pool, from, to, tokens } => self.engine.copy(pool, from, to, tokens)?,
                Chore::Discard(pool, id) => self.engine.discard(pool, id)?,
            }
        }
        let vocab_size = self.engine.shape().vocab_size;
        let shortlist = self
            .scheduler
            .running_mut()
            .try_fold(1, |longest, (sequence, _)| Some(sequence.owner.shortlist_length()?.max(longest)))
            .filter(|_| self.is_on_gpu);
        let rows: &mut dyn Iterator<Item = Logits<'_>> = match shortlist {
            Some(length) => {
                &mut self.engine.forward_top(&self.step.batch, length)?.iter().map(|top| Logits::Top(top))
            }
            None => &mut self.engine.forward(&self.step.batch)?.chunks_exact(vocab_size).map(Logits::All),
        };
        self.scheduler.finish_step(|sequence| {
            let logits = rows.next().expect("the batch asked for this sequence's logits");
            Reply::advance(sequence, logits, &mut self.sampler)
        });
        self.measure_speed(started.elapsed());
        Ok(())
    }

    fn measure_speed(&mut self, elapsed: Duration) {
        let tokens = self.step.batch.tokens().len();
        if tokens >= MIN_TOKENS_TO_MEASURE {
            let speed = tokens as f32 / elapsed.as_secs_f32();
            let average = self.prefill_tokens_per_second.get_or_insert(speed);
            *average += SPEED_SMOOTHING * (speed - *average);
        }
    }

    fn advertise(&mut self) {
        let prefill_tokens_per_second = self.prefill_tokens_per_second.unwrap_or(0.0);
        let load = Load { prefill_tokens_per_second, ..self.scheduler.load() };
        self.advertiser.publish(self.index, self.scheduler.take_cache_changes(), load);
    }
}
