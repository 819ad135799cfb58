//! Moving positions between two caches. The simulation checks whatever is resumed from them.

use reprise_engine::ModelShape;

use super::simulation::{CONTROL_TOKEN, DENSE, HYBRID, SHAPES, Simulation, text};

#[test]
fn a_chat_goes_on_exactly_where_it_left_off_on_another_replica() {
    // Large pages, so that a transfer takes several chunks.
    for shape in SHAPES.map(|shape| ModelShape { page_bytes: 10 << 20, ..shape }) {
        let (mut source, mut heir) = (Simulation::roomy(shape), Simulation::roomy(shape));
        let prompt = text(100, 1000);
        heir.run(&prompt[..300], 1);
        let reply = source.run(&prompt, 30).reply.clone();

        let trails: Vec<_> = source.scheduler.cache.take_trails().collect();
        let [trail] = &trails[..] else { panic!("one sequence has ended") };
        assert_eq!(trail.anchors, [999, 1029]);
        assert!(trail.anchors.iter().all(|&anchor| heir.pull(&source, &trail.tokens[..anchor], usize::MAX)));
        assert_eq!(heir.cached(&prompt, 1), 999);
        assert_eq!(heir.cached(&[prompt, reply, text(5000, 20)].concat(), 1), 1029);
    }
}

#[test]
fn a_broken_transfer_leaves_only_what_is_of_use() {
    for (shape, useful) in [(DENSE, 960), (HYBRID, 0)] {
        let (mut source, mut heir) = (Simulation::roomy(shape), Simulation::roomy(shape));
        let prompt = text(100, 1000);
        source.run(&prompt, 1);
        assert!(!heir.pull(&source, &prompt, 1));
        assert_eq!((heir.probe(&prompt), heir.scheduler.cache.used_tokens()), (useful, useful));
    }
}

#[test]
fn trails_come_newest_first_with_the_system_prompt_and_the_latest_anchors() {
    let mut simulation = Simulation::roomy(HYBRID);
    let message = |seed: u32| [text(seed * 1000, 99), vec![CONTROL_TOKEN]].concat();
    simulation.run(&text(50_000, 10), 1);
    simulation.run(&[(1..=6).flat_map(message).collect(), text(10, 5)].concat(), 11);
    let anchors: Vec<_> = simulation.scheduler.cache.all_trails().map(|trail| trail.anchors).collect();
    assert_eq!(anchors, [vec![100, 600, 604, 615], vec![9, 10]]);
}
