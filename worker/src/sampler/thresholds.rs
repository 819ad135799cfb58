//! The stages that compare each logit with one threshold: min-p, top-n-sigma and XTC.

use super::candidates::Candidates;
use super::select::filter;
use super::softmax::Softmax;
use super::vector::{block_sums, highest};

/// Keeps the tokens that are at least `ratio` times as likely as the likeliest.
pub fn min_p(candidates: &mut Candidates, ratio: f32, min_keep: usize) {
    let logits = candidates.logits();
    let floor = highest(logits) + libm::logf(ratio);
    let kept = filter(logits, |logit| logit >= floor);
    if kept.len() < min_keep { candidates.keep_top(min_keep) } else { candidates.keep(kept) }
}

/// Keeps the logits within `sigmas` standard deviations of the highest.
pub fn top_n_sigma(candidates: &mut Candidates, sigmas: f32) {
    let logits = candidates.logits();
    let count = count_possible(logits) as f64;
    let mean = (sum_possible(logits, |logit| logit) / count) as f32;
    let deviation = (sum_possible(logits, |logit| (logit - mean) * (logit - mean)) / count).sqrt();
    let floor = highest(logits) - sigmas * deviation as f32;
    let kept = filter(logits, |logit| logit >= floor);
    candidates.keep(kept);
}

/// Of the tokens whose probability reaches `threshold`, keeps only the least likely.
pub fn exclude_top(candidates: &mut Candidates, threshold: f32, min_keep: usize) {
    let logits = candidates.logits_mut();
    let floor = ((Softmax::of(logits).log_total() + libm::log(threshold.into())) as f32).max(f32::MIN);
    let likely = filter(logits, |logit| logit >= floor);
    let Some(spared) = likely.iter().max_by(|a, b| a.order(b)) else { return };
    if count_possible(logits) + 1 >= likely.len() + min_keep {
        likely.iter().for_each(|token| logits[token.id as usize] = f32::NEG_INFINITY);
        logits[spared.id as usize] = spared.logit;
    }
}

pub fn count_possible(logits: &[f32]) -> usize {
    sum_possible(logits, |_| 1.0) as usize
}

fn sum_possible(logits: &[f32], term: impl Fn(f32) -> f32 + Copy) -> f64 {
    block_sums(logits, move |logit| if logit > f32::NEG_INFINITY { term(logit) } else { 0.0 }).sum()
}
