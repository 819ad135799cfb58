//! Random edits, cancellations and budgets. The simulation checks every step.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use reprise_proto::Owner;

use super::simulation::{CONTROL_TOKEN, SHAPES, Simulation, seeded};

#[derive(Clone, Debug)]
enum Action {
    /// Keeps the start of an earlier prompt and its reply, and adds to it.
    Submit {
        earlier: Index,
        kept: usize,
        added: Vec<u32>,
        max_tokens: usize,
        namespace: u8,
        skip_cache: bool,
    },
    /// Another replica runs an earlier request, and this one pulls some or all of the result.
    Pull {
        earlier: Index,
        cache_chunks: usize,
    },
    Cancel(Index),
    Purge(u64),
    Steps(usize),
}

fn action() -> impl Strategy<Value = Action> {
    let token = || prop_oneof![30 => 0..2u32, 1 => Just(CONTROL_TOKEN)];
    let added = prop_oneof![prop::collection::vec(token(), 0..3), prop::collection::vec(token(), 0..250)];
    let submit = (any::<Index>(), 1..700usize, added, 1..90usize, 0..3u8, prop::bool::weighted(0.1))
        .prop_map(|(earlier, kept, added, max_tokens, namespace, skip_cache)| Action::Submit {
            earlier,
            kept,
            added,
            max_tokens,
            namespace,
            skip_cache,
        });
    prop_oneof![4 => submit, 1 => (any::<Index>(), 0..4usize).prop_map(|(earlier, cache_chunks)| Action::Pull { earlier, cache_chunks }), 1 => any::<Index>().prop_map(Action::Cancel), 1 => (0..12u64).prop_map(Action::Purge), 3 => (1..40usize).prop_map(Action::Steps)]
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn every_request_sees_its_own_state_and_finishes_and_all_memory_is_accounted_for(
        shape in select(&SHAPES),
        context in 100..1500usize,
        checkpoints in prop_oneof![0..3usize, 0..30usize],
        actions in prop::collection::vec(action(), 1..50),
    ) {
        let mut simulation = Simulation::fitting(shape, context, checkpoints);
        let mut peer = Simulation::roomy(shape);
        let mut cancelled = Vec::new();
        simulation.submit(&[1], 1);
        for action in actions {
            match action {
                Action::Submit { earlier, kept, added, max_tokens, namespace, skip_cache } => {
                    let earlier = earlier.get(&simulation.requests);
                    let start = earlier.prompt.iter().chain(&earlier.reply).take(kept);
                    let prompt: Vec<_> = start.chain(&added).take(context - max_tokens).copied().collect();
                    simulation.submit_as(namespace, skip_cache, &prompt, max_tokens);
                }
                Action::Pull { earlier, cache_chunks } => {
                    let prompt = earlier.get(&simulation.requests).prompt.clone();
                    peer.run(&prompt, 1);
                    simulation.pull(&peer, &prompt, cache_chunks);
                }
                Action::Cancel(which) => {
                    let which = which.index(simulation.requests.len());
                    simulation.scheduler.cancel(|&owner| owner == which);
                    cancelled.push(which);
                }
                Action::Purge(owner) => {
 simulation.scheduler.cache.purge(&[Owner(owner)].into());
 simulation.step();
 }
                Action::Steps(count) => (0..count).for_each(|_| drop(simulation.step())),
            }
        }
        simulation.drain();
        simulation.audit();
        for (id, request) in simulation.requests.iter().enumerate().filter(|(id, _)| !cancelled.contains(id)) {
            prop_assert_eq!(request.reply.len(), request.max_tokens, "request {}", id);
        }
    }
}
