//! Publishers and an index, checked against a search through the tokens themselves.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use reprise_control_plane::{CacheIndex, HashedPrompt, OutOfSync, Publisher};
use reprise_proto::{BLOCK_TOKENS, CacheEntry, Load, PrefixHash};

fn root() -> PrefixHash {
    PrefixHash::root("model", b"")
}

/// As a worker names the end of `prefix`.
fn entry(prefix: &[u32]) -> CacheEntry {
    let edge = (prefix.len() - 1) / BLOCK_TOKENS * BLOCK_TOKENS;
    root().blocks(&prefix[..edge]).last().unwrap_or(root()).entry(edge, &prefix[edge..])
}

/// Runs of few symbols, so that texts share prefixes and end on and off block edges.
fn text() -> impl Strategy<Value = Vec<u32>> {
    prop::collection::vec(0..2_u32, 1..10)
        .prop_map(|runs| runs.iter().flat_map(|&token| [token; 16]).collect())
}

#[derive(Clone, Debug)]
struct Step {
    replica: usize,
    added: Vec<Vec<u32>>,
    removed: Vec<Index>,
    lost: bool,
    probe: Vec<u32>,
}

fn step() -> impl Strategy<Value = Step> {
    let (added, removed) = (prop::collection::vec(text(), 0..3), prop::collection::vec(any::<Index>(), 0..3));
    (0..3_usize, added, removed, prop::bool::weighted(0.2), text())
        .prop_map(|(replica, added, removed, lost, probe)| Step { replica, added, removed, lost, probe })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_loss_is_noticed_and_the_index_then_matches_the_replica(steps in prop::collection::vec(step(), 1..60)) {
        let mut index = CacheIndex::default();
        let many: Vec<_> = (0..70).map(|_| index.add_replica()).collect();
        let ids = [many[0], many[1], many[69]];
        let mut publishers = [0, 1, 2].map(Publisher::new);
        let mut held = [const { Vec::<Vec<u32>>::new() }; 3];
        let mut missed_a_delta = [false; 3];
        for (id, publisher) in ids.iter().zip(&publishers) {
            index.apply(*id, &publisher.snapshot()).unwrap();
        }
        for Step { replica, added, removed, lost, mut probe } in steps {
            let prefixes = &mut held[replica];
            prefixes.extend(added.iter().cloned());
            let removed = removed.iter().take(prefixes.len());
            let removed = removed.map(|at| entry(&prefixes.swap_remove(at.index(prefixes.len())))).collect();
            let added = added.iter().map(|prefix| entry(prefix)).collect();
            let message = publishers[replica].update(added, removed, Load::default());
            if lost {
                missed_a_delta[replica] |= !(message.added.is_empty() && message.removed.is_empty());
                continue;
            }
            let failed = index.apply(ids[replica], &message).is_err();
            prop_assert_eq!(failed, std::mem::take(&mut missed_a_delta[replica]));
            if failed {
                index.apply(ids[replica], &publishers[replica].snapshot()).unwrap();
            }

            probe.push(0);
            let depths = index.depths(&HashedPrompt::new(root(), probe.clone()));
            for replica in (0..3).filter(|&replica| !missed_a_delta[replica]) {
                let deepest = held[replica].iter().filter(|prefix| probe.starts_with(prefix)).map(Vec::len).max();
                prop_assert_eq!(depths.of(ids[replica]), deepest.unwrap_or(0));
            }
        }
    }
}

#[test]
fn a_change_that_leaves_the_set_as_it_was_is_a_heartbeat() {
    let (kept, fleeting) = (entry(&[1]), entry(&[2]));
    let mut publisher = Publisher::new(0);
    let delta = publisher.update(vec![kept], vec![], Load::default());
    let load = Load { running: 3, ..Load::default() };
    let heartbeat = publisher.update(vec![kept, fleeting], vec![fleeting, kept], load);
    assert_eq!((heartbeat.sequence, heartbeat.digest), (delta.sequence, delta.digest));
    assert_eq!((heartbeat.added, heartbeat.removed, heartbeat.load), (vec![], vec![], Some(load)));
}

#[test]
fn a_wrong_digest_discards_what_the_replica_advertised() {
    let (mut index, mut publisher) = (CacheIndex::default(), Publisher::new(0));
    let replica = index.add_replica();
    index.apply(replica, &publisher.snapshot()).unwrap();
    let mut delta = publisher.update(vec![entry(&[1]), entry(&[2])], vec![], Load::default());
    delta.added.pop();
    assert_eq!(index.apply(replica, &delta), Err(OutOfSync::Digest));
    assert_eq!(index.depths(&HashedPrompt::new(root(), vec![1, 1])).of(replica), 0);
    let heartbeat = publisher.update(vec![], vec![], Load::default());
    assert_eq!(index.apply(replica, &heartbeat), Err(OutOfSync::NoSnapshot));
}

#[test]
fn a_prompts_last_token_is_never_counted_as_cached() {
    let (mut index, mut publisher) = (CacheIndex::default(), Publisher::new(0));
    let replica = index.add_replica();
    publisher.update([10, 11, 64].map(|depth| entry(&vec![7; depth])).to_vec(), vec![], Load::default());
    index.apply(replica, &publisher.snapshot()).unwrap();
    let depth = |length| index.depths(&HashedPrompt::new(root(), vec![7; length])).of(replica);
    assert_eq!([10, 11, 12, 64, 65].map(depth), [0, 10, 11, 11, 64]);
}
