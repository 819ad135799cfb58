//! One replica: the real scheduler, cache and publisher, with the cost model in place of an engine.

use std::time::Duration;

use reprise_control_plane::{HashedPrompt, Publisher};
use reprise_proto::{Advertisement, PrefixHash};
use reprise_worker::cache::{Changes, Footprint, Namespace, Speeds};
use reprise_worker::scheduler::{Scheduler, Step};

use super::disk::Disk;
use super::hardware::{Hardware, MODEL_ID};

/// No prompt has it: traces do not say how a reply comes back in the next turn.
pub const REPLY_TOKEN: u32 = u32::MAX;
/// What ends while the disk is this far behind is not written.
const MAX_WRITE_LAG: Duration = Duration::from_secs(60);

pub fn hashed(tokens: Vec<u32>) -> HashedPrompt {
    HashedPrompt::new(PrefixHash::root(MODEL_ID, &[]), tokens)
}

pub struct Job {
    pub id: usize,
    pub prompt: HashedPrompt,
    pub reply_tokens: usize,
    /// Another worker that the router believes to hold more, and how much.
    pub source: Option<(usize, usize)>,
    /// Has arrived from a disk or a peer.
    pub fetched: Option<Fetch>,
}

#[derive(Clone, Copy)]
pub struct Fetch {
    first_page: usize,
    position: usize,
    pub bytes: usize,
}

/// What a step did for a request.
pub enum Progress {
    FirstToken { id: usize, cached: usize },
    Finished { id: usize },
}

pub struct Worker {
    hardware: Hardware,
    footprint: Footprint,
    namespace: Namespace,
    /// Each sequence's owner is its job's id and reply length.
    scheduler: Scheduler<(usize, usize)>,
    publisher: Publisher,
    step: Step,
    /// Of the step under way.
    step_seconds: Option<f64>,
    speeds: Speeds,
    disk: Option<Disk>,
    disk_busy_until: Duration,
    /// To be copied before the next step.
    copy_bytes: usize,
}

impl Worker {
    pub fn new(hardware: Hardware) -> Self {
        let footprint = hardware.footprint();
        Self {
            hardware,
            footprint,
            namespace: Namespace::default(),
            scheduler: hardware.scheduler(),
            publisher: Publisher::new(0),
            step: Step::default(),
            step_seconds: None,
            speeds: Speeds::new(hardware.transfer_bytes_per_second),
            disk: (hardware.disk_bytes > 0).then(|| Disk::new(footprint, hardware.disk_bytes)),
            disk_busy_until: Duration::ZERO,
            copy_bytes: 0,
        }
    }

    pub fn snapshot(&self) -> Advertisement {
        self.publisher.snapshot()
    }

    pub fn step_seconds(&self) -> Option<f64> {
        self.step_seconds
    }

    pub fn on_disk(&self, prompt: &HashedPrompt, limit: usize) -> usize {
        self.disk.as_ref().map_or(0, |disk| disk.deepest(prompt, limit))
    }

    /// What it would fetch to reach `position`, if that is worth it.
    pub fn consider(&self, prompt: &HashedPrompt, position: usize) -> Option<Fetch> {
        let local = self.scheduler.cache.find(&self.namespace, &prompt.tokens()[..position]).resumption;
        let first_page = self.footprint.first_page_to_fetch(local, position, self.speeds)?;
        Some(Fetch { first_page, position, bytes: self.footprint.bytes_to_fetch(first_page, position) })
    }

    /// Serves a peer's pull, unless the position has gone.
    pub fn export(&mut self, prompt: &HashedPrompt, fetch: Fetch) -> bool {
        let found = self.scheduler.cache.find(&self.namespace, &prompt.tokens()[..fetch.position]);
        let in_memory = found.resumption.position == fetch.position;
        self.copy_bytes += if in_memory { fetch.bytes } else { 0 };
        in_memory || self.on_disk(prompt, fetch.position) == fetch.position
    }

    /// A real replica takes it in when the step under way ends, but this one's step stands for several.
    pub fn submit(&mut self, job: Job) {
        job.fetched.inspect(|&fetch| self.receive(job.prompt.tokens(), fetch));
        let prompt = job.prompt.tokens().to_vec();
        self.scheduler.submit((job.id, job.reply_tokens), self.namespace.clone(), prompt, false);
    }

    /// Returns how long the step takes, unless there is nothing to do.
    pub fn start_step(&mut self) -> Option<Duration> {
        self.scheduler.plan(&mut self.step);
        self.step_seconds = (!self.scheduler.is_idle()).then(|| self.hardware.step_seconds(&self.step.batch));
        let copy_seconds = std::mem::take(&mut self.copy_bytes) as f64 * self.hardware.costs.copied_byte;
        self.step_seconds.map(|seconds| Duration::from_secs_f64(seconds + copy_seconds))
    }

    pub fn finish_step(&mut self, now: Duration, progress: &mut Vec<Progress>) {
        self.scheduler.finish_step(|sequence, _| {
            let ((id, reply_tokens), generated) = (sequence.owner, sequence.generated_tokens());
            if generated == 0 {
                progress.push(Progress::FirstToken { id, cached: sequence.resumption().position });
            }
            let goes_on = generated + 1 < reply_tokens;
            progress.extend((!goes_on).then_some(Progress::Finished { id }));
            goes_on.then_some(REPLY_TOKEN)
        });
        let seconds = self.step_seconds.take().expect("a step was under way");
        self.speeds.measure(self.step.batch.tokens().len(), Duration::from_secs_f64(seconds));
        self.write_behind(now);
    }

    pub fn advertise(&mut self) -> Advertisement {
        let Changes { mut added, mut removed } = self.scheduler.cache.take_changes();
        if let Some(disk) = &mut self.disk {
            added.append(&mut disk.changes.added);
            removed.append(&mut disk.changes.removed);
        }
        self.publisher.update(added, removed, self.scheduler.load(self.speeds))
    }

    fn receive(&mut self, prompt: &[u32], fetch: Fetch) {
        let (cache, tokens) = (&mut self.scheduler.cache, &prompt[..fetch.position]);
        let cache_chunks = self.footprint.chunks_of(fetch.bytes, fetch.first_page, fetch.position);
        if !cache_chunks
            .iter()
            .all(|cache_chunk| cache.receive(&self.namespace, tokens, cache_chunk).is_some())
        {
            cache.abandon(&self.namespace, tokens);
        }
        self.copy_bytes += fetch.bytes;
    }

    fn write_behind(&mut self, now: Duration) {
        let trails = self.scheduler.cache.take_trails();
        let Some(disk) = &mut self.disk else { return };
        for trail in trails {
            if self.disk_busy_until <= now + MAX_WRITE_LAG {
                let bytes = disk.write(&hashed(trail.tokens), &trail.anchors);
                self.disk_busy_until = self.disk_busy_until.max(now) + self.hardware.transfer_time(bytes);
                self.copy_bytes += bytes;
            }
        }
    }
}
