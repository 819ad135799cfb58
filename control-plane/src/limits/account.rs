//! A share behind a lock and a clock, with the task that writes for it and guards that undo their part.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::Notify;
use tokio::time::timeout;

use super::link::Link;
use super::quota::{Quota, quota_key};
use super::share::{Applicant, Exceeded, GRACE, Share};
use crate::format::{decode, encode};
use crate::{Id, Limits};

/// How often renewals, debts and surpluses are looked for.
const TICK: Duration = Duration::from_secs(1);

pub struct Account {
    key: String,
    state: Mutex<State>,
    /// Wakes the writer.
    demand: Notify,
    /// Wakes the requests that wait.
    supply: Notify,
}

struct State {
    share: Share,
    /// The record as last seen, which a write must find unchanged.
    stored: Option<Vec<u8>>,
}

impl Account {
    pub(super) fn new(router: Id, tenant: Id) -> Self {
        let state = Mutex::new(State { share: Share::new(router), stored: None });
        Self { key: quota_key(tenant), state, demand: Notify::new(), supply: Notify::new() }
    }

    pub(super) fn set_limits(&self, limits: Limits) {
        self.state().share.set_limits(limits);
    }

    /// Refuses a request that would be refused whatever its size. It costs nothing.
    pub fn check(&self) -> Result<(), Exceeded> {
        self.state().share.check(1, now())
    }

    /// Takes a request, a permit and `tokens` from the limits.
    pub async fn reserve(self: Arc<Self>, tokens: u64) -> Result<Reservation, Exceeded> {
        let applicant = self.state().share.apply(tokens, now())?;
        let waiting = Waiting { account: &self, applicant };
        loop {
            let supplied = self.supply.notified();
            if self.state().share.try_admit(&waiting.applicant, now())? {
                return Ok(Reservation { account: self.clone(), reserved: tokens, used: None });
            }
            self.demand.notify_one();
            let _late = timeout(GRACE / 4, supplied).await;
        }
    }

    /// Takes a record from the watch, which may be behind this router's own writes.
    pub(super) fn observe(&self, stored: Vec<u8>) {
        let (quota, mut state) = (self.read(Some(&stored)), self.state());
        if quota.version > state.share.quota().version {
            state.share.observe(quota);
            state.stored = Some(stored);
            self.stir();
        }
    }

    pub(super) async fn keep_leased(self: Arc<Self>, link: Arc<Link>) {
        loop {
            self.exchange(&link).await;
            let _tick = timeout(TICK, self.demand.notified()).await;
        }
    }

    /// Gives up the permits of a router that is stopping. Nothing else may be writing for it.
    pub(super) async fn close(&self, link: &Link) {
        self.state().share.resign();
        self.exchange(link).await;
    }

    async fn exchange(&self, link: &Link) {
        loop {
            let (exchange, old) = {
                let mut state = self.state();
                let Some(exchange) = state.share.propose(now()) else { return };
                (exchange, state.stored.clone())
            };
            let new = encode(&exchange.quota);
            let answer = link.swap(&self.key, old.as_deref(), &new).await;
            let mut state = self.state();
            let was_written = answer.as_ref().is_none_or(|stored| stored.as_ref() == Some(&new));
            state.share.conclude(&exchange, was_written, now());
            let version = state.share.quota().version;
            match answer {
                // The watch has been quicker, and has perhaps brought a later one.
                Some(_) if state.stored != old => {}
                Some(stored) => {
                    state.share.observe(self.read(stored.as_deref()));
                    state.stored = stored;
                }
                // Cut off from the store, a router keeps to the limits by itself.
                None => state.share.observe(Quota { version, ..exchange.quota }),
            }
            self.supply.notify_waiters();
        }
    }

    /// A record that cannot be read is written over.
    fn read(&self, stored: Option<&[u8]>) -> Quota {
        stored.and_then(|bytes| decode(&self.key, bytes).ok()).unwrap_or_default()
    }

    fn stir(&self) {
        self.demand.notify_one();
        self.supply.notify_waiters();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the lock panics")
    }
}

struct Waiting<'a> {
    account: &'a Account,
    applicant: Applicant,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.account.state().share.withdraw(&self.applicant);
    }
}

/// A request's permit and tokens. Dropping it settles up.
pub struct Reservation {
    account: Arc<Account>,
    reserved: u64,
    used: Option<u64>,
}

impl Reservation {
    /// Says how many tokens the request has used in all, and tops up if that is more than it has.
    /// With `None`, as at first, the request costs nothing.
    pub fn set_used(&mut self, tokens: Option<u64>) {
        self.used = tokens;
        if let Some(tokens) = tokens.filter(|&tokens| tokens > self.reserved) {
            self.account.state().share.spend(tokens - self.reserved);
            self.reserved = tokens;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.account
            .state()
            .share
            .release(self.used.is_none().into(), self.reserved - self.used.unwrap_or(0));
        self.account.stir();
    }
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
