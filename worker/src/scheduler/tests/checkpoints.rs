//! Where window and recurrent models can resume, with memory to spare and without.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use reprise_engine::ModelShape;
use reprise_proto::Miss;

use super::simulation::{CONTROL_TOKEN, DENSE, HYBRID, Simulation, WINDOW, seeded, text};
use crate::cache::Resumption;

const GRID: usize = 64;

const NEMOTRON_H_47B: ModelShape = ModelShape {
    page_bytes: 64 * (20 << 10),
    state_bytes: 730 << 20,
    multiply_adds_per_token: 47_000_000_000,
    ..DENSE
};

fn edited(prompt: &[u32], kept: usize, seed: u32) -> Vec<u32> {
    [&prompt[..kept], &text(seed * 100_000, 40)].concat()
}

#[test]
fn a_regenerate_and_a_next_turn_resume_exactly_with_room_for_two_checkpoints() {
    for shape in [WINDOW, HYBRID] {
        let mut simulation = Simulation::fitting(shape, 1100, 2);
        let prompt = text(100, 1000);
        simulation.run(&prompt, 30);
        assert_eq!(simulation.cached(&prompt, 30), 999);
        let next_turn = [prompt, simulation.requests[1].reply.clone(), text(5000, 20)].concat();
        assert_eq!(simulation.cached(&next_turn, 1), 1029);
    }
}

#[test]
fn an_edit_resumes_on_the_grid_and_the_next_one_where_the_first_branched() {
    let mut simulation = Simulation::roomy(HYBRID);
    let prompt = text(100, 1000);
    simulation.run(&prompt, 1);
    let missed = Resumption { matched: 500, position: 448, miss: Some(Miss::NoCheckpoint) };
    assert_eq!(simulation.run(&edited(&prompt, 500, 1), 1).resumption, missed);
    let exact = Resumption { matched: 500, position: 500, miss: None };
    assert_eq!(simulation.run(&edited(&prompt, 500, 2), 1).resumption, exact);
}

#[test]
fn a_window_model_resumes_at_any_token_until_its_pages_are_thinned() {
    let prompt = text(100, 3000);
    for (checkpoints, miss) in [(100, None), (6, Some(Miss::WindowEvicted))] {
        let mut simulation = Simulation::fitting(WINDOW, 3100, checkpoints);
        simulation.run(&prompt, 1);
        let resumption = simulation.run(&edited(&prompt, 1400, 1), 1).resumption;
        assert_eq!((resumption.matched, resumption.miss), (1400, miss));
        assert!(resumption.position >= 1024);
    }
}

#[test]
fn the_end_of_the_system_prompt_and_the_latest_message_starts_are_anchors() {
    let message = |seed: u32| [&[CONTROL_TOKEN][..], &text(seed * 1000, 297), &[CONTROL_TOKEN, 10]].concat();
    let prompt = [(1..=8).flat_map(message).collect(), vec![CONTROL_TOKEN, 11, 12, 13]].concat();
    let mut simulation = Simulation::fitting(HYBRID, 2500, 5);
    simulation.run(&prompt, 1);
    for start in [301, 1801, 2101, 2401] {
        assert_eq!(simulation.probe(&prompt[..start + 1]), start);
    }
}

#[test]
fn a_system_prompt_outlives_the_chats_that_use_it() {
    let mut simulation = Simulation::fitting(HYBRID, 2000, 6);
    let system = text(100, 1000);
    for chat in 1..30 {
        let cached = simulation.cached(&[system.clone(), text(chat * 10_000, 400)].concat(), 5);
        assert!(chat <= 2 || cached == 1000, "chat {chat} resumed at {cached}");
    }
}

#[test]
fn chats_that_take_turns_keep_their_anchors_before_any_keeps_its_grid() {
    let mut simulation = Simulation::fitting(HYBRID, 4 * 3000, 16);
    let mut chats: Vec<_> = (1..=4).map(|chat| text(chat * 10_000, 2000)).collect();
    for turn in 0..4 {
        for chat in &mut chats {
            let request = simulation.run(chat, 20);
            assert!(turn == 0 || chat.len() - request.resumption.position == 101, "{:?}", request.resumption);
            chat.extend(request.reply.iter().copied().chain(text(500, 100)));
        }
    }
}

/// A front end moves a note a few messages before the end. The lengths are from a user's log.
#[test]
fn a_moving_note_costs_little_more_than_the_floor_with_eleven_states_in_memory() {
    let mut simulation = Simulation::new(NEMOTRON_H_47B, 8 << 30);
    let mut prompt = text(100, 1894);
    simulation.run(&prompt, 100);
    let (mut evaluated, mut floor) = (0, 0);
    for (kept, length) in [(1893, 2539), (1626, 2995), (1808, 3684), (2453, 4082), (2909, 4683)] {
        prompt = [&prompt[..kept], &text(length as u32 * 10_000, (length - kept) as u32)].concat();
        evaluated += length - simulation.cached(&prompt, 100);
        floor += length - kept;
    }
    println!("{evaluated} tokens for a floor of {floor}");
    assert!(evaluated * 100 <= floor * 125, "{evaluated} tokens for a floor of {floor}");
}

/// By the definition: the last k + 1 multiples of each spacing.
fn rungs(end: usize, k: usize) -> usize {
    let spacings = (0..20).map(|level| GRID << level);
    let rungs =
        spacings.flat_map(|spacing| (1..=end / spacing).rev().take(k + 1).map(move |index| index * spacing));
    rungs.collect::<BTreeSet<_>>().len()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn with_memory_for_only_a_ladder_waste_stays_under_its_bound(
        shape in select(&[ModelShape { state_bytes: 1 << 20, ..HYBRID }, ModelShape { window_page_bytes: 1 << 20, ..WINDOW }]),
        k in select(&[1, 3, 7]),
        turns in prop::collection::vec(10..1500u32, 1..7),
    ) {
        let ends: Vec<_> = turns.iter().scan(0, |end, turn| { *end += *turn as usize; Some(*end) }).collect();
        let end = ends[ends.len() - 1];
        // The anchor before the prompt's end makes one more.
        let checkpoints = ends.iter().map(|&end| rungs(end, k)).max().unwrap() + 1;
        let mut simulation = Simulation::fitting(shape, end, checkpoints);
        let prompt = text(100, end as u32);
        for &end in &ends {
            simulation.run(&prompt[..end], 1);
        }
        for kept in (1..end).step_by(13) {
            let waste = kept - simulation.probe(&prompt[..kept]);
            prop_assert!(waste < GRID || waste * k < 2 * (end - kept), "{} wasted at {} of {}", waste, kept, end);
        }
    }
}
