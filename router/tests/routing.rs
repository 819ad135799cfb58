//! The routing rule under virtual time, against replicas that advertise as workers do.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reprise_control_plane::{HashedPrompt, Publisher, ReplicaId};
use reprise_proto::{Load, MAX_WAITING, PrefixHash};
use reprise_router::routing::{Route, Routing, Ticket};

const SLOTS: u32 = 4;

struct Cluster {
    routing: Routing<usize>,
    replicas: Vec<(ReplicaId, Publisher)>,
    now: Duration,
    last_token: u32,
}

fn hashed(tokens: &[u32]) -> HashedPrompt {
    HashedPrompt::new(PrefixHash::root("model", b""), tokens.to_vec())
}

impl Cluster {
    fn new(replicas: usize) -> Self {
        let mut cluster =
            Self { routing: Routing::default(), replicas: vec![], now: Duration::ZERO, last_token: 0 };
        cluster.replicas = (0..replicas).map(|replica| cluster.start(replica)).collect();
        cluster
    }

    fn start(&mut self, replica: usize) -> (ReplicaId, Publisher) {
        let (id, publisher) = (self.routing.add_replica(replica, SLOTS, self.now), Publisher::new(0));
        self.routing.advertise(id, &publisher.snapshot(), self.now).unwrap();
        (id, publisher)
    }

    /// `prefix` and then tokens that no other text has.
    fn after(&mut self, prefix: &[u32], length: u32) -> Vec<u32> {
        self.last_token += length;
        prefix.iter().copied().chain(self.last_token - length..self.last_token).collect()
    }

    fn dispatch(&mut self, prompt: &[u32]) -> (Ticket, usize) {
        self.now += Duration::from_millis(1);
        let Route { ticket, replica, .. } =
            self.routing.route(&hashed(prompt), |_| true, |_, _| true, self.now).unwrap();
        (ticket, *replica)
    }

    fn report(&mut self, replica: usize, load: Load) {
        let (id, publisher) = &mut self.replicas[replica];
        self.routing.advertise(*id, &publisher.update(vec![], vec![], load), self.now).unwrap();
    }

    /// Runs a request to its end, and waits. Gives the replica, and the prompt with its reply.
    fn turn(&mut self, prompt: &[u32], reply: u32) -> (usize, Vec<u32>) {
        let (ticket, replica) = self.dispatch(prompt);
        self.routing.prefilled(ticket);
        self.routing.finish(ticket, self.now);
        let history = self.after(prompt, reply);
        let entries = [hashed(prompt).entries_after(0), hashed(&history).entries_after(0)].concat();
        // Measured speeds are far apart, as they are after a few short prompts.
        let load = Load { prefill_tokens_per_second: 100.0 + 900.0 * replica as f32, ..Load::default() };
        let (id, publisher) = &mut self.replicas[replica];
        self.routing.advertise(*id, &publisher.update(entries, vec![], load), self.now).unwrap();
        self.now += Duration::from_secs(2);
        (replica, history)
    }

    /// How many of these new chats each replica gets.
    fn spread(&mut self, system: &[u32], lengths: &[u32]) -> Vec<usize> {
        let mut counts = vec![0; self.replicas.len()];
        for &length in lengths {
            let prompt = self.after(system, length);
            counts[self.turn(&prompt, 8).0] += 1;
        }
        counts
    }
}

fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn four_short_chats_split_evenly_whatever_came_before(
        template in 0..100_u32,
        lengths in prop::collection::vec(5..200_u32, 4),
        earlier_turns in 0..6,
    ) {
        let mut cluster = Cluster::new(2);
        let mut history = vec![];
        for _ in 0..earlier_turns {
            let prompt = cluster.after(&history, 500);
            history = cluster.turn(&prompt, 100).1;
        }
        let template = cluster.after(&[], if earlier_turns > 0 { template % 64 } else { template });
        let lengths: Vec<_> = lengths.iter().map(|length| length + 64 * u32::from(template.len() >= 64)).collect();
        prop_assert_eq!(cluster.spread(&template, &lengths), [2, 2]);
    }

    #[test]
    fn twelve_chats_under_one_system_prompt_spread(
        system in 64..4000_u32,
        lengths in prop::collection::vec(2..700_u32, 12),
        replicas in 2..4_usize,
    ) {
        let mut cluster = Cluster::new(replicas);
        let system = cluster.after(&[], system);
        let counts = cluster.spread(&system, &lengths);
        prop_assert!(counts.iter().all(|count| count.abs_diff(12 / replicas) <= 1), "{counts:?}");
    }

    #[test]
    fn on_an_idle_cluster_every_follow_up_goes_to_its_warm_replica(
        system in prop_oneof![0..64_u32, 64..1000_u32],
        turns in prop::collection::vec((0..6_usize, 2..40_u32, 1..80_u32, any::<bool>()), 1..40),
    ) {
        let mut cluster = Cluster::new(3);
        let mut chats = vec![(None, cluster.after(&[], system)); 6];
        for (chat, message, reply, retokenized) in turns {
            let (home, history) = &chats[chat];
            let prompt = cluster.after(history, message);
            let (replica, history) = cluster.turn(&prompt, reply);
            prop_assert_eq!(replica, home.unwrap_or(replica));
            chats[chat] = (Some(replica), if retokenized { cluster.after(&prompt, reply) } else { history });
        }
    }
}

#[test]
fn a_follow_up_that_outruns_the_advertisements_still_finds_its_replica() {
    let mut cluster = Cluster::new(2);
    let prompt = cluster.after(&[], 10);
    let (ticket, warm) = cluster.dispatch(&prompt);
    cluster.routing.prefilled(ticket);
    cluster.routing.finish(ticket, cluster.now);
    cluster.report(warm, Load { running: 1, queued_prefill_tokens: 10, ..Load::default() });
    let follow_up = cluster.after(&prompt, 40);
    assert_eq!(cluster.dispatch(&follow_up).1, warm);
}

#[test]
fn credit_lapses_if_the_prompt_is_never_advertised() {
    for evaluated in [false, true] {
        let mut cluster = Cluster::new(2);
        let prompt = cluster.after(&[], 1000);
        let (ticket, first) = cluster.dispatch(&prompt);
        if evaluated {
            cluster.routing.prefilled(ticket);
        }
        cluster.routing.finish(ticket, cluster.now);
        cluster.now += Duration::from_secs(if evaluated { 2 } else { 0 });
        assert_ne!(cluster.dispatch(&prompt).1, first);
    }
}

#[test]
fn a_lone_chat_stays_put_through_regenerating_and_editing() {
    let mut cluster = Cluster::new(2);
    let mut prompt = cluster.after(&[], 1894);
    let home = cluster.turn(&prompt, 100).0;
    for (kept, length) in [(1893, 2539), (1626, 2995), (1808, 3684), (2453, 4082), (2909, 4683)] {
        prompt = cluster.after(&prompt[..kept], length - kept as u32);
        for _ in 0..5 {
            assert_eq!(cluster.turn(&prompt, 100).0, home);
        }
    }
}

#[test]
fn load_counts_from_dispatch() {
    let mut cluster = Cluster::new(2);
    let (long, short) = (cluster.after(&[], 5000), [(); 3].map(|()| cluster.after(&[], 20)));
    let busy = cluster.dispatch(&long).1;
    assert_eq!(short.map(|prompt| cluster.dispatch(&prompt).1), [1 - busy; 3]);
}

#[test]
fn a_warm_replica_wins_when_a_little_busy_and_loses_when_swamped() {
    let cases = [
        (Load { running: 2, ..Load::default() }, true),
        (Load { running: SLOTS, ..Load::default() }, false),
        (Load { running: 1, queued_prefill_tokens: 8000, ..Load::default() }, false),
    ];
    for (load, stays) in cases {
        let mut cluster = Cluster::new(2);
        let prompt = cluster.after(&[], 2000);
        let (warm, history) = cluster.turn(&prompt, 10);
        cluster.report(warm, load);
        let follow_up = cluster.after(&history, 20);
        assert_eq!(cluster.dispatch(&follow_up).1 == warm, stays, "{load:?}");
    }
}

#[test]
fn of_two_equal_backlogs_the_faster_replicas_is_joined() {
    let mut cluster = Cluster::new(2);
    for (replica, prefill_tokens_per_second) in [(0, 100.0), (1, 400.0)] {
        let load =
            Load { running: 1, queued_prefill_tokens: 1000, prefill_tokens_per_second, ..Load::default() };
        cluster.report(replica, load);
    }
    assert_eq!(cluster.dispatch(&[1, 2, 3]).1, 1);
}

#[test]
fn a_restarted_replica_has_lost_its_entries_and_its_requests() {
    let mut cluster = Cluster::new(2);
    let prompt = cluster.after(&[], 1000);
    let warm = cluster.turn(&prompt, 10).0;
    let elsewhere = hashed(&prompt[..100]);
    let Route { ticket, .. } =
        cluster.routing.route(&elsewhere, |&replica| replica != warm, |_, _| true, cluster.now).unwrap();
    cluster.routing.prefilled(ticket);
    cluster.routing.finish(ticket, cluster.now);
    let (orphan, replica) = cluster.dispatch(&prompt);
    assert_eq!(replica, warm);

    cluster.routing.remove_replica(cluster.replicas[warm].0);
    cluster.replicas[warm] = cluster.start(warm);
    cluster.routing.finish(orphan, cluster.now);
    assert_ne!(cluster.dispatch(&prompt).1, warm);
}

#[test]
fn a_request_sent_away_is_told_of_the_warm_replica_if_it_may_pull_from_it() {
    for may_pull in [false, true] {
        let mut cluster = Cluster::new(2);
        let prompt = cluster.after(&[], 200);
        let (warm, _) = cluster.turn(&prompt, 8);
        let route =
            cluster.routing.route(&hashed(&prompt), |&replica| replica != warm, |_, _| may_pull, cluster.now);
        assert_eq!(route.unwrap().source, may_pull.then_some((&warm, 199)));
    }
}

#[test]
fn a_replica_with_a_full_queue_is_given_no_more() {
    let mut cluster = Cluster::new(1);
    let tickets = Vec::from_iter((0..SLOTS + MAX_WAITING).map(|_| cluster.dispatch(&[1]).0));
    assert!(cluster.routing.route(&hashed(&[1]), |_| true, |_, _| true, cluster.now).is_none());
    cluster.routing.finish(tickets[0], cluster.now);
    assert_eq!(cluster.dispatch(&[1]).1, 0);
}

#[test]
fn a_prompt_is_credited_only_until_its_replica_says_what_it_kept() {
    let mut cluster = Cluster::new(1);
    let prompt = cluster.after(&[], 200);
    cluster.dispatch(&prompt);
    let (id, publisher) = &mut cluster.replicas[0];
    let only_its_end = publisher.update(vec![hashed(&prompt).entry(199)], vec![], Load::default());
    cluster.routing.advertise(*id, &only_its_end, cluster.now).unwrap();
    let route = cluster.routing.route(&hashed(&prompt[..150]), |_| true, |_, _| true, cluster.now);
    assert_eq!(route.unwrap().cached, 0);
}

/// Whether a chat of 2,000 tokens stays on its replica, if that reports `warm` and the other `cold`.
fn stays(warm: Load, cold: Load) -> bool {
    let mut cluster = Cluster::new(2);
    let prompt = cluster.after(&[], 2000);
    let (home, history) = cluster.turn(&prompt, 10);
    cluster.report(home, warm);
    cluster.report(1 - home, cold);
    let follow_up = cluster.after(&history, 20);
    cluster.dispatch(&follow_up).1 == home
}

#[test]
fn a_chat_puts_up_with_a_queue_when_caches_are_full_unless_it_can_be_pulled_or_would_not_fit() {
    let roomy = Load { running: 2, cache_capacity_tokens: 50_000, ..Load::default() };
    let full = Load { cache_used_tokens: 50_000, ..roomy };
    let queued = |load| Load { queued_prefill_tokens: 40_000, ..load };
    assert!(!stays(queued(roomy), roomy));
    assert!(stays(queued(full), full));
    assert!(!stays(queued(full), Load { fetch_tokens_per_second: 1e6, ..full }));
    assert!(!stays(Load { claimed_tokens: 90_000, ..full }, full));
}

#[test]
fn a_prompt_that_is_nearly_evaluated_counts_for_what_is_left_of_it() {
    let mut cluster = Cluster::new(2);
    let (long, short) = (cluster.after(&[], 5000), cluster.after(&[], 1000));
    let nearly_done = cluster.dispatch(&long).1;
    cluster.dispatch(&short);
    cluster.report(nearly_done, Load { running: 1, queued_prefill_tokens: 100, ..Load::default() });
    assert_eq!(cluster.dispatch(&[u32::MAX]).1, nearly_done);
}
