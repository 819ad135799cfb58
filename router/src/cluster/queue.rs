//! Where requests wait while every replica is full or none is there.
//!
//! Each tenant has a lane, in order of arrival. Replicas have room for each tenant's front, so lanes
//! advance at the pace at which the replicas' schedulers serve their tenants. A front looks at the
//! replicas again when the queue is woken.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures::future::OptionFuture;
use reprise_control_plane::Id;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

const MAX_QUEUED: usize = 1024;

/// What a look at the replicas finds.
pub enum Look<T> {
    Found(T),
    /// Some could take the request, once they have room. One that has refused a request is worth
    /// trying again at `retry_at`, even if nothing has changed.
    Full {
        retry_at: Option<Instant>,
    },
    Nobody,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("every worker is full, and {0} of this tenant's requests are already waiting")]
    QueueFull(usize),
    #[error("no worker can take the request now")]
    Nobody,
}

#[derive(Default)]
pub struct Queue {
    lanes: Mutex<Lanes>,
    woken: Notify,
}

#[derive(Default)]
struct Lanes {
    waiting: usize,
    /// The front of each tenant's lane, of which each request in the lane holds a clone. Tokio's locks
    /// are handed on in order.
    fronts: HashMap<Id, Arc<Front>>,
}

type Front = tokio::sync::Mutex<()>;

impl Lanes {
    /// A tenant may take fewer places than it leaves free: half of them alone, a third beside another.
    fn check_room(&self, tenant: Id) -> Result<(), Refusal> {
        let own = self.fronts.get(&tenant).map_or(0, |front| Arc::strong_count(front) - 1);
        (own + self.waiting < MAX_QUEUED).ok_or(Refusal::QueueFull(own))
    }
}

struct Place<'a> {
    queue: &'a Queue,
    tenant: Id,
    front: Option<Arc<Front>>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut lanes = self.queue.lanes();
        lanes.waiting -= 1;
        if self.front.take().is_some_and(|front| Arc::strong_count(&front) == 2) {
            lanes.fronts.remove(&self.tenant);
        }
    }
}

impl Queue {
    pub fn waiting(&self) -> usize {
        self.lanes().waiting
    }

    pub fn check_room(&self, tenant: Id) -> Result<(), Refusal> {
        self.lanes().check_room(tenant)
    }

    /// To be called after any change that may give a waiting request another outcome.
    pub fn wake(&self) {
        self.woken.notify_waiters();
    }

    fn join(&self, tenant: Id) -> Result<Place<'_>, Refusal> {
        let mut lanes = self.lanes();
        lanes.check_room(tenant)?;
        lanes.waiting += 1;
        Ok(Place { queue: self, tenant, front: Some(lanes.fronts.entry(tenant).or_default().clone()) })
    }

    fn lanes(&self) -> MutexGuard<'_, Lanes> {
        self.lanes.lock().expect("no holder of the lock panics")
    }

    /// Waits for room for as long as it takes, and for a replica to appear for `patience`.
    /// A request that `has_begun` was let in before: it needs no place, and passes the others.
    pub async fn wait<T>(
        &self,
        tenant: Id,
        has_begun: bool,
        patience: Duration,
        look: impl Fn() -> Look<T>,
    ) -> Result<T, Refusal> {
        let place = (!has_begun).then(|| self.join(tenant)).transpose()?;
        let mut deserted_since = None;
        loop {
            let front =
                OptionFuture::from(place.as_ref().and_then(|place| place.front.as_deref()).map(Front::lock))
                    .await;
            let woken = loop {
                // Made before the look, so that no change after it is missed.
                let woken = self.woken.notified();
                match look() {
                    Look::Found(found) => return Ok(found),
                    Look::Full { retry_at: Some(time) } => _ = timeout_at(time, woken).await,
                    Look::Full { retry_at: None } => woken.await,
                    Look::Nobody => break woken,
                }
                deserted_since = None;
            };
            // Those behind may ask less of a replica.
            drop(front);
            let waited = deserted_since.get_or_insert_with(Instant::now).elapsed();
            if waited >= patience {
                return Err(Refusal::Nobody);
            }
            _ = timeout(patience - waited, woken).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::task::Poll;

    use futures::future::join_all;

    use super::*;

    const TENANT: Id = Id(7);
    const PATIENCE: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn room_goes_to_a_moved_stream_and_then_in_order_and_the_overflow_is_refused() {
        let (queue, start, given) = (Queue::default(), Instant::now(), Cell::new(0));
        // Room for one more each minute.
        let look = || match start.elapsed().as_secs() / 60 > given.get() {
            true => Look::Found(given.replace(given.get() + 1)),
            false => Look::Full { retry_at: Some(start + Duration::from_mins(given.get() + 1)) },
        };
        let mut outcomes = join_all((0..3).map(|_| queue.wait(TENANT, false, PATIENCE, look))).await;
        assert_eq!(outcomes, [Ok(0), Ok(1), Ok(2)]);

        let mut waiters =
            Vec::from_iter((0..MAX_QUEUED / 2).map(|_| Box::pin(queue.wait(TENANT, false, PATIENCE, look))));
        for waiter in &mut waiters {
            assert!(futures::poll!(waiter).is_pending());
        }
        outcomes =
            join_all([false, true].map(|has_begun| queue.wait(TENANT, has_begun, PATIENCE, look))).await;
        assert_eq!(outcomes, [Err(Refusal::QueueFull(MAX_QUEUED / 2)), Ok(3)]);
        assert_eq!(
            queue.wait(Id(8), false, PATIENCE, || Look::Found(9)).await,
            Ok(9),
            "another tenant passes"
        );
        drop(waiters);
        assert_eq!((queue.waiting(), queue.lanes().fronts.len()), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_looks_only_when_woken_even_if_that_is_during_a_look() {
        for outcome in [|| Look::Full { retry_at: None }, || Look::Nobody] {
            let (queue, looks) = (Queue::default(), Cell::new(0));
            let look = || {
                looks.update(|looks| looks + 1);
                match looks.get() {
                    2 => queue.wake(),
                    3 => return Look::Found(()),
                    _ => {}
                }
                outcome()
            };
            let mut waiter = Box::pin(queue.wait(TENANT, false, PATIENCE, look));
            assert!(timeout(PATIENCE / 2, &mut waiter).await.is_err());
            assert_eq!(looks.get(), 1);
            queue.wake();
            assert_eq!(futures::poll!(waiter), Poll::Ready(Ok(())));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn with_nobody_there_all_give_up_together() {
        let (queue, start) = (Queue::default(), Instant::now());
        let outcomes =
            join_all((0..3).map(|_| queue.wait(TENANT, false, PATIENCE, || Look::<()>::Nobody))).await;
        assert!(outcomes.iter().all(|outcome| *outcome == Err(Refusal::Nobody)));
        assert_eq!(start.elapsed(), PATIENCE);
    }
}
