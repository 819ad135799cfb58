//! Where requests wait, in order of arrival, while every replica is full or none is there.

use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};

const MAX_QUEUED: usize = 1024;
/// Full replicas have long queues of their own, so looking a little late costs nothing.
const LOOK_INTERVAL: Duration = Duration::from_millis(25);

/// What a look at the replicas finds.
pub enum Look<T> {
    Found(T),
    /// Some could take the request, once they have room.
    Full,
    Nobody,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("every worker is full, and {MAX_QUEUED} requests are already waiting")]
    QueueFull,
    #[error("no worker can take the request now")]
    Nobody,
}

pub struct Queue {
    places: Semaphore,
    /// Tokio's locks are handed on in order.
    front: Mutex<()>,
}

impl Default for Queue {
    fn default() -> Self {
        Self { places: Semaphore::new(MAX_QUEUED), front: Mutex::default() }
    }
}

impl Queue {
    pub fn waiting(&self) -> usize {
        MAX_QUEUED - self.places.available_permits()
    }

    /// Waits for room for as long as it takes, and for a replica to appear for `patience`.
    /// A request that `has_begun` was let in before: it needs no place, and passes the others.
    pub async fn wait<T>(
        &self,
        has_begun: bool,
        patience: Duration,
        look: impl Fn() -> Look<T>,
    ) -> Result<T, Refusal> {
        let place = (!has_begun).then(|| self.places.try_acquire());
        let _place = place.transpose().map_err(|_| Refusal::QueueFull)?;
        let mut deserted_since = None;
        loop {
            let front = if has_begun { None } else { Some(self.front.lock().await) };
            loop {
                match look() {
                    Look::Found(found) => return Ok(found),
                    Look::Full => deserted_since = None,
                    Look::Nobody => break,
                }
                sleep(LOOK_INTERVAL).await;
            }
            // Those behind may ask less of a replica.
            drop(front);
            if deserted_since.get_or_insert_with(Instant::now).elapsed() >= patience {
                return Err(Refusal::Nobody);
            }
            sleep(LOOK_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn room_goes_to_a_moved_stream_and_then_in_order_and_the_overflow_is_refused() {
        let (queue, start, given) = (Queue::default(), Instant::now(), Cell::new(0));
        // Room for one more each minute.
        let look = || match start.elapsed().as_secs() / 60 > given.get() {
            true => Look::Found(given.replace(given.get() + 1)),
            false => Look::Full,
        };
        let mut outcomes = join_all((0..3).map(|_| queue.wait(false, PATIENCE, look))).await;
        assert_eq!(outcomes, [Ok(0), Ok(1), Ok(2)]);

        let mut waiters =
            Vec::from_iter((0..MAX_QUEUED).map(|_| Box::pin(queue.wait(false, PATIENCE, look))));
        for waiter in &mut waiters {
            assert!(futures::poll!(waiter).is_pending());
        }
        outcomes = join_all([false, true].map(|has_begun| queue.wait(has_begun, PATIENCE, look))).await;
        assert_eq!(outcomes, [Err(Refusal::QueueFull), Ok(3)]);
        drop(waiters);
        assert_eq!(queue.waiting(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn with_nobody_there_all_give_up_together() {
        let (queue, start) = (Queue::default(), Instant::now());
        let outcomes = join_all((0..3).map(|_| queue.wait(false, PATIENCE, || Look::<()>::Nobody))).await;
        assert!(outcomes.iter().all(|outcome| *outcome == Err(Refusal::Nobody)));
        assert_eq!(start.elapsed(), PATIENCE);
    }
}
