//! Routers and workers under virtual time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reprise_proto::Advertisement;

use super::hardware::Hardware;
use super::outcome::{Limits, Outcome, Record};
use super::rules::{Own, RivalRouter, Router, Rule};
use super::worker::{Fetch, Job, Progress, Worker, hashed};
use super::workload::{Arrival, Schedule, Workload};

/// A replica takes a request in when its step ends, and reports it when the next one has.
const STEPS_UNTIL_REPORTED: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub struct Cluster {
    pub hardware: Hardware,
    pub workers: usize,
    /// Each request goes to one at random.
    pub routers: usize,
    pub rule: Rule,
    /// Whether workers pull state from each other.
    pub peers: bool,
    pub seed: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    StepEnds { worker: usize },
    FetchEnds { worker: usize },
    Reports { worker: usize },
    Arrives(Arrival),
}

struct Run<'a> {
    cluster: &'a Cluster,
    workload: &'a Workload,
    now: Duration,
    events: BinaryHeap<Reverse<(Duration, Event)>>,
    routers: Vec<Box<dyn Router>>,
    workers: Vec<Worker>,
    /// For each worker, the jobs that await its link. The first is being fetched.
    fetches: Vec<VecDeque<Job>>,
    random: StdRng,
    outcome: Outcome,
}

impl Cluster {
    /// Stops early once more than `max_misses` measured requests have missed the `limits`.
    pub fn run(&self, workload: &Workload, schedule: Schedule, limits: Limits, max_misses: usize) -> Outcome {
        let workers = Vec::from_iter((0..self.workers).map(|_| Worker::new(self.hardware)));
        let snapshot = workers[0].snapshot();
        let mut run = Run {
            cluster: self,
            workload,
            now: Duration::ZERO,
            events: BinaryHeap::new(),
            routers: (0..self.routers).map(|_| self.router(&snapshot)).collect(),
            fetches: workers.iter().map(|_| VecDeque::new()).collect(),
            workers,
            random: StdRng::seed_from_u64(self.seed),
            outcome: Outcome::new(schedule.measured, limits, self.hardware.scale),
        };
        let mut arrivals = schedule.arrivals.into_iter().peekable();
        while run.outcome.misses <= max_misses {
            let next_event = run.events.peek().map_or(Duration::MAX, |Reverse((at, _))| *at);
            let arrival = arrivals.next_if(|arrival| arrival.at < next_event);
            let arrival = arrival.map(|arrival| Reverse((arrival.at, Event::Arrives(arrival))));
            let Some(Reverse((at, event))) = arrival.or_else(|| run.events.pop()) else {
                run.outcome.is_complete = true;
                break;
            };
            run.now = at;
            match event {
                Event::Arrives(arrival) => run.route(arrival),
                Event::StepEnds { worker } => run.finish_step(worker),
                Event::FetchEnds { worker } => run.finish_fetch(worker),
                Event::Reports { worker } => run.advertise(worker),
            }
        }
        run.outcome
    }

    /// `snapshot` is that of an empty worker.
    fn router(&self, snapshot: &Advertisement) -> Box<dyn Router> {
        match self.rule {
            Rule::Reprise => {
                Box::new(Own::new(self.workers, self.hardware.slots as u32, self.peers, snapshot))
            }
            Rule::Rival(rival) => Box::new(RivalRouter::new(rival, self.workers, snapshot)),
        }
    }
}

impl Run<'_> {
    fn after(&mut self, delay: Duration, event: Event) {
        self.events.push(Reverse((self.now + delay, event)));
    }

    fn route(&mut self, arrival: Arrival) {
        let scale = self.cluster.hardware.scale;
        let prompt = hashed(self.workload.prompt(arrival, scale));
        let reply_tokens = self.workload.reply_tokens(arrival, scale);
        let (id, router) = (self.outcome.records.len(), self.random.random_range(0..self.routers.len()));
        self.outcome.records.push(Record::new(arrival, router, prompt.tokens().len(), reply_tokens));
        let Some(placement) = self.routers[router].route(id, &prompt, self.now) else {
            return self.outcome.judge(id);
        };
        let (worker, source) = (placement.worker, placement.source.filter(|_| self.cluster.peers));
        let job = Job { id, prompt, reply_tokens, source, fetched: None };
        if self.offers(worker, &job).next().is_none() {
            return self.submit(worker, job);
        }
        self.fetches[worker].push_back(job);
        if self.fetches[worker].len() == 1 {
            self.start_fetch(worker);
        }
    }

    /// What is worth fetching, with the peer that has it. Deepest first, and the disk before a peer.
    fn offers(&self, worker: usize, job: &Job) -> impl Iterator<Item = (Option<usize>, Fetch)> + use<> {
        let worker = &self.workers[worker];
        let on_disk = worker.on_disk(&job.prompt, job.prompt.last_position());
        let peer = job.source.filter(|&(_, position)| position > on_disk).map(|(peer, at)| (Some(peer), at));
        let offers = [peer, (on_disk > 0).then_some((None, on_disk))];
        let consider = |(peer, position)| Some((peer, worker.consider(&job.prompt, position)?));
        offers.map(|offer| offer.and_then(consider)).into_iter().flatten()
    }

    fn start_fetch(&mut self, worker: usize) {
        while let Some(mut job) = self.fetches[worker].pop_front() {
            let mut offers = self.offers(worker, &job);
            let is_there = |&(peer, fetch): &(Option<usize>, _)| {
                peer.is_none_or(|peer| self.workers[peer].export(&job.prompt, fetch))
            };
            let Some((_, fetch)) = offers.find(is_there) else {
                self.submit(worker, job);
                continue;
            };
            job.fetched = Some(fetch);
            self.fetches[worker].push_front(job);
            return self.after(self.cluster.hardware.transfer_time(fetch.bytes), Event::FetchEnds { worker });
        }
    }

    fn finish_fetch(&mut self, worker: usize) {
        let job = self.fetches[worker].pop_front().expect("a fetch was under way");
        self.submit(worker, job);
        self.start_fetch(worker);
    }

    fn submit(&mut self, worker: usize, job: Job) {
        self.workers[worker].submit(job);
        if self.workers[worker].step_seconds().is_none() {
            self.start_step(worker);
        }
        // A simulated step stands for several, and routers would not be left in the dark for all of them.
        if let scale @ 2.. = self.cluster.hardware.scale {
            let step_seconds = self.workers[worker].step_seconds().unwrap_or(0.0) / scale as f64;
            self.after(
                Duration::from_secs_f64(STEPS_UNTIL_REPORTED * step_seconds),
                Event::Reports { worker },
            );
        }
    }

    fn start_step(&mut self, worker: usize) {
        if let Some(duration) = self.workers[worker].start_step() {
            self.after(duration, Event::StepEnds { worker });
        }
    }

    fn finish_step(&mut self, worker: usize) {
        let mut progress = Vec::new();
        self.workers[worker].finish_step(self.now, &mut progress);
        for progress in progress {
            match progress {
                Progress::FirstToken { id, cached } => {
                    let record = &mut self.outcome.records[id];
                    (record.first_token, record.cached_tokens) = (Some(self.now), cached);
                    self.routers[record.router].prefilled(id);
                }
                Progress::Finished { id } => self.finish(id),
            }
        }
        self.advertise(worker);
        self.start_step(worker);
    }

    fn finish(&mut self, id: usize) {
        let record = &mut self.outcome.records[id];
        record.finished = Some(self.now);
        self.routers[record.router].finish(id, self.now);
        let next = self.workload.follow_up(record.arrival, self.now);
        if let Some(next) = next.filter(|next| next.at < self.outcome.measured.end) {
            self.events.push(Reverse((next.at, Event::Arrives(next))));
        }
        self.outcome.judge(id);
    }

    fn advertise(&mut self, worker: usize) {
        let message = self.workers[worker].advertise();
        self.routers.iter_mut().for_each(|router| router.advertise(worker, &message, self.now));
    }
}
