//! What routers share of one tenant's limits. Times count from the Unix epoch.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Id;

pub const QUOTAS: &str = "reprise/quotas/";
const MINUTE_NANOS: i128 = 60_000_000_000;

pub fn quota_key(tenant: Id) -> String {
    format!("{QUOTAS}{tenant}")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    /// Counts the writes. With the writer, it makes each write differ from any other.
    pub version: u64,
    pub writer: Id,
    pub requests: Bucket,
    pub tokens: Bucket,
    /// By router.
    pub holders: BTreeMap<Id, Holder>,
}

/// Holds a minute's worth of a rate, and refills steadily. It may be overdrawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bucket {
    full_at_nanos: u64,
}

impl Bucket {
    pub fn level(self, per_minute: i128, now: Duration) -> i128 {
        let backlog = (i128::from(self.full_at_nanos) - now.as_nanos() as i128).max(0);
        (per_minute * (MINUTE_NANOS - backlog)).div_euclid(MINUTE_NANOS)
    }

    /// A negative `amount` is put back.
    pub fn draw(&mut self, amount: i128, per_minute: i128, now: Duration) {
        if amount != 0 {
            let start = i128::from(self.full_at_nanos).max(now.as_nanos() as i128);
            self.full_at_nanos =
                (start + amount * MINUTE_NANOS / per_minute).clamp(0, u64::MAX.into()) as u64;
        }
    }

    /// How long it takes to reach `level`.
    pub fn wait_for(self, level: i128, per_minute: i128, now: Duration) -> Duration {
        let early = (per_minute - level) * MINUTE_NANOS / per_minute;
        let nanos = i128::from(self.full_at_nanos) - early - now.as_nanos() as i128;
        Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
    }
}

/// A router's share of the requests that may run at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub permits: u32,
    /// Asks the others to give up the permits that they are not using.
    pub wants_more: bool,
    /// Unless renewed, the permits are free from then on.
    pub until_seconds: u64,
}

impl Holder {
    pub fn is_live(&self, now: Duration) -> bool {
        now.as_secs() < self.until_seconds
    }
}
