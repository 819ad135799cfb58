//! The loop of one replica: take requests, plan a step, run it, sample, advertise.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reprise_engine::Engine;
use reprise_proto::{Figures, Owner};
use tokio::sync::mpsc;
use tonic::Status;

use crate::advertiser::Advertiser;
use crate::cache::{Cache, CacheChunk, Chore, Item, Namespace, Speeds};
use crate::mailbox::{Call, stopped};
use crate::record::Trace;
use crate::reply::Reply;
use crate::sampler::{Logits, Sampler};
use crate::scheduler::{Scheduler, Step, Tenant};
use crate::tiers::{WriteBehind, not_cached};
use crate::watchdog::Watchdog;

pub struct Job {
    pub tenant: Tenant,
    pub namespace: Namespace,
    pub prompt: Vec<u32>,
    pub skip_cache: bool,
    pub reply: Reply,
    pub trace: Trace,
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
    pub speeds: Speeds,
    pub write_behind: Option<WriteBehind>,
    pub watchdog: Watchdog,
    /// Owners of whom nothing may stay cached.
    pub retired: HashSet<Owner>,
    is_leaving: bool,
    /// Met outside a step.
    failure: Option<reprise_engine::Error>,
}

impl Replica {
    pub fn new(
        index: usize,
        engine: Box<dyn Engine>,
        is_on_gpu: bool,
        scheduler: Scheduler<Reply>,
        speeds: Speeds,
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
            speeds,
            write_behind: None,
            watchdog: Watchdog::default(),
            retired: HashSet::new(),
            is_leaving: false,
            failure: None,
        };
        replica.advertise();
        replica
    }

    /// Returns when its last mailbox is dropped. After an error the pages cannot be trusted.
    pub fn run(mut self, mut calls: mpsc::Receiver<Call>) -> reprise_engine::Result<()> {
        loop {
            if self.scheduler.is_idle() {
                self.watchdog.rest();
                let Some(call) = calls.blocking_recv() else { return Ok(()) };
                self.watchdog.begin(0, Instant::now());
                call(&mut self);
            }
            for _ in 0..calls.len() {
                calls.try_recv().into_iter().for_each(|call| call(&mut self));
            }
            self.failure.take().map_or(Ok(()), Err)?;
            self.scheduler.cancel(Reply::is_cancelled);
            self.step()?;
            self.scheduler.cache.purge(&self.retired);
            do_chores(&mut *self.engine, self.scheduler.cache.take_chores())?;
            self.advertise();
            let trails = self.scheduler.cache.take_trails();
            if let Some(write_behind) = &self.write_behind {
                trails.for_each(|trail| write_behind.offer(trail));
            }
        }
    }

    pub fn cache(&mut self) -> &mut Cache {
        &mut self.scheduler.cache
    }

    /// Copies `items` of the position at the end of `tokens` into `out`, end to end.
    pub fn read(
        &mut self,
        namespace: &Namespace,
        tokens: &[u32],
        items: &[Item],
        mut out: &mut [u8],
    ) -> Result<(), Status> {
        let shape = self.engine.shape();
        let storage = self.engine.storage().ok_or_else(not_cached)?;
        let ids = self.scheduler.cache.locate(namespace, tokens, items).ok_or_else(not_cached)?;
        let read = items.iter().zip(ids).try_for_each(|(item, id)| {
            let own = out.split_off_mut(..shape.bytes(item.pool)).expect("room for every item");
            storage.read_item(item.pool, id, item.tokens_in_page(), own)
        });
        self.survive(read)
    }

    pub fn write(
        &mut self,
        namespace: &Namespace,
        tokens: &[u32],
        cache_chunk: &CacheChunk,
        mut bytes: &[u8],
    ) -> Result<(), Status> {
        let shape = self.engine.shape();
        self.engine.storage().ok_or_else(|| Status::unimplemented("the backend cannot take pages in"))?;
        let no_room = || Status::resource_exhausted("running requests leave no room");
        let ids = self.cache().receive(namespace, tokens, cache_chunk).ok_or_else(no_room)?;
        let written = do_chores(&mut *self.engine, self.scheduler.cache.take_chores()).and_then(|()| {
            let storage = self.engine.storage().expect("it had one above");
            cache_chunk.items.iter().zip(ids).try_for_each(|(item, id)| {
                storage.write_item(
                    item.pool,
                    id,
                    bytes.split_off(..shape.bytes(item.pool)).expect("bytes for every item"),
                )
            })
        });
        self.survive(written)
    }

    fn survive(&mut self, outcome: reprise_engine::Result<()>) -> Result<(), Status> {
        outcome.map_err(|error| {
            self.failure = Some(error);
            stopped()
        })
    }

    pub fn submit(&mut self, job: Job) {
        if self.is_leaving {
            return job.reply.hand_back();
        }
        self.scheduler.submit_for(job.tenant, job.reply, job.namespace, job.prompt, job.skip_cache);
    }

    /// Gives every request back to its router, now and from now on. What they evaluated stays cached.
    pub fn hand_back(&mut self) {
        self.is_leaving = true;
        self.scheduler.cancel(|reply| {
            reply.hand_back();
            true
        });
    }

    fn step(&mut self) -> reprise_engine::Result<()> {
        self.scheduler.plan(&mut self.step);
        if self.scheduler.is_idle() {
            return Ok(());
        }
        let started = Instant::now();
        self.watchdog.begin(self.step.batch.tokens().len(), started);
        self.scheduler
            .running_mut()
            .for_each(|(sequence, done)| Reply::mark_running(sequence, done, started));
        do_chores(&mut *self.engine, self.step.chores.drain(..))?;
        let vocab_size = self.engine.shape().vocab_size;
        let selected;
        let rows: Vec<_> = if self.is_on_gpu {
            // Grammars compute their masks while the GPU works.
            self.engine.start(&self.step.batch)?;
            let replies = self.scheduler.sampling_mut().enumerate();
            let (choices, reports): (Vec<_>, Vec<_>) =
                replies.map(|(row, sequence)| sequence.owner.selections(row)).unzip();
            let selections = Vec::from_iter(choices.into_iter().chain(reports.iter().flatten().copied()));
            selected = self.engine.select(&selections)?;
            let (choices, mut reported) = (&selected[..reports.len()], selected[reports.len()..].iter());
            let rows = choices.iter().zip(reports);
            rows.map(|(choices, report)| Logits::selected(choices, report.and_then(|_| reported.next())))
                .collect()
        } else {
            self.engine.forward(&self.step.batch)?.chunks_exact(vocab_size).map(Logits::All).collect()
        };
        let tally = self
            .scheduler
            .finish_step(|sequence, row| Reply::advance(sequence, rows[row], &mut self.sampler));
        self.measure_speed(started.elapsed());
        self.note(|figures| {
            figures.prefill_tokens += tally.prefilled as u64;
            figures.decode_tokens += tally.decoded as u64;
            figures.drafted_tokens += tally.drafted as u64;
            figures.accepted_tokens += tally.accepted as u64;
            figures.busy_seconds += started.elapsed().as_secs_f64();
        });
        Ok(())
    }

    fn measure_speed(&mut self, elapsed: Duration) {
        let tokens = self.step.batch.tokens().len();
        self.watchdog.measure(tokens, elapsed);
        self.speeds.measure(tokens, elapsed);
    }

    pub fn note(&self, change: impl FnOnce(&mut Figures)) {
        self.advertiser.note(self.index, change);
    }

    fn advertise(&mut self) {
        let bytes = self.scheduler.cache.bytes();
        self.note(|figures| (figures.memory_used_bytes, figures.memory_capacity_bytes) = bytes);
        let load = self.scheduler.load(self.speeds);
        self.advertiser.publish(self.index, self.scheduler.cache.take_changes(), load);
    }
}

fn do_chores(engine: &mut dyn Engine, mut chores: impl Iterator<Item = Chore>) -> reprise_engine::Result<()> {
    chores.try_for_each(|chore| match chore {
        Chore::Copy { pool, from, to, tokens } => engine.copy(pool, from, to, tokens),
        Chore::Discard(pool, id) => engine.discard(pool, id),
    })
}
