//! The client's view over time. A request is entered when it ends, since only then are its tokens known.

use std::time::Duration;

use tokio::time::Instant;

use super::exchange::Sample;
use crate::report::{ClientPoint, Timeline};

/// Whole seconds, and about a hundred points for a long run.
pub fn interval_for(duration: Duration) -> Duration {
    Duration::from_secs((duration.as_secs() / 100).max(1))
}

pub struct Buckets {
    start: Instant,
    interval: Duration,
    buckets: Vec<Bucket>,
}

#[derive(Clone, Default)]
struct Bucket {
    prompt: f64,
    cached: Option<f64>,
    generated: f64,
    request_seconds: f64,
}

impl Buckets {
    pub fn new(start: Instant, interval: Duration) -> Self {
        Self { start, interval, buckets: Vec::new() }
    }

    pub fn add(&mut self, sample: &Sample) {
        let seconds = (sample.ended - sample.sent).as_secs_f64();
        self.spread(sample.sent, sample.ended, |bucket, share| bucket.request_seconds += share * seconds);
        let Ok(reply) = &sample.outcome else { return };
        self.spread(sample.sent, reply.chunks[0], |bucket, share| {
            bucket.prompt += share * reply.prompt_tokens.unwrap_or(0) as f64;
            if let Some(cached) = reply.cached_tokens {
                *bucket.cached.get_or_insert(0.0) += share * cached as f64;
            }
        });
        let tokens_per_chunk = reply.generated() as f64 / reply.chunks.len() as f64;
        for &time in &reply.chunks {
            self.spread(time, time, |bucket, _| bucket.generated += tokens_per_chunk);
        }
    }

    /// Calls `add` for each bucket between two times, with its share of that span.
    fn spread(&mut self, from: Instant, to: Instant, add: impl Fn(&mut Bucket, f64)) {
        let [from, to] = [from, to].map(|time| (time - self.start).div_duration_f64(self.interval));
        self.buckets.resize(self.buckets.len().max(to as usize + 1), Bucket::default());
        for (index, bucket) in self.buckets[..=to as usize].iter_mut().enumerate().skip(from as usize) {
            let overlap = to.min(index as f64 + 1.0) - from.max(index as f64);
            add(bucket, if from == to { 1.0 } else { overlap / (to - from) });
        }
    }

    pub fn finish(mut self, span: Duration) -> Timeline {
        let (interval, span) = (self.interval.as_secs_f64(), span.as_secs_f64());
        // A sliver of a bucket at the end would show a wild rate.
        self.buckets.resize(((span / interval).round() as usize).max(1), Bucket::default());
        let points = self.buckets.iter().enumerate().map(|(index, bucket)| {
            let t = span.min((index + 1) as f64 * interval);
            let seconds = (t - index as f64 * interval).max(1e-6);
            ClientPoint {
                t,
                prompt_tokens_per_s: bucket.prompt / seconds,
                generation_tokens_per_s: bucket.generated / seconds,
                cache_hit_rate: bucket
                    .cached
                    .filter(|_| bucket.prompt > 0.0)
                    .map(|cached| cached / bucket.prompt),
                in_progress: bucket.request_seconds / seconds,
            }
        });
        Timeline { client: points.collect(), server: Vec::new() }
    }
}
