//! One router's share of one tenant's limits: a state machine with no sockets, threads or clock.

use std::time::Duration;

use super::permits::{Permits, own};
use super::quota::Quota;
use super::rate::Rate;
use crate::{Id, Limits};

/// How long a request waits for a permit, which another router may hold idle.
pub const GRACE: Duration = Duration::from_millis(500);
/// Debts and surpluses, which no request waits for, are written no more often than this.
const SETTLE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    RequestsPerMinute(u64),
    TokensPerMinute(u64),
    Concurrency(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exceeded {
    pub limit: Limit,
    pub retry_after: Duration,
}

/// A request that has yet to be admitted. It must be admitted or withdrawn.
#[must_use]
pub struct Applicant {
    pub tokens: u64,
    since: Duration,
}

/// A write to try. It must go to [`Share::conclude`].
#[must_use]
pub struct Exchange {
    pub quota: Quota,
    requests: i128,
    tokens: i128,
}

#[derive(Default)]
pub struct Share {
    router: Id,
    /// As last seen.
    quota: Quota,
    requests: Rate,
    tokens: Rate,
    permits: Permits,
    applicants: u32,
    tokens_applied_for: u64,
    last_write: Duration,
}

impl Share {
    pub fn new(router: Id) -> Self {
        Self { router, ..Self::default() }
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.requests.set_limit(limits.requests_per_minute);
        self.tokens.set_limit(limits.tokens_per_minute);
        self.permits.limit = limits.concurrency.map(u32::from);
    }

    /// For a router that is stopping: its next write gives up its permits.
    pub fn resign(&mut self) {
        self.permits.limit = None;
    }

    pub fn quota(&self) -> &Quota {
        &self.quota
    }

    pub fn observe(&mut self, quota: Quota) {
        self.quota = quota;
    }

    /// Refuses a request of this size if it is no use to wait.
    pub fn check(&self, tokens: u64, now: Duration) -> Result<(), Exceeded> {
        self.check_rates(tokens, now)?;
        let is_crowded = |limit: u32| self.permits.used + self.applicants >= limit.saturating_mul(2);
        if self.permits.limit.is_some_and(is_crowded) { Err(self.no_permit()) } else { Ok(()) }
    }

    pub fn apply(&mut self, tokens: u64, now: Duration) -> Result<Applicant, Exceeded> {
        self.check(tokens, now)?;
        self.applicants += 1;
        self.tokens_applied_for += tokens;
        Ok(Applicant { tokens, since: now })
    }

    /// True if the request has now been given a permit and charged. False if it is to wait for a lease.
    pub fn try_admit(&mut self, applicant: &Applicant, now: Duration) -> Result<bool, Exceeded> {
        let (router, holders) = (self.router, &self.quota.holders);
        self.check_rates(applicant.tokens, now)?;
        if now >= applicant.since + GRACE && !self.permits.can_grow(router, holders, now) {
            return Err(self.no_permit());
        }
        let is_covered = self.requests.covers(1)
            && self.tokens.covers(applicant.tokens)
            && self.permits.has_spare(router, holders, now);
        if is_covered {
            self.permits.used += 1;
            self.requests.add(-1);
            self.spend(applicant.tokens);
        }
        Ok(is_covered)
    }

    /// Call once it has been admitted or refused, or has gone away.
    pub fn withdraw(&mut self, applicant: &Applicant) {
        self.applicants -= 1;
        self.tokens_applied_for -= applicant.tokens;
    }

    /// For a reply under way, which is never refused.
    pub fn spend(&mut self, tokens: u64) {
        self.tokens.add(-i128::from(tokens));
    }

    /// Ends a request that was admitted, and takes back what it did not use.
    pub fn release(&mut self, unused_requests: u64, unused_tokens: u64) {
        self.permits.used -= 1;
        self.requests.add(unused_requests.into());
        self.tokens.add(unused_tokens.into());
    }

    /// The write that is called for now, if any. What it gives up cannot be used from here on.
    pub fn propose(&mut self, now: Duration) -> Option<Exchange> {
        let mut quota = Quota { version: self.quota.version + 1, writer: self.router, ..self.quota.clone() };
        let requests = self.requests.draw(self.applicants.into(), &mut quota.requests, now);
        let tokens = self.tokens.draw(self.tokens_applied_for, &mut quota.tokens, now);
        let claims = self.permits.claim(self.applicants, self.router, &mut quota.holders, now);
        let is_awaited = self.applicants > 0 && (requests > 0 || tokens > 0);
        let settles = (requests != 0 || tokens != 0) && now.abs_diff(self.last_write) >= SETTLE_INTERVAL;
        (claims || is_awaited || settles).then(|| {
            self.requests.add(requests.min(0));
            self.tokens.add(tokens.min(0));
            (self.requests.asked, self.tokens.asked) = (requests.max(0), tokens.max(0));
            self.permits.pending = Some(own(self.router, &quota.holders, now).permits);
            Exchange { quota, requests, tokens }
        })
    }

    /// The caller also has it [observe](Self::observe) whichever quota now stands.
    pub fn conclude(
        &mut self,
        Exchange { requests, tokens, .. }: &Exchange,
        was_written: bool,
        now: Duration,
    ) {
        self.permits.pending = None;
        for (rate, &drawn) in [(&mut self.requests, requests), (&mut self.tokens, tokens)] {
            rate.asked = 0;
            if was_written { rate.receive(drawn.max(0)) } else { rate.add(-drawn.min(0)) }
        }
        if was_written {
            self.last_write = now;
        }
    }

    fn check_rates(&self, tokens: u64, now: Duration) -> Result<(), Exceeded> {
        let shortages = [
            (
                Limit::RequestsPerMinute(self.requests.limit()),
                self.requests.shortage(1, self.quota.requests, now),
            ),
            (
                Limit::TokensPerMinute(self.tokens.limit()),
                self.tokens.shortage(tokens, self.quota.tokens, now),
            ),
        ];
        let exceeded =
            shortages.into_iter().filter_map(|(limit, wait)| Some(Exceeded { limit, retry_after: wait? }));
        exceeded.max_by_key(|exceeded| exceeded.retry_after).map_or(Ok(()), Err)
    }

    fn no_permit(&self) -> Exceeded {
        Exceeded {
            limit: Limit::Concurrency(self.permits.limit.unwrap_or(u32::MAX)),
            retry_after: Duration::from_secs(1),
        }
    }
}
