//! Chooses the next token: bias, top-k, top-p, then temperature, in llama-server's order.
//!
//! The random number depends on the seed and the token's place in the reply alone, so a reply does not
//! change with batching, preemption or the worker that writes it.

use reprise_engine::{Scored, select_top};
use reprise_proto::{Candidate, Sampling};

/// How many candidates top-p looks at first. Most of the probability usually lies with a few.
const FIRST_NUCLEUS_GUESS: usize = 256;

/// Past this a GPU takes longer to pick the highest logits than to send them all.
const MAX_SHORTLIST: usize = 256;

/// What a step gives for one sequence.
#[derive(Clone, Copy)]
pub enum Logits<'a> {
    All(&'a [f32]),
    /// The highest, in order, and at least as many as [`shortlist_length`] asked for.
    Top(&'a [Scored]),
}

/// How many of the highest logits settle the choice, if a few do. Each lowered one may drop out of the
/// list, but a raised one could come from anywhere.
pub fn shortlist_length(settings: &Sampling) -> Option<usize> {
    let length = top_k(settings)? + settings.logit_bias.len();
    (length <= MAX_SHORTLIST && settings.logit_bias.iter().all(|entry| entry.bias <= 0.0)).then_some(length)
}

fn top_k(settings: &Sampling) -> Option<usize> {
    match settings.top_k {
        _ if settings.temperature <= 0.0 => Some(1),
        0 => None,
        top_k => Some(top_k as usize),
    }
}

/// Buffers for one replica's sampling.
#[derive(Default)]
pub struct Sampler {
    biased: Vec<f32>,
    candidates: Vec<Scored>,
}

impl Sampler {
    /// `None` if every token is banned. `index` counts the tokens generated before this one.
    pub fn sample(&mut self, logits: Logits<'_>, settings: &Sampling, index: usize) -> Option<u32> {
        match logits {
            Logits::All(logits) => self.select_from_all(logits, settings),
            Logits::Top(top) => self.select_from_top(top, settings),
        }
        if top_k(settings).is_some() {
            let total = log_sum_exp(self.candidates.iter().map(|token| token.logit));
            keep_nucleus(&mut self.candidates, f64::from(settings.top_p), total);
        }
        draw(&mut self.candidates, settings.temperature, uniform(settings.seed, index as u64))
    }

    fn select_from_top(&mut self, top: &[Scored], settings: &Sampling) {
        top.clone_into(&mut self.candidates);
        for entry in &settings.logit_bias {
            let biased = self.candidates.iter_mut().filter(|token| token.id == entry.token);
            biased.for_each(|token| token.logit += entry.bias);
        }
        self.candidates.retain(Scored::is_possible);
        self.candidates.sort_unstable_by(Scored::order);
        self.candidates
            .truncate(top_k(settings).expect("only greedy and top-k sampling ask for a shortlist"));
    }

    fn select_from_all<'a>(&'a mut self, mut logits: &'a [f32], settings: &Sampling) {
        if !settings.logit_bias.is_empty() {
            logits.clone_into(&mut self.biased);
            settings.logit_bias.iter().for_each(|entry| self.biased[entry.token as usize] += entry.bias);
            logits = &self.biased;
        }
        let candidates = &mut self.candidates;
        let top_p = f64::from(settings.top_p);
        match top_k(settings) {
            Some(top_k) => select_top(logits, top_k, candidates),
            None if top_p >= 1.0 => {
                candidates.clear();
                candidates.extend(Scored::each(logits, 0).filter(Scored::is_possible));
            }
            None => {
                let total = log_sum_exp(logits.iter().copied());
                let mut guess = FIRST_NUCLEUS_GUESS;
                select_top(logits, guess, candidates);
                while !keep_nucleus(candidates, top_p, total) && guess < logits.len() {
                    guess *= 8;
                    select_top(logits, guess, candidates);
                }
            }
        }
    }

    /// The log probability of `chosen`, and the `count` likeliest tokens, as the model has them.
    pub fn logprobs(&mut self, logits: &[f32], chosen: u32, count: usize) -> (f32, Vec<Candidate>) {
        let total = log_sum_exp(logits.iter().copied());
        let logprob = |logit: f32| (f64::from(logit) - total) as f32;
        select_top(logits, count, &mut self.candidates);
        let top =
            self.candidates.iter().map(|token| Candidate { id: token.id, logprob: logprob(token.logit) });
        (logprob(logits[chosen as usize]), top.collect())
    }
}

/// Keeps the fewest sorted candidates whose probabilities reach `top_p`. False if all of them do not.
fn keep_nucleus(candidates: &mut Vec<Scored>, top_p: f64, log_total: f64) -> bool {
    let mut mass = 0.0;
    let last = candidates.iter().position(|token| {
        mass += libm::exp(f64::from(token.logit) - log_total);
        mass >= top_p
    });
    last.inspect(|last| candidates.truncate(last + 1)).is_some()
}

fn log_sum_exp(logits: impl Iterator<Item = f32> + Clone) -> f64 {
    let highest = logits.clone().fold(f32::MIN, f32::max);
    f64::from(highest) + libm::log(logits.map(|logit| f64::from(libm::expf(logit - highest))).sum())
}

/// Overwrites the candidates' logits with their weights.
fn draw(candidates: &mut [Scored], temperature: f32, uniform: f64) -> Option<u32> {
    let highest = candidates.iter().fold(f32::MIN, |highest, token| highest.max(token.logit));
    let mut total = 0.0;
    for token in &mut *candidates {
        token.logit =
            if token.logit == highest { 1.0 } else { libm::expf((token.logit - highest) / temperature) };
        total += f64::from(token.logit);
    }
    let mut mass = 0.0;
    let chosen = candidates.iter().find(|token| {
        mass += f64::from(token.logit);
        mass > uniform * total
    });
    chosen.map(|token| token.id)
}

/// In [0, 1), and the same in every build.
fn uniform(seed: u64, index: u64) -> f64 {
    let hash = blake3::hash([seed.to_le_bytes(), index.to_le_bytes()].as_flattened());
    let bits = u64::from_le_bytes(*hash.as_bytes().first_chunk().expect("a BLAKE3 hash has 32 bytes"));
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

#[cfg(test)]
mod tests {
    use reprise_proto::LogitBias;

    use super::*;

    fn logits(count: u64, spread: f64) -> Vec<f32> {
        (0..count).map(|id| (uniform(7, id) * spread) as f32).collect()
    }

    /// The definition, with a full sort.
    fn distribution(logits: &[f32], settings: &Sampling) -> Vec<f64> {
        let mut ids: Vec<_> = (0..logits.len()).collect();
        ids.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        ids.truncate(if settings.top_k == 0 { usize::MAX } else { settings.top_k as usize });
        let weight = |id: usize, temperature: f32| f64::from(logits[id] / temperature).exp();
        let mut left = f64::from(settings.top_p) * ids.iter().map(|&id| weight(id, 1.0)).sum::<f64>();
        let mut weights = vec![0.0; logits.len()];
        for id in ids {
            if left > 0.0 {
                weights[id] = weight(id, settings.temperature);
            }
            left -= weight(id, 1.0);
        }
        let total: f64 = weights.iter().sum();
        weights.iter().map(|weight| weight / total).collect()
    }

    #[test]
    fn draws_follow_the_definition() {
        const DRAWS: usize = 4000;
        for (count, spread, temperature, top_k, top_p) in [
            (50, 6.0, 1.0, 0, 1.0),
            (300, 9.0, 0.7, 10, 1.0),
            (300, 9.0, 1.5, 40, 0.6),
            (50, 6.0, 1.0, 0, 0.5),
            (400, 1.0, 2.0, 0, 0.9),
        ] {
            let (logits, mut sampler) = (logits(count, spread), Sampler::default());
            let settings = Sampling { temperature, top_k, top_p, ..Sampling::default() };
            let mut counts = vec![0.0; logits.len()];
            (0..DRAWS).for_each(|index| {
                counts[sampler.sample(Logits::All(&logits), &settings, index).unwrap() as usize] += 1.0
            });
            for (count, probability) in counts.iter().zip(distribution(&logits, &settings)) {
                let expected = probability * DRAWS as f64;
                assert!(
                    (count - expected).abs() <= 5.0 * expected.sqrt(),
                    "{settings:?}: {count} for {expected}"
                );
            }
            let support = distribution(&logits, &settings).iter().filter(|&&chance| chance > 0.002).count();
            assert!(counts.iter().filter(|&&count| count > 0.0).count() >= support);
        }
    }

    #[test]
    fn greedy_takes_the_first_of_the_highest_after_bias() {
        let sample = |bias: &[(u32, f32)]| {
            let logit_bias = bias.iter().map(|&(token, bias)| LogitBias { token, bias }).collect();
            Sampler::default().sample(
                Logits::All(&[1.0, 3.0, 3.0]),
                &Sampling { logit_bias, ..Sampling::default() },
                0,
            )
        };
        let ban = f32::NEG_INFINITY;
        assert_eq!(sample(&[]), Some(1));
        assert_eq!(sample(&[(1, ban)]), Some(2));
        assert_eq!(sample(&[(0, 2.5)]), Some(0));
        assert_eq!(sample(&[(0, ban), (1, ban), (2, ban)]), None);
    }

    #[test]
    fn a_shortlist_leads_to_the_same_token_as_the_whole_row() {
        let (logits, mut sampler, mut top) = (logits(2000, 9.0), Sampler::default(), Vec::new());
        select_top(&logits, 3, &mut top);
        let biases = top.iter().zip([f32::NEG_INFINITY, -5.0, -0.01]);
        let logit_bias: Vec<_> = biases.map(|(token, bias)| LogitBias { token: token.id, bias }).collect();
        for (temperature, top_k, top_p) in [(0.0, 0, 1.0), (1.0, 5, 1.0), (0.7, 40, 0.8)] {
            let logit_bias = logit_bias.clone();
            let settings = Sampling { temperature, top_k, top_p, logit_bias, ..Sampling::default() };
            select_top(&logits, shortlist_length(&settings).unwrap(), &mut top);
            for index in 0..200 {
                let expected = sampler.sample(Logits::All(&logits), &settings, index);
                assert_eq!(sampler.sample(Logits::Top(&top), &settings, index), expected);
            }
        }
        let raised = Sampling { logit_bias: vec![LogitBias { token: 7, bias: 1.0 }], ..Sampling::default() };
        assert_eq!(shortlist_length(&raised), None);
    }

    #[test]
    fn logprobs_are_normalised_and_likeliest_first() {
        let (chosen, top) = Sampler::default().logprobs(&[1f32.ln(), 5f32.ln(), 2f32.ln()], 0, 2);
        let close = |logprob: f32, probability: f32| (logprob.exp() - probability).abs() < 1e-6;
        assert_eq!(top.iter().map(|candidate| candidate.id).collect::<Vec<_>>(), [1, 2]);
        assert!(close(chosen, 0.125) && close(top[0].logprob, 0.625) && close(top[1].logprob, 0.25));
    }
}
