use std::time::Duration;

use super::chats::Chats;
use super::cluster::Cluster;
use super::hardware::{Costs, Hardware, State};
use super::outcome::{Limits, Outcome, Summary};
use super::rules::Rule;
use super::workload::{Half, Workload};
use super::{calibration, pooled};
use crate::trace::{Request, Trace};

const COSTS: Costs =
    Costs { step: 5e-3, output: 4e-4, token: 3e-4, pair: 5e-8, key: 6e-7, copied_byte: 0.0, gpu: false };
const LIMITS: Limits = Limits { first_token: Duration::from_secs(2), per_token: Duration::from_secs(1) };

/// Each worker has room for `cache_tokens` of pages.
fn cluster(state: State, workers: usize, cache_tokens: usize, scale: usize) -> Cluster {
    let shape = state.shape();
    let hardware = Hardware {
        shape,
        costs: COSTS,
        slots: 16,
        cache_bytes: cache_tokens / 64 * shape.page_bytes,
        disk_bytes: 0,
        transfer_bytes_per_second: 4e9,
        scale,
    };
    Cluster { hardware, workers, routers: 1, rule: Rule::Reprise, peers: false, seed: 1 }
}

/// Requests of 1,000 tokens with replies of 10, each given by its second and its two blocks.
fn recorded(requests: &[(u64, [u32; 2])]) -> Workload {
    let request = |&(second, blocks): &(u64, [u32; 2])| Request {
        arrival: Duration::from_secs(second),
        turn: None,
        prompt_tokens: 1000,
        reply_tokens: 10,
        blocks: blocks.into(),
    };
    Workload::new(&Trace { block_tokens: 512, requests: requests.iter().map(request).collect() }, None)
        .unwrap()
}

fn play(cluster: Cluster, workload: &Workload) -> Outcome {
    cluster.run(workload, workload.as_recorded(), Limits::NONE, usize::MAX)
}

fn cached(cluster: Cluster, workload: &Workload) -> Vec<usize> {
    play(cluster, workload).records.iter().map(|record| record.cached_tokens).collect()
}

#[test]
fn a_lone_request_takes_what_the_cost_model_says_at_any_scale() {
    let prefill = 2.0 * COSTS.step + COSTS.output + 1000.0 * COSTS.token + 1000.0 * 500.0 * COSTS.pair;
    let per_token = COSTS.step + COSTS.output + COSTS.token + 1005.0 * COSTS.key;
    for (scale, tolerance) in [(1, 0.001), (8, 0.1)] {
        let summary = play(cluster(State::Dense, 1, 4096, scale), &recorded(&[(0, [0, 1])])).summary();
        assert!((summary.ttft_ms.mean / 1e3 / prefill - 1.0).abs() < tolerance, "{summary:?}");
        assert!((summary.tpot_ms.mean / 1e3 / per_token - 1.0).abs() < tolerance, "{summary:?}");
    }
}

#[test]
fn what_is_evicted_comes_back_from_disk_for_every_kind_of_state() {
    let workload = recorded(&Vec::from_iter(
        (0..20).chain([0]).zip(0..).map(|(chat, turn)| (10 * turn, [2 * chat, 2 * chat + 1])),
    ));
    for state in [State::Dense, State::Window, State::Hybrid] {
        let mut cluster = cluster(state, 1, 16_384, 1);
        assert_eq!(cached(cluster, &workload)[20], 0, "{state:?}");
        cluster.hardware.disk_bytes = 1 << 40;
        assert_eq!(cached(cluster, &workload)[20], 999, "{state:?}");
        cluster.hardware.disk_bytes = cluster.hardware.cache_bytes / 2;
        assert_eq!(cached(cluster, &workload)[20], 0, "{state:?}");
    }
}

#[test]
fn a_peer_is_pulled_from_only_if_that_beats_evaluating() {
    let workload = recorded(&[(0, [0, 1]), (10, [2, 3]), (20, [4, 5]), (30, [0, 6])]);
    for (peers, speed, expected) in [(true, 4e9, 512), (false, 4e9, 0), (true, 1e8, 0)] {
        let mut cluster =
            Cluster { rule: "round-robin".parse().unwrap(), peers, ..cluster(State::Dense, 2, 8192, 1) };
        cluster.hardware.transfer_bytes_per_second = speed;
        assert_eq!(cached(cluster, &workload)[3], expected);
    }
}

#[test]
fn calibration_finds_the_costs_that_made_its_times() {
    let (cluster, probes) = (cluster(State::Dense, 2, 1 << 16, 1), calibration::probes(2));
    let fitted = calibration::fit(cluster, &probes, &play(cluster, &probes).records);
    let terms = |costs: Costs| [costs.step, costs.output, costs.token, costs.pair, costs.key];
    assert!(terms(fitted).iter().zip(terms(COSTS)).all(|(a, b)| (a / b - 1.0).abs() < 0.05), "{fitted:?}");
}

#[test]
fn the_halves_of_a_trace_have_no_session_in_common_and_a_replay_keeps_its_rate() {
    let trace = Chats { count: 10, ..Chats::default() }.trace(1);
    for (half, expected) in [(Half::First, 0..5), (Half::Second, 5..10)] {
        let workload = Workload::new(&trace, Some(half)).unwrap();
        let mut sessions =
            Vec::from_iter(workload.requests().iter().map(|request| request.turn.unwrap().session));
        sessions.dedup();
        assert_eq!(sessions, Vec::from_iter(expected));
    }
    let schedule = recorded(&[(0, [0, 1]), (0, [0, 2]), (7, [3, 4])]).schedule(50.0, 20, 1);
    let rate = schedule.arrivals.len() as f64 / schedule.measured.end.as_secs_f64();
    assert!((rate - 50.0).abs() < 0.1 && schedule.arrivals.is_sorted_by_key(|arrival| arrival.at), "{rate}");
}

/// Four workers whose memory holds about the chats under way, for 800 requests or so at `rate`.
fn under_load(change: impl FnOnce(&mut Cluster, &mut Workload), rate: f64) -> (Summary, f64) {
    let chats = Chats {
        count: 40,
        system_tokens: 1024,
        message_tokens: 50..=1500,
        reply_tokens: 16..=64,
        think_seconds: 2.0..=20.0,
        ..Chats::default()
    };
    let mut workload = Workload::new(&chats.trace(1), None).unwrap();
    let mut cluster = cluster(State::Dense, 4, 80_000, 8);
    change(&mut cluster, &mut workload);
    let mut schedule = workload.schedule(rate, cluster.workers, 1);
    schedule.measured = Duration::from_secs(40)..Duration::from_secs_f64(800.0 / rate);
    schedule.arrivals.retain(|arrival| arrival.at < schedule.measured.end);
    let outcome = cluster.run(&workload, schedule, LIMITS, usize::MAX);
    let is_plain = cluster.rule == Rule::Reprise && cluster.routers == 1 && workload.shares;
    (outcome.summary(), if is_plain { pooled::hit_rate(&cluster, &workload, &outcome) } else { f64::NAN })
}

#[test]
fn the_rule_beats_its_rivals_nears_a_pooled_cache_and_holds_up_with_four_routers() {
    const RATE: f64 = 5.0;
    let (own, pooled) = under_load(|_, _| {}, RATE);
    assert!(own.within_limits >= 0.9 && own.hit_rate >= 0.9 * pooled, "{own:?} {pooled}");
    for rival in Rule::ALL.into_iter().skip(1) {
        let (theirs, _) = under_load(|cluster, _| cluster.rule = rival, RATE);
        assert!(own.within_limits >= theirs.within_limits, "{rival}: {theirs:?} {own:?}");
    }
    let (four, _) = under_load(|cluster, _| cluster.routers = 4, 0.95 * RATE);
    assert!(four.within_limits >= 0.9, "{four:?}");
}

#[test]
fn with_nothing_shared_the_rule_is_no_worse_than_least_load() {
    let unshared = |rule: &str| {
        under_load(|cluster, workload| (cluster.rule, workload.shares) = (rule.parse().unwrap(), false), 1.5)
            .0
    };
    let (own, least_load) = (unshared("reprise"), unshared("least-load"));
    assert_eq!(own.hit_rate, 0.0);
    assert!(own.within_limits >= least_load.within_limits, "{own:?} {least_load:?}");
}
