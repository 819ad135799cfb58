//! When an open loop's requests are due, as times from its start.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Arrivals;

pub type Times = Box<dyn Iterator<Item = Duration> + Send>;

/// Exactly `rate` × `duration` arrivals, or `limit` if that is fewer, so that chance moves only their
/// times and not the load.
pub fn at_rate(arrivals: Arrivals, rate: f64, duration: Duration, limit: Option<u64>, seed: u64) -> Times {
    let count = ((rate * duration.as_secs_f64()).round() as u64).clamp(1, limit.unwrap_or(u64::MAX));
    let span = duration.as_secs_f64().min(count as f64 / rate);
    let (mut random, mut time) = (StdRng::seed_from_u64(seed), 0.0);
    Box::new((0..count).map(move |index| {
        time = match arrivals {
            Arrivals::Even => index as f64 / rate,
            // Given their number, Poisson arrivals are uniform. This is the least of those still to come.
            Arrivals::Poisson => {
                span - (span - time) * random.random::<f64>().powf(1.0 / (count - index) as f64)
            }
        };
        Duration::from_secs_f64(time)
    }))
}

/// A trace's times in order. With a `rate` they are stretched, so that those which fall in `duration`
/// have that rate and keep their bursts.
pub fn recorded(mut times: Vec<Duration>, rate: Option<f64>, duration: Duration) -> Times {
    let Some(rate) = rate else {
        return Box::new(times.into_iter().take_while(move |&time| time < duration));
    };
    let count = ((rate * duration.as_secs_f64()).round() as usize).clamp(1, times.len());
    // Traces have coarse clocks, so the span is up to the first tick after the last request.
    let last = times[count - 1];
    let span = times[count..].iter().copied().find(|&time| time > last).unwrap_or(last);
    let stretched = duration.as_secs_f64().min(count as f64 / rate);
    times.truncate(count);
    Box::new(times.into_iter().enumerate().map(move |(index, time)| {
        let share = if last.is_zero() { index as f64 / count as f64 } else { time.div_duration_f64(span) };
        Duration::from_secs_f64(share * stretched)
    }))
}
