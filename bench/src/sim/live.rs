//! Plays the simulator's arrivals against a real server, and records them as the simulator does.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures::future::try_join_all;
use reprise_router::overview::Overview;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{Instant, sleep_until, timeout};

use super::Error;
use super::outcome::Record;
use super::workload::{Arrival, Schedule, Workload};
use crate::load::endpoint::{Endpoint, read_whole};

const TIMEOUT: Duration = Duration::from_secs(300);
/// Ordinary tokens, in all but toy vocabularies.
const TOKENS: std::ops::Range<u64> = 100..250;

pub struct Live<'a> {
    server: &'a dyn Endpoint,
}

#[derive(Deserialize)]
struct Completion {
    timings: Timings,
}

#[derive(Deserialize)]
struct Timings {
    cache_n: usize,
    predicted_ms: f64,
}

impl<'a> Live<'a> {
    pub fn new(server: &'a dyn Endpoint) -> Self {
        Self { server }
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        Error::Check { url: self.server.address(), cause: cause.to_string() }
    }

    pub async fn overview(&self) -> Result<Overview, Error> {
        self.call("/status", None).await
    }

    /// Sends each burst when the one before has ended.
    pub async fn bursts(&self, workload: &Workload) -> Result<Vec<Record>, Error> {
        let (words, mut records) = (RandomState::new(), Vec::new());
        for burst in workload.as_recorded().arrivals.chunk_by(|a, b| a.at == b.at) {
            let now = Instant::now();
            records.extend(
                try_join_all(burst.iter().map(|&arrival| self.send(workload, &words, arrival, now))).await?,
            );
        }
        Ok(records)
    }

    pub async fn play(&self, workload: &Workload, schedule: &Schedule) -> Result<Vec<Record>, Error> {
        let (words, start) = (RandomState::new(), Instant::now());
        let session = async |first: &Arrival| {
            let (mut next, mut records) = (Some(*first), Vec::new());
            while let Some(arrival) = next.filter(|next| next.at < schedule.measured.end) {
                records.push(self.send(workload, &words, arrival, start + arrival.at).await?);
                next = workload.follow_up(arrival, start.elapsed());
            }
            Ok::<_, Error>(records)
        };
        Ok(try_join_all(schedule.arrivals.iter().map(session)).await?.into_iter().flatten().collect())
    }

    /// `words` picks the real tokens, so that no earlier run has left them in the cache.
    async fn send(
        &self,
        workload: &Workload,
        words: &RandomState,
        arrival: Arrival,
        due: Instant,
    ) -> Result<Record, Error> {
        sleep_until(due).await;
        let real = |place| TOKENS.start + words.hash_one(place) % (TOKENS.end - TOKENS.start);
        let prompt = Vec::from_iter(workload.prompt(arrival, 1).into_iter().enumerate().map(real));
        let record = Record::new(arrival, 0, prompt.len(), workload.reply_tokens(arrival, 1));
        let body = json!({
            "prompt": prompt,
            "n_predict": record.reply_tokens,
            "ignore_eos": true,
            "response_fields": ["timings"],
        });
        let Completion { timings } = self.call("/completion", Some(body.to_string().into_bytes())).await?;
        let elapsed = due.elapsed();
        let writing =
            Duration::try_from_secs_f64(timings.predicted_ms / 1e3).map_err(|cause| self.error(cause))?;
        Ok(Record {
            cached_tokens: timings.cache_n,
            first_token: Some(arrival.at + elapsed.saturating_sub(writing)),
            finished: Some(arrival.at + elapsed),
            ..record
        })
    }

    async fn call<T: DeserializeOwned>(&self, path: &str, json: Option<Vec<u8>>) -> Result<T, Error> {
        let reply = timeout(TIMEOUT, async { read_whole(self.server.call(path, json).await?).await }).await;
        let body = reply.map_err(|_| self.error(format!("{path} took over {TIMEOUT:?}")))?;
        serde_json::from_slice(&body.map_err(|failure| self.error(format!("{path}: {failure}")))?)
            .map_err(|cause| self.error(format!("{path} does not answer as reprise's does: {cause}")))
    }
}
