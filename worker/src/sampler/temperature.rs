//! Temperature, fixed or following the entropy.

use reprise_proto::Temperature;

use super::candidates::{Candidates, below_infinity};
use super::softmax::Softmax;
use super::thresholds::count_possible;

/// Anything lower is greedy, before logits divided by it can overflow.
const LOWEST: f32 = 1e-6;

pub fn apply(candidates: &mut Candidates, &Temperature { low, high, exponent }: &Temperature) {
    let temperature = match low == high {
        true => low,
        false => low + (high - low) * libm::powf(relative_entropy(candidates.logits()), exponent),
    };
    if temperature < LOWEST {
        return candidates.keep_top(1);
    }
    candidates.logits_mut().iter_mut().for_each(|logit| *logit = below_infinity(*logit / temperature));
}

/// From 0 when one token is certain to 1 when all are equally likely.
fn relative_entropy(logits: &[f32]) -> f32 {
    let softmax = Softmax::of(logits);
    let most = libm::log(count_possible(logits).max(2) as f64);
    ((softmax.log_total() - softmax.expected_logit()) / most).clamp(0.0, 1.0) as f32
}
