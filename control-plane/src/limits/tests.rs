//! Several routers' shares over one quota, under a pretend clock.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::quota::Quota;
use super::share::{Exceeded, GRACE, Limit, Share};
use crate::{Id, Limits};

struct Routers {
    shares: Vec<Share>,
    stored: Quota,
    writes: usize,
    now: Duration,
}

impl Routers {
    /// A limit of 0 is none.
    fn new(count: u64, requests: u64, tokens: u64, concurrency: u32) -> Self {
        let mut shares = Vec::from_iter((0..count).map(|id| Share::new(Id(id))));
        let limits = Limits {
            requests_per_minute: NonZeroU64::new(requests),
            tokens_per_minute: NonZeroU64::new(tokens),
            concurrency: NonZeroU32::new(concurrency),
        };
        shares.iter_mut().for_each(|share| share.set_limits(limits));
        Self { shares, stored: Quota::default(), writes: 0, now: Duration::from_secs(1 << 31) }
    }

    /// One router writes what it has to. It learns of others' writes only when its own fails.
    fn exchange(&mut self, router: usize) {
        let share = &mut self.shares[router];
        for _ in 0..10 {
            let Some(exchange) = share.propose(self.now) else { return };
            let is_current = *share.quota() == self.stored;
            if is_current {
                (self.stored, self.writes) = (exchange.quota.clone(), self.writes + 1);
            }
            share.conclude(&exchange, is_current, self.now);
            share.observe(self.stored.clone());
        }
        panic!("the router never stops writing");
    }

    fn exchange_all(&mut self) {
        for router in 0..self.shares.len() {
            self.shares[router].observe(self.stored.clone());
            self.exchange(router);
        }
    }

    fn admit(&mut self, router: usize, tokens: u64) -> Result<(), Exceeded> {
        let applicant = self.shares[router].apply(tokens, self.now)?;
        let outcome = (0..10).find_map(|round| {
            match self.shares[router].try_admit(&applicant, self.now) {
                Ok(false) if round == 0 => self.exchange(router),
                Ok(false) => {
                    self.now += if round < 4 { Duration::ZERO } else { GRACE };
                    self.exchange_all();
                }
                decided => return Some(decided.map(drop)),
            }
            None
        });
        self.shares[router].withdraw(&applicant);
        outcome.expect("a request is admitted or refused")
    }

    fn run(&mut self, router: usize, tokens: u64) -> Result<(), Exceeded> {
        self.admit(router, tokens).map(|()| self.shares[router].release(0, 0))
    }
}

#[test]
fn a_refusal_says_when_to_come_back_and_is_right() {
    let mut routers = Routers::new(2, 10, 0, 0);
    assert_eq!((0..40).filter(|request| routers.run(request % 2, 1).is_ok()).count(), 10);
    let exceeded = routers.run(0, 1).unwrap_err();
    assert_eq!(
        exceeded,
        Exceeded { limit: Limit::RequestsPerMinute(10), retry_after: Duration::from_secs(6) }
    );
    routers.now += Duration::from_millis(5999);
    assert!(routers.run(0, 1).is_err());
    routers.now += Duration::from_millis(1);
    assert!(routers.run(0, 1).is_ok());
}

#[test]
fn a_router_that_sees_its_own_lease_before_the_answer_does_not_refuse() {
    let Routers { mut shares, now, .. } = Routers::new(1, 1, 100, 0);
    let share = &mut shares[0];
    let applicant = share.apply(100, now).unwrap();
    let exchange = share.propose(now).unwrap();
    share.observe(exchange.quota.clone());
    assert_eq!(share.try_admit(&applicant, now), Ok(false));
    share.conclude(&exchange, true, now);
    assert_eq!(share.try_admit(&applicant, now), Ok(true));
}

#[test]
fn a_tenant_far_over_its_limit_gets_the_limit_with_few_writes() {
    for busy_routers in [1, 3] {
        let mut routers = Routers::new(3, 6000, 0, 0);
        let admitted = (0..60_000).filter(|request| {
            routers.now += Duration::from_millis(2);
            routers.run(request % busy_routers, 1).is_ok()
        });
        // What the bucket held, and two minutes' refill.
        assert!((17_000..=18_300).contains(&admitted.count()));
        assert!(routers.writes < 100, "{}", routers.writes);
    }
}

#[test]
fn routers_that_see_one_request_each_leave_the_rest_to_a_busy_one() {
    let mut routers = Routers::new(31, 1000, 0, 0);
    (1..31).for_each(|router| routers.run(router, 1).unwrap());
    assert!((0..2000).filter(|_| routers.run(0, 1).is_ok()).count() >= 970);
}

#[test]
fn an_unused_reservation_and_a_debt_both_reach_the_other_router() {
    let mut routers = Routers::new(2, 0, 1000, 0);
    routers.admit(0, 1000).unwrap();
    assert!(routers.run(1, 500).is_err());
    routers.shares[0].release(0, 900);
    routers.now += Duration::from_secs(1);
    routers.exchange_all();
    routers.admit(1, 800).unwrap();
    routers.shares[1].spend(2000);
    routers.now += Duration::from_secs(1);
    routers.exchange(1);
    assert!(routers.run(0, 100).unwrap_err().retry_after > Duration::from_secs(100));
}

#[test]
fn idle_permits_move_to_the_router_that_needs_them_and_a_dead_routers_lapse() {
    let mut routers = Routers::new(2, 0, 0, 2);
    (0..100).for_each(|_| routers.run(0, 1).unwrap());
    assert_eq!(routers.writes, 1);
    assert_eq!([1, 1, 0, 1].map(|router| routers.admit(router, 1).is_ok()), [true, true, false, false]);
    for _ in 0..60 {
        routers.now += Duration::from_secs(1);
        routers.exchange_all();
    }
    assert_eq!(routers.admit(0, 1).unwrap_err().limit, Limit::Concurrency(2), "they are renewed");
    routers.shares.pop();
    routers.now += Duration::from_secs(15);
    assert!(routers.admit(0, 1).is_ok());
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_traffic_gets_past_the_stated_overshoot(
        (requests, tokens, concurrency) in (1..200u64, 100..5000u64, 1..6u32),
        events in prop::collection::vec((0..3usize, 1..=100u64, 0..200u64, any::<bool>()), 1..400),
    ) {
        let mut routers = Routers::new(3, requests, tokens, concurrency);
        let (start, mut running, mut used) = (routers.now, Vec::<(usize, u64)>::new(), [0, 0]);
        for (router, size, millis, ends) in events {
            routers.now += Duration::from_millis(millis);
            routers.exchange_all();
            if let Some((router, size)) = running.pop_if(|_| ends) {
                routers.shares[router].release(0, size / 2);
                used[1] -= size / 2;
            }
            if routers.admit(router, size).is_ok() {
                running.push((router, size));
                used = [used[0] + 1, used[1] + size];
            }
            prop_assert!(running.len() <= concurrency as usize);
            let minutes = (routers.now - start).as_secs_f64() / 60.0;
            for (used, limit) in used.into_iter().zip([requests, tokens]) {
                prop_assert!(used as f64 <= limit as f64 * (1.05 + minutes), "{} of {}", used, limit);
            }
        }
    }
}
