//! Several tenants on one replica. Tenant n has the weight n + 1.

use reprise_proto::Owner;

use super::simulation::{DENSE, LIMITS, SHAPES, Simulation, text};

fn flood(simulation: &mut Simulation, tenant: u8, requests: u32, prompt: u32, reply: usize) -> Vec<usize> {
    (1..=requests)
        .map(|request| simulation.submit_as(tenant, false, &text(request * 1000, prompt), reply))
        .collect()
}

#[test]
fn a_light_tenant_gets_a_slot_and_every_prompt_token_at_once_and_the_flood_loses_no_work() {
    for shape in SHAPES {
        let mut simulation = Simulation::roomy(shape);
        flood(&mut simulation, 1, 40, 300, 30);
        (0..200).for_each(|_| drop(simulation.step()));
        let (light, before) = (simulation.submit(&text(100, 110), 1), simulation.evaluated);
        while !simulation.finished.contains(&light) {
            simulation.step();
        }
        // Its own prompt, and the others' decoding in three steps.
        assert!(simulation.evaluated - before <= 110 + 3 * (LIMITS.slots - 1));
        simulation.drain();
        assert_eq!(simulation.evaluated, 40 * (300 + 29) + 110);
    }
}

#[test]
fn tenants_that_both_flood_are_served_by_their_weights() {
    for (prompt, reply) in [(400, 1), (5, 60), (200, 20)] {
        let mut simulation = Simulation::roomy(DENSE);
        let single = flood(&mut simulation, 0, 100, prompt, reply);
        flood(&mut simulation, 2, 100, prompt, reply);
        while simulation.finished.len() < 80 {
            simulation.step();
        }
        let served = simulation.finished.iter().filter(|id| single.contains(id)).count();
        assert!((17..=23).contains(&served), "{served} of 80, with prompts of {prompt}");
    }
}

#[test]
fn a_flood_of_prompts_leaves_another_tenant_its_cache() {
    for shape in SHAPES {
        let (mut simulation, chat) = (Simulation::fitting(shape, 2500, 14), text(100, 200));
        simulation.run(&chat, 1);
        flood(&mut simulation, 1, 30, 700, 100);
        simulation.drain();
        assert_eq!(simulation.cached(&chat, 1), 199, "{shape:?}");
    }
}

#[test]
fn what_an_idle_tenant_has_beyond_its_share_goes_to_a_busy_one() {
    let mut simulation = Simulation::fitting(DENSE, 31 * 64, 0);
    simulation.run(&text(100, 1900), 1);
    flood(&mut simulation, 1, 30, 300, 1);
    simulation.drain();
    assert_eq!(simulation.probe(&text(100, 1900)), 32 * 64 / 4);
}

#[test]
fn a_purge_takes_all_of_one_owner_and_nothing_of_another() {
    for shape in SHAPES {
        let mut simulation = Simulation::roomy(shape);
        simulation.run(&text(100, 300), 5);
        let (bytes, heard) = (simulation.scheduler.cache.bytes(), simulation.heard.clone());
        flood(&mut simulation, 1, 3, 300, 5);
        simulation.drain();
        simulation.scheduler.cache.purge(&[Owner(1)].into());
        simulation.step();
        assert_eq!((simulation.scheduler.cache.bytes(), &simulation.heard), (bytes, &heard));
        assert_eq!(simulation.cached(&text(100, 300), 1), 299);
    }
}
