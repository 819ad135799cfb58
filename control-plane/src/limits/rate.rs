//! One router's share of a limit on requests or tokens a minute.

use std::num::NonZeroU64;
use std::time::Duration;

use super::quota::Bucket;

/// A router leases no more than this part of a limit ahead of demand. That bounds the overshoot, and
/// a tenant at its limit causes about this many writes a minute.
const LEASES_PER_LIMIT: i128 = 20;
/// Keeps the arithmetic in range.
const MAX_PER_MINUTE: u64 = 1 << 48;

#[derive(Default)]
pub struct Rate {
    per_minute: Option<i128>,
    /// Leased and not yet spent. It is negative when replies have outrun their reservations.
    credit: i128,
    /// A lease whose write has yet to be answered. The watch may show it gone from the bucket before then.
    pub asked: i128,
    /// The size of the last lease. It doubles with each, so a router with little demand holds little.
    stride: i128,
}

impl Rate {
    pub fn set_limit(&mut self, limit: Option<NonZeroU64>) {
        let per_minute = limit.map(|limit| limit.get().min(MAX_PER_MINUTE).into());
        if per_minute != self.per_minute {
            *self = Self { per_minute, ..Self::default() };
        }
    }

    pub fn limit(&self) -> u64 {
        self.per_minute.map_or(u64::MAX, |limit| limit as u64)
    }

    pub fn covers(&self, amount: u64) -> bool {
        self.per_minute.is_none() || self.credit >= amount.into()
    }

    /// How long it is until `amount` can be had, if not even a lease would cover it now.
    pub fn shortage(&self, amount: u64, bucket: Bucket, now: Duration) -> Option<Duration> {
        let (per_minute, missing) = (self.per_minute?, i128::from(amount) - self.credit - self.asked);
        (missing > bucket.level(per_minute, now).max(0)).then(|| bucket.wait_for(missing, per_minute, now))
    }

    /// A negative `amount` is spent.
    pub fn add(&mut self, amount: i128) {
        self.credit += self.per_minute.map_or(0, |_| amount);
    }

    /// Draws enough for the `waiting` and for any debt, or puts a surplus back. Returns what it drew.
    pub fn draw(&self, waiting: u64, bucket: &mut Bucket, now: Duration) -> i128 {
        let Some(per_minute) = self.per_minute else { return 0 };
        let (missing, level) = (i128::from(waiting) - self.credit, bucket.level(per_minute, now));
        let largest = (per_minute / LEASES_PER_LIMIT).max(1);
        let amount = if missing > 0 {
            let stride = (2 * self.stride).clamp(1, largest);
            // Overdrawing by a stride spares a tenant at its limit a write for each drop that refills.
            let available = if level > 0 { level + stride - 1 } else { 0 };
            missing.max(stride).min(available).max(-self.credit)
        } else {
            (missing + largest).min(0)
        };
        bucket.draw(amount, per_minute, now);
        amount
    }

    pub fn receive(&mut self, leased: i128) {
        self.stride = self.stride.max(leased);
        self.add(leased);
    }
}
