mod naive;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reprise_engine::Selection;
use reprise_proto::{Dry, LogitBias, Penalties, Stage, Temperature, Xtc};

use super::*;

const BAN: f32 = f32::NEG_INFINITY;
const NO_HISTORY: History = History { tokens: &[], generated: 0, spellings: &[] };

fn settings(stages: Vec<Kind>, biases: &[(u32, f32)]) -> Sampling {
    Sampling {
        stages: stages.into_iter().map(|kind| Stage { kind: Some(kind) }).collect(),
        logit_bias: biases.iter().map(|&(token, bias)| LogitBias { token, bias }).collect(),
        ..Sampling::default()
    }
}

fn temperature(value: f32) -> Kind {
    Kind::Temperature(Temperature { low: value, high: value, exponent: 1.0 })
}

fn stage() -> impl Strategy<Value = Kind> {
    let penalties = (0..40u32, any::<bool>(), 0.5..2f32, -1.0..2f32, -0.2..1f32);
    let breakers = prop::sample::subsequence(vec!["c".to_owned(), "ab".to_owned(), "bba".to_owned()], 0..3);
    prop_oneof![
        penalties.prop_map(|(window, counts_prompt, repeat, presence, frequency)| {
            Kind::Penalties(Penalties { window, counts_prompt, repeat, presence, frequency })
        }),
        (0..40u32, 0.1..2f32, 1.0..1.5f32, 1..4u32, breakers).prop_map(
            |(window, multiplier, base, allowed_length, breakers)| {
                Kind::Dry(Dry { window, multiplier, base, allowed_length, breakers })
            }
        ),
        (0.1..3f32).prop_map(Kind::TopNSigma),
        (1..100u32).prop_map(Kind::TopK),
        (0.0..1f32).prop_map(Kind::TypicalP),
        (0.0..1f32).prop_map(Kind::TopP),
        (0.0..0.5f32).prop_map(Kind::MinP),
        (0.01..0.3f32).prop_map(|threshold| Kind::Xtc(Xtc { probability: 1.0, threshold })),
        (0.3..2f32).prop_map(temperature),
        (0.3..1f32, 1.0..2f32, 0.5..2f32).prop_map(|(low, high, exponent)| Kind::Temperature(Temperature {
            low,
            high,
            exponent
        })),
    ]
}

#[test]
fn any_chain_of_stages_leaves_the_distribution_that_their_definitions_give() {
    let config = ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..<_>::default()
    };
    // Shared by all cases, as a replica's is by all requests.
    let sampler = std::cell::RefCell::new(Sampler::default());
    proptest!(config, |(
        (likely, rest) in (vec(2.0..9f32, 4), vec(-14.0..5f32, 0..600)),
        stages in vec(stage(), 0..5),
        biases in vec((1..4u32, prop_oneof![Just(BAN), -3.0..3f32]), 0..3),
        (tokens, generated) in (vec(0..3u32, 0..30), 0..30usize),
        min_keep in 0..4u32,
    )| {
        let (logits, sampler) = ([likely, rest].concat(), &mut *sampler.borrow_mut());
        let spellings = Vec::from_iter((0..logits.len()).map(|id| [b'a' + id.min(3) as u8].into()));
        let history = History { tokens: &tokens, generated: generated.min(tokens.len()), spellings: &spellings };
        let settings = Sampling { min_keep, ..settings(stages, &biases) };
        let chosen = sampler.sample(Logits::All(&logits), &settings, history).unwrap();
        let mut expected = naive::distribution(&logits, &settings, history, true);
        prop_assert!(expected[chosen as usize] > 0.0);
        for candidate in sampler.logprobs_after_stages(Logits::All(&logits), chosen, logits.len()).1 {
            expected[candidate.id as usize] -= f64::from(candidate.logprob).exp();
        }
        let error: f64 = expected.iter().map(|difference| difference.abs()).sum();
        prop_assert!(error < 1e-4, "{error}");

        // What a GPU selects leads to the same token and log probabilities as the whole row.
        if let Some(length) = shortlist_length(&settings) {
            for mask in [None, Some(&[0x5A5A_A5A5; 7][..])] {
                let select = |top, mask| Selection { row: 0, top: Some(top), mask }.apply(&logits);
                let (choices, reported) = (select(length, mask), select(3, None));
                let [whole, selected] = [Logits::All(&logits), Logits::selected(&choices, Some(&reported))].map(|logits| {
                    let chosen = sampler.sample_among(mask, logits, &settings, history)?;
                    let (logprob, top) = sampler.logprobs(logits, chosen, 3);
                    Some([&[Candidate { id: chosen, logprob }], &top[..]].concat())
                });
                let (whole, selected) = (whole.unwrap_or_default(), selected.unwrap_or_default());
                prop_assert_eq!(whole.len(), selected.len());
                for (whole, selected) in whole.iter().zip(selected) {
                    prop_assert!(whole.id == selected.id && (whole.logprob - selected.logprob).abs() < 1e-4);
                }
            }
        }
    });
}

#[test]
fn draws_follow_that_distribution_over_seeds_choices_and_positions() {
    const DRAWS: u32 = 6000;
    let logits = Vec::from_iter((0..600).map(|id| (id * 7919 % 601) as f32 / 40.0));
    let xtc = Kind::Xtc(Xtc { probability: 0.25, threshold: 0.02 });
    for stages in
        [vec![], vec![Kind::TopP(0.9), temperature(2.0)], vec![Kind::TopK(40), Kind::MinP(0.5), xtc]]
    {
        let (mut settings, mut sampler) = (settings(stages, &[]), Sampler::default());
        let mut counts = vec![0.0; logits.len()];
        for draw in 0..DRAWS {
            (settings.seed, settings.choice) = ((draw % 20).into(), draw / 20 % 20);
            let history = History { generated: draw as usize / 400, ..NO_HISTORY };
            counts[sampler.sample(Logits::All(&logits), &settings, history).unwrap() as usize] += 1.0;
        }
        let [with, without] =
            [true, false].map(|xtc| naive::distribution(&logits, &settings, NO_HISTORY, xtc));
        for (id, count) in counts.into_iter().enumerate() {
            let expected = (0.25 * with[id] + 0.75 * without[id]) * f64::from(DRAWS);
            let tolerance = if expected > 0.0 { 4.5 * expected.sqrt() + 2.0 } else { 0.0 };
            assert!((count - expected).abs() <= tolerance, "{settings:?}: {count} for {expected}");
        }
    }
}

#[test]
fn top_k_sees_any_number_of_biases_anywhere_in_a_long_row() {
    let logits = Vec::from_iter((0..20_000).map(|id| (id * 7919 % 20_011) as f32 / 4096.0));
    let (mut sampler, mut ranked) = (Sampler::default(), Vec::from_iter(0..logits.len() as u32));
    ranked.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
    for (count, step, bias) in [(30, 2, -1.0), (400, 1, BAN), (700, 1, -1.0), (60, 300, 1.0), (900, 20, 0.5)]
    {
        let biases = Vec::from_iter(ranked.iter().step_by(step).take(count).map(|&id| (id, bias)));
        let settings = settings(vec![Kind::TopK(40)], &biases);
        let chosen = sampler.sample(Logits::All(&logits), &settings, NO_HISTORY).unwrap();
        let kept = sampler.logprobs_after_stages(Logits::All(&logits), chosen, 100).1;
        let expected = naive::distribution(&logits, &settings, NO_HISTORY, false);
        assert!(kept.len() == 40 && kept.iter().all(|token| expected[token.id as usize] > 0.0), "{count}");
    }
}

#[test]
fn a_shortlist_has_room_for_every_token_that_may_be_lowered() {
    let penalties =
        |presence| Kind::Penalties(Penalties { window: 64, repeat: 1.1, presence, ..<_>::default() });
    let length = |first, bias| shortlist_length(&settings(vec![first, Kind::TopK(40)], &[(7, bias)]));
    assert_eq!(length(penalties(0.0), BAN), Some(1 + 64 + 40));
    assert_eq!(
        [length(penalties(0.0), 1.0), length(penalties(-1.0), BAN), length(Kind::TopP(0.9), BAN)],
        [None; 3]
    );
}

#[test]
fn greedy_takes_the_first_of_the_highest_after_bias() {
    let sample = |biases: &[(u32, f32)]| {
        Sampler::default().sample(
            Logits::All(&[1.0, 3.0, 3.0]),
            &settings(vec![Kind::TopK(1)], biases),
            NO_HISTORY,
        )
    };
    assert_eq!(sample(&[]), Some(1));
    assert_eq!(sample(&[(1, BAN)]), Some(2));
    assert_eq!(sample(&[(0, 2.0)]), Some(0));
    assert_eq!(sample(&[(0, BAN), (1, BAN), (2, BAN)]), None);
}

#[test]
fn extreme_values_still_give_the_obvious_token() {
    let tiny = temperature(f32::MIN_POSITIVE);
    for stage in
        [tiny, temperature(0.01), Kind::TopP(0.0), Kind::TypicalP(0.5), Kind::MinP(1.0), Kind::TopNSigma(1.0)]
    {
        let sample = |logits: &[f32], biases: &[(u32, f32)]| {
            Sampler::default().sample(Logits::All(logits), &settings(vec![stage.clone()], biases), NO_HISTORY)
        };
        assert_eq!(sample(&[f32::NAN, 50.0, 90.0], &[]), Some(2), "{stage:?}");
        assert_eq!(sample(&[1.0, 2.0, 3.0], &[(1, f32::MAX)]), Some(1), "{stage:?}");
        assert_eq!(sample(&[f32::NAN, BAN], &[]), None, "{stage:?}");
    }
}

#[test]
fn logprobs_are_normalised_and_likeliest_first() {
    let (chosen, top) = Sampler::default().logprobs(Logits::All(&[1f32.ln(), 5f32.ln(), 2f32.ln()]), 0, 2);
    let close = |logprob: f32, probability: f32| (logprob.exp() - probability).abs() < 1e-6;
    assert_eq!(top.iter().map(|candidate| candidate.id).collect::<Vec<_>>(), [1, 2]);
    assert!(close(chosen, 0.125) && close(top[0].logprob, 0.625) && close(top[1].logprob, 0.25));
}

#[test]
fn a_mask_of_any_density_does_what_banning_the_other_tokens_does() {
    let config = ProptestConfig {
        cases: 40,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..<_>::default()
    };
    // The mask is shorter than the row, as for a model that pads its output layer.
    proptest!(config, |(logits in vec(-9.0..9f32, 5000), one_in in 1..5usize, stages in vec(stage(), 0..3), seed: u64)| {
        let is_allowed = |id: u32| id < 4900 && (id as usize * 7).is_multiple_of(one_in);
        let mask = Vec::from_iter((0..154).map(|word| (0..32).map(|bit| u32::from(is_allowed(32 * word + bit)) << bit).sum()));
        let bans = Vec::from_iter((0..5000).filter(|&id| !is_allowed(id)).map(|id| (id, BAN)));
        let [masked, banned] = [&[], &bans[..]].map(|bans| Sampling { seed, ..settings(stages.clone(), bans) });
        let (logits, mut sampler) = (Logits::All(&logits), Sampler::default());
        let chosen = sampler.sample_among(Some(&mask), logits, &masked, NO_HISTORY);
        prop_assert_eq!(chosen, sampler.sample(logits, &banned, NO_HISTORY));
    });
}
