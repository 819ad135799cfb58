//! One router's share of a limit on the requests that run at once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::quota::Holder;
use crate::Id;

/// How long a router that has died keeps its permits.
const TERM: Duration = Duration::from_secs(15);
const RENEW_INTERVAL: Duration = Duration::from_secs(5);

pub type Holders = BTreeMap<Id, Holder>;

#[derive(Default)]
pub struct Permits {
    pub limit: Option<u32>,
    /// Counted even with no limit, since one may be set at any time.
    pub used: u32,
    /// What a write that is under way will leave this router, and so the most that it may use meanwhile.
    pub pending: Option<u32>,
}

impl Permits {
    pub fn has_spare(&self, router: Id, holders: &Holders, now: Duration) -> bool {
        let held = own(router, holders, now).permits.min(self.pending.unwrap_or(u32::MAX));
        self.limit.is_none_or(|limit| self.used < held.min(limit))
    }

    /// Whether it could lease one more without another router giving one up.
    pub fn can_grow(&self, router: Id, holders: &Holders, now: Duration) -> bool {
        self.limit.is_none_or(|limit| self.used < limit.saturating_sub(held_by_others(router, holders, now)))
    }

    /// Brings the router's entry in line with its demand. False if it needs no change.
    pub fn claim(&self, waiting: u32, router: Id, holders: &mut Holders, now: Duration) -> bool {
        holders.retain(|_, holder| holder.is_live(now));
        let old = own(router, holders, now);
        holders.remove(&router);
        let is_due = old.is_live(now) && !old.is_live(now + TERM - RENEW_INTERVAL);
        let (limit, wanted) = self.limit.map_or((0, 0), |limit| (limit, limit.min(self.used + waiting)));
        let others = held_by_others(router, holders, now);
        let permits = match holders.values().any(|holder| holder.wants_more) {
            true => wanted,
            false if wanted > old.permits || is_due => wanted.saturating_mul(2),
            false => old.permits,
        };
        let permits = permits.min(limit.saturating_sub(others)).max(self.used.min(limit));
        let wants_more = wanted > permits;
        let has_changed = is_due || (permits, wants_more) != (old.permits, old.wants_more);
        if permits > 0 || wants_more {
            let until_seconds = if has_changed { (now + TERM).as_secs() } else { old.until_seconds };
            holders.insert(router, Holder { permits, wants_more, until_seconds });
        }
        has_changed
    }
}

pub fn own(router: Id, holders: &Holders, now: Duration) -> Holder {
    holders.get(&router).copied().filter(|holder| holder.is_live(now)).unwrap_or_default()
}

fn held_by_others(router: Id, holders: &Holders, now: Duration) -> u32 {
    let others = holders.iter().filter(|&(&id, holder)| id != router && holder.is_live(now));
    others.fold(0, |sum, (_, holder)| holder.permits.saturating_add(sum))
}
