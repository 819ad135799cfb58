//! What each tenant has used.
//!
//! Each run of a router has records of its own, one for each tenant and day, and writes totals to them.
//! So no two routers write one record, and a write that is repeated counts nothing twice.

use std::collections::BTreeMap;
use std::ops::{Add, Sub};
use std::sync::{Arc, Mutex, MutexGuard};

use futures::{StreamExt, stream};
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::format::{decode, encode};
use crate::{Error, Id, Store};

/// By day, tenant and run.
const USAGE: &str = "reprise/usage/";
/// A router that is stopping has only a moment in which to write every tenant's record.
const WRITES_AT_ONCE: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    /// On which the request began, in UTC.
    pub day: Date,
    pub tenant: String,
    pub tenant_id: Id,
    /// `None` on a server that needs no key.
    pub key: Option<Id>,
    pub model: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub requests: u64,
    /// The cached ones included.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    pub completion_tokens: u64,
}

impl Counts {
    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: combine(self.requests, other.requests),
            prompt_tokens: combine(self.prompt_tokens, other.prompt_tokens),
            cached_tokens: combine(self.cached_tokens, other.cached_tokens),
            completion_tokens: combine(self.completion_tokens, other.completion_tokens),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsageRow {
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize, Deserialize)]
struct Record {
    rows: Vec<UsageRow>,
}

/// One request's part of a total.
pub struct Tally {
    total: Arc<Mutex<Counts>>,
    own: Counts,
}

impl Tally {
    /// Replaces what the request had been charged.
    pub fn set(&mut self, counts: Counts) {
        let mut total = lock(&self.total);
        *total = total.zip(counts, u64::add).zip(std::mem::replace(&mut self.own, counts), u64::sub);
    }
}

pub struct Ledger {
    store: Arc<dyn Store>,
    totals: Mutex<BTreeMap<(Date, Id), Page>>,
    /// Held during a flush, so that an older total never lands on a newer one.
    flushing: tokio::sync::Mutex<()>,
}

/// What goes into one record.
struct Page {
    key: String,
    totals: BTreeMap<Subject, Arc<Mutex<Counts>>>,
    written: Vec<UsageRow>,
}

impl Page {
    fn rows(&self) -> Vec<UsageRow> {
        let row = |(subject, total): (&Subject, &Arc<_>)| UsageRow {
            subject: subject.clone(),
            counts: *lock(total),
        };
        self.totals.iter().map(row).filter(|row| row.counts != Counts::default()).collect()
    }

    fn is_settled(&self) -> bool {
        self.totals.values().all(|total| Arc::strong_count(total) == 1) && self.rows() == self.written
    }
}

impl Ledger {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, totals: Mutex::default(), flushing: tokio::sync::Mutex::default() }
    }

    pub fn tally(&self, subject: Subject) -> Tally {
        let (Subject { day, tenant_id, .. }, mut pages) = (&subject, lock(&self.totals));
        let page = pages.entry((*day, *tenant_id)).or_insert_with(|| Page {
            key: format!("{USAGE}{day}/{tenant_id}-{}", Id::random()),
            totals: BTreeMap::new(),
            written: Vec::new(),
        });
        Tally { total: page.totals.entry(subject).or_default().clone(), own: Counts::default() }
    }

    /// Writes the totals that have changed, and forgets those before `today` that can change no more.
    pub async fn flush(&self, today: Date) -> Result<(), Error> {
        let _turn = self.flushing.lock().await;
        let changed = Vec::from_iter(lock(&self.totals).iter().filter_map(|(&place, page)| {
            Some(page.rows()).filter(|rows| *rows != page.written).map(|rows| (place, page.key.clone(), rows))
        }));
        let writes = stream::iter(changed).map(|(place, key, rows)| self.write(place, key, rows));
        // A failure drops no write under way, since that could land after a later one.
        let outcomes: Vec<_> = writes.buffer_unordered(WRITES_AT_ONCE).collect().await;
        lock(&self.totals).retain(|(day, _), page| *day >= today || !page.is_settled());
        outcomes.into_iter().collect()
    }

    async fn write(&self, place: (Date, Id), key: String, rows: Vec<UsageRow>) -> Result<(), Error> {
        let record = Record { rows };
        self.store.put(&key, encode(&record), None).await?;
        lock(&self.totals).entry(place).and_modify(|page| page.written = record.rows);
        Ok(())
    }

    /// All of this router's usage on the days `from` to `to`, and what the others have written, in order.
    pub async fn report(&self, from: Date, to: Date) -> Result<Vec<UsageRow>, Error> {
        let (first, last) = (from.to_string(), to.to_string());
        let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).count();
        let mut records = BTreeMap::new();
        for (key, value) in self.store.list(&format!("{USAGE}{}", &first[..shared])).await? {
            records.insert(key.clone(), decode::<Record>(&key, &value)?.rows);
        }
        records.extend(lock(&self.totals).values().map(|page| (page.key.clone(), page.rows())));
        let mut totals = BTreeMap::<Subject, Counts>::new();
        for row in records.into_values().flatten().filter(|row| (from..=to).contains(&row.subject.day)) {
            let total = totals.entry(row.subject).or_default();
            *total = total.zip(row.counts, u64::saturating_add);
        }
        Ok(totals.into_iter().map(|(subject, counts)| UsageRow { subject, counts }).collect())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder of the lock panics")
}
