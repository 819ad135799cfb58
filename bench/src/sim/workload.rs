//! Turns a trace into arrivals at a chosen rate, and those into tokens.
//!
//! A trace with times is played faster or slower. A trace of sessions is played by starting them more
//! or less often, and each waits for its replies.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::trace::{Request, Trace};

/// A recorded trace is played once at a time for this many workers, so that larger clusters get more
/// users rather than hastier ones.
const WORKERS_PER_COPY: usize = 8;
const MIN_REQUESTS_PER_WORKER: usize = 500;
/// The share of a run that fills the caches and is not measured.
const WARM_UP: f64 = 0.25;
/// As in kv-cache-tester. Some recorded pauses are an hour long.
const MAX_THINK_TIME: Duration = Duration::from_secs(60);
/// A run lasts this many average sessions, whose replies are guessed to come at this pace.
const SESSION_LENGTHS: f64 = 3.0;
const SECONDS_PER_REPLY_TOKEN: f64 = 0.03;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Half {
    First,
    Second,
}

#[derive(Clone)]
pub struct Workload {
    block_tokens: usize,
    /// Each session's turns lie together.
    requests: Vec<Request>,
    /// By block: whether several sessions have it, and so every playing of them does.
    is_common: Vec<bool>,
    /// Off, no prompt has anything in common with another.
    pub shares: bool,
}

/// One playing of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival {
    pub at: Duration,
    request: usize,
    /// Playings share only common blocks.
    playing: u32,
}

pub struct Schedule {
    /// In order. Later turns of sessions are not among them.
    pub arrivals: Vec<Arrival>,
    /// What arrives before this is not measured, and nothing arrives after it.
    pub measured: std::ops::Range<Duration>,
}

impl Workload {
    pub fn new(trace: &Trace, half: Option<Half>) -> Option<Self> {
        let mut requests = trace.requests.clone();
        requests.sort_by_key(session);
        let middle = match requests.last().and_then(session) {
            Some(last) => requests.partition_point(|request| session(request) < Some(last.div_ceil(2))),
            None => requests.len() / 2,
        };
        match half {
            Some(Half::First) => requests.truncate(middle),
            Some(Half::Second) => drop(requests.drain(..middle)),
            None => {}
        }
        let blocks = *requests.iter().flat_map(|request| &request.blocks).max()? as usize + 1;
        let (mut owners, mut is_common) = (vec![None; blocks], vec![false; blocks]);
        for request in &requests {
            for &block in &request.blocks {
                let owner = *owners[block as usize].get_or_insert(session(request));
                is_common[block as usize] |= owner != session(request);
            }
        }
        Some(Self { block_tokens: trace.block_tokens, requests, is_common, shares: true })
    }

    pub fn requests(&self) -> &[Request] {
        &self.requests
    }

    pub fn schedule(&self, rate: f64, workers: usize, seed: u64) -> Schedule {
        let (mut random, least) = (StdRng::seed_from_u64(seed), MIN_REQUESTS_PER_WORKER * workers);
        let (mut arrivals, seconds) = match self.requests[0].turn {
            Some(_) => self.start_sessions(rate, least, &mut random),
            None => self.replay(rate, least, workers.div_ceil(WORKERS_PER_COPY), &mut random),
        };
        arrivals.sort_by_key(|arrival| arrival.at);
        let end = Duration::from_secs_f64(seconds);
        Schedule { arrivals, measured: end.mul_f64(WARM_UP)..end }
    }

    /// Every request once, at its own time.
    pub fn as_recorded(&self) -> Schedule {
        let arrival =
            |(request, recorded): (_, &Request)| Arrival { at: recorded.arrival, request, playing: 0 };
        let arrivals = self.requests.iter().enumerate().map(arrival).collect();
        Schedule { arrivals, measured: Duration::ZERO..Duration::MAX }
    }

    /// The next turn of the session, if its reply to `arrival` ends `now`.
    pub fn follow_up(&self, arrival: Arrival, now: Duration) -> Option<Arrival> {
        let (request, own) = (arrival.request + 1, session(&self.requests[arrival.request])?);
        let turn = self.requests.get(request)?.turn.filter(|turn| turn.session == own)?;
        Some(Arrival { at: now + turn.think_time.min(MAX_THINK_TIME), request, ..arrival })
    }

    /// One token for each `scale` of the prompt's, named after the block in which those end.
    pub fn prompt(&self, arrival: Arrival, scale: usize) -> Vec<u32> {
        let request = &self.requests[arrival.request];
        let length = request.prompt_tokens.div_ceil(scale);
        let first_own = arrival.playing.wrapping_add(1).wrapping_mul(self.is_common.len() as u32);
        if !self.shares {
            let all = self.requests.len() as u32;
            return vec![arrival.playing.wrapping_mul(all).wrapping_add(arrival.request as u32); length];
        }
        let mut tokens = Vec::with_capacity(length);
        for (&block, count) in request.blocks.iter().zip(1..) {
            let token = if self.is_common[block as usize] { block } else { first_own.wrapping_add(block) };
            let end = if count == request.blocks.len() { length } else { count * self.block_tokens / scale };
            tokens.resize(end, token);
        }
        tokens
    }

    /// The first token comes with the prompt, and each later one stands for `scale`. Rounding is even
    /// over the requests.
    pub fn reply_tokens(&self, arrival: Arrival, scale: usize) -> usize {
        1 + (self.requests[arrival.request].reply_tokens - 1 + arrival.request % scale) / scale
    }

    /// Each copy starts at its own point of the trace, and goes round it as new users.
    fn replay(&self, rate: f64, least: usize, copies: usize, random: &mut StdRng) -> (Vec<Arrival>, f64) {
        let laps = least.div_ceil(self.requests.len() * copies);
        let lap_seconds = (self.requests.len() * copies) as f64 / rate;
        let (phases, mut arrivals) = (self.phases(), Vec::new());
        for copy in 0..copies {
            let start =
                if copy == 0 { 0.0 } else { (copy as f64 + random.random::<f64>() / 2.0) / copies as f64 };
            for lap in 0..=laps {
                let playing = (copy * (laps + 1) + lap) as u32;
                let times = phases.iter().map(|phase| lap as f64 + phase - start).enumerate();
                let due = times.filter(|(_, time)| (0.0..laps as f64).contains(time));
                arrivals.extend(due.map(|(request, time)| Arrival {
                    at: Duration::from_secs_f64(time * lap_seconds),
                    request,
                    playing,
                }));
            }
        }
        (arrivals, laps as f64 * lap_seconds)
    }

    /// When each request comes, from 0 to 1. Those stamped alike are spread out up to the next stamp,
    /// since a trace's clock may tick only every few seconds.
    fn phases(&self) -> Vec<f64> {
        let groups = Vec::from_iter(self.requests.chunk_by(|a, b| a.arrival == b.arrival));
        let mut stamps = Vec::from_iter(groups.iter().map(|group| group[0].arrival.as_secs_f64()));
        let (first, last) = (stamps[0], stamps[stamps.len() - 1]);
        let tick = if stamps.len() > 1 { (last - first) / (stamps.len() - 1) as f64 } else { 1.0 };
        stamps.push(last + tick);
        let phases = groups.iter().zip(stamps.windows(2)).flat_map(|(group, stamps)| {
            let gap = (stamps[1] - stamps[0]) / group.len() as f64;
            (0..group.len())
                .map(move |index| (stamps[0] + index as f64 * gap - first) / (last + tick - first))
        });
        phases.collect()
    }

    /// Each round plays every session once, at random times.
    fn start_sessions(&self, rate: f64, least: usize, random: &mut StdRng) -> (Vec<Arrival>, f64) {
        let is_first = |&index: &usize| {
            index == 0 || session(&self.requests[index - 1]) != session(&self.requests[index])
        };
        let firsts = Vec::from_iter((0..self.requests.len()).filter(is_first));
        let turn_seconds = self.requests.iter().map(|request| {
            let think_time = request.turn.map_or(Duration::ZERO, |turn| turn.think_time.min(MAX_THINK_TIME));
            think_time.as_secs_f64() + request.reply_tokens as f64 * SECONDS_PER_REPLY_TOKEN
        });
        let session_seconds = turn_seconds.sum::<f64>() / firsts.len() as f64;
        let seconds = (SESSION_LENGTHS * session_seconds).max(least as f64 / rate);
        let round_seconds = self.requests.len() as f64 / rate;
        let mut arrivals = Vec::new();
        for round in 0..(seconds / round_seconds).ceil() as usize {
            for &request in &firsts {
                let at = Duration::from_secs_f64((round as f64 + random.random::<f64>()) * round_seconds);
                arrivals.push(Arrival { at, request, playing: arrivals.len() as u32 });
            }
        }
        arrivals.retain(|arrival| arrival.at.as_secs_f64() < seconds);
        (arrivals, seconds)
    }
}

fn session(request: &Request) -> Option<usize> {
    request.turn.map(|turn| turn.session)
}
