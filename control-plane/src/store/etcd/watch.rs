//! Watches every member at once, and takes each change from whichever tells it first.
//!
//! A frozen member is noticed only after some pings, and a revoked key must not work for that long.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Duration;

use etcd_client::{Client, EventType, WatchOptions, WatchResponse, WatchStream};
use futures::future::ready;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::time::sleep;

use super::key;
use super::members::{Members, cause};
use crate::{Change, Changes, Error};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

type Batches = BoxStream<'static, Result<Vec<Change>, Error>>;

struct Watch {
    members: Arc<Members>,
    prefix: String,
    /// Every change up to this revision has been passed on.
    revision: AtomicI64,
    open_streams: AtomicUsize,
}

pub async fn open(mut client: Client, prefix: &str, after: i64) -> Result<WatchStream, etcd_client::Error> {
    client.watch(prefix, Some(WatchOptions::new().with_prefix().with_start_revision(after + 1))).await
}

/// `first` was opened after `revision`. It breaks only when no member is left, or changes may be lost.
pub fn changes(members: Arc<Members>, prefix: &str, revision: i64, first: WatchStream) -> Changes {
    let others = 0..if members.count() > 1 { members.count() } else { 0 };
    let watch =
        Arc::new(Watch { members, prefix: prefix.into(), revision: revision.into(), open_streams: 0.into() });
    let streams = others.map(|member| watch.clone().follow(member)).chain([watch.clone().read(first)]);
    stream::select_all(streams).map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed()
}

impl Watch {
    /// Opens the member's stream again whenever it ends.
    fn follow(self: Arc<Self>, member: usize) -> Batches {
        let attempts = stream::unfold((self, Duration::ZERO), move |(watch, pause)| async move {
            sleep(pause).await;
            let opening = watch
                .members
                .call_one(member, |client| open(client, &watch.prefix, watch.revision.load(Relaxed)));
            let batches = opening.await.map(|responses| watch.clone().read(responses));
            Some((batches, (watch, RETRY_INTERVAL)))
        });
        attempts.filter_map(ready).flatten().boxed()
    }

    fn read(self: Arc<Self>, responses: WatchStream) -> Batches {
        self.open_streams.fetch_add(1, Relaxed);
        let batches = stream::unfold(Some((self, responses)), |open| async move {
            let (watch, mut responses) = open?;
            let failure = match responses.message().await {
                Ok(Some(response)) => return Some((watch.unseen(&response), Some((watch, responses)))),
                Ok(None) => Error::WatchBroken,
                Err(error) => Error::Etcd(cause(&error)),
            };
            (watch.open_streams.fetch_sub(1, Relaxed) == 1).then_some((Err(failure), None))
        });
        batches.boxed()
    }

    /// A response holds all the changes of each revision in it, and no stream skips any.
    fn unseen(&self, response: &WatchResponse) -> Result<Vec<Change>, Error> {
        if response.canceled() {
            return Err(Error::WatchBroken);
        }
        let seen = self.revision.load(Relaxed);
        let changes = response.events().iter().filter_map(|event| {
            let pair = event.kv().filter(|pair| pair.mod_revision() > seen)?;
            self.revision.store(pair.mod_revision(), Relaxed);
            let value = (event.event_type() == EventType::Put).then(|| pair.value().to_vec());
            Some(Change { key: key(pair), value })
        });
        Ok(changes.collect())
    }
}
