//! Sends requests at a pace until the time is up, and waits for the last of them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::arrivals::{self, Times};
use super::exchange::Sample;
use super::probe::Server;
use super::progress::Progress;
use super::scenario::{Conversation, Workload};
use super::tally::Tally;
use super::{Pace, Plan, Stop, metrics, timeline};
use crate::report::Run;

/// Keeps a closed loop from spinning on a server that refuses at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);
const OPEN_LOOP_CHATS: usize = 8;

pub async fn drive(server: &Arc<Server>, workload: Workload, plan: &Plan, pace: Pace, stop: Stop<'_>) -> Run {
    let interval = timeline::interval_for(plan.duration);
    let scraper = metrics::Scraper::start(server.endpoint.clone(), interval).await;
    let start = Instant::now();
    let (mut tally, progress) =
        (Tally::new(start, interval, plan.limits), Progress::new(plan.duration, pace));
    let trace_end = workload.times.iter().flatten().last().copied().unwrap_or_default();
    let (most_in_flight, mut times) = schedule(&workload, plan, pace);
    let open = plan.chats.unwrap_or(if times.is_some() { OPEN_LOOP_CHATS } else { most_in_flight });
    let mut chats = Chats { workload, waiting: VecDeque::new(), open };
    let mut in_flight = JoinSet::new();
    let mut due = times.as_mut().and_then(Iterator::next).map(|time| start + time);
    let (mut sent, mut sending_ended, mut was_stopped) = (0, None, false);
    while sending_ended.is_none() || !in_flight.is_empty() {
        let is_sending = sending_ended.is_none();
        tokio::select! {
            biased;
            () = stop.clone(), if is_sending => (sending_ended, was_stopped) = (Some(Instant::now()), true),
            Some(done) = in_flight.join_next() => {
                let (sample, chat): (Sample, _) = done.expect("a request's task does not panic");
                chats.waiting.extend(chat);
                tally.add(&sample);
                progress.show(tally.counts(), in_flight.len());
            }
            () = until(due), if is_sending && in_flight.len() < most_in_flight => {
                let is_over = times.is_none() && start.elapsed() >= plan.duration;
                let chat = if is_over { None } else { chats.next(in_flight.len()) };
                let mut has_more = false;
                if let Some(chat) = chat {
                    in_flight.spawn(play_turn(server.clone(), chat, due));
                    sent += 1;
                    due = times.as_mut().and_then(Iterator::next).map(|time| start + time);
                    has_more = due.is_some() == times.is_some() && Some(sent) != plan.requests;
                }
                sending_ended = (!has_more).then(Instant::now);
                progress.show(tally.counts(), in_flight.len());
            }
        }
    }
    // An open loop's span is its schedule's, however early or late the last request went out.
    let offered_for = match pace {
        _ if was_stopped => sending_ended.map(|end| end - start),
        Pace::Users(_) => None,
        Pace::Rate(rate) => {
            Some(Duration::from_secs_f64(plan.duration.as_secs_f64().min(sent as f64 / rate)))
        }
        Pace::Recorded => Some(plan.duration.min(due.map_or(trace_end, |due| due - start))),
    };
    let mut run = tally.finish(offered_for.filter(|_| times.is_some()));
    run.timeline.server = scraper.finish(start).await;
    run
}

/// How many requests may be in progress, and for an open loop their times.
fn schedule(workload: &Workload, plan: &Plan, pace: Pace) -> (usize, Option<Times>) {
    let times = match (pace, workload.times.clone()) {
        (Pace::Users(users), _) => return (users, None),
        (Pace::Rate(rate), None) => {
            arrivals::at_rate(plan.arrivals, rate, plan.duration, plan.requests, plan.seed.into())
        }
        (Pace::Rate(rate), Some(times)) => arrivals::recorded(times, Some(rate), plan.duration),
        (Pace::Recorded, times) => arrivals::recorded(times.unwrap_or_default(), None, plan.duration),
    };
    (plan.max_in_flight, Some(times))
}

async fn until(due: Option<Instant>) {
    // Even a sleep that is overdue waits for the timer's next tick.
    if let Some(due) = due.filter(|&due| due > Instant::now()) {
        sleep_until(due).await;
    }
}

/// Gives the conversation back if it has another turn.
async fn play_turn(
    server: Arc<Server>,
    mut chat: Box<dyn Conversation>,
    due: Option<Instant>,
) -> (Sample, Option<Box<dyn Conversation>>) {
    let (messages, max_tokens) = chat.turn();
    let sample = server.send(messages, max_tokens, due).await;
    if sample.outcome.is_err() && due.is_none() {
        sleep(PAUSE_AFTER_FAILURE).await;
    }
    let goes_on = sample.outcome.as_ref().is_ok_and(|reply| chat.advance(reply));
    (sample, goes_on.then_some(chat))
}

/// The conversations under way, which take turns.
struct Chats {
    workload: Workload,
    waiting: VecDeque<Box<dyn Conversation>>,
    open: usize,
}

impl Chats {
    fn next(&mut self, in_flight: usize) -> Option<Box<dyn Conversation>> {
        if self.waiting.is_empty() || self.waiting.len() + in_flight < self.open {
            self.waiting.extend(self.workload.conversations.next());
            return self.waiting.pop_back();
        }
        self.waiting.pop_front()
    }
}
