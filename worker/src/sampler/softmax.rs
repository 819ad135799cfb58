//! Turns logits into probabilities, with the same bits on any processor.

use super::vector::{BLOCK, block_sums, higher, highest};

/// A logit this far below the highest has no weight.
const CUTOFF: f32 = -87.0;

pub struct Softmax<'a> {
    logits: &'a [f32],
    pub highest: f32,
    /// Of all weights.
    pub total: f64,
    block_totals: Vec<f64>,
}

impl<'a> Softmax<'a> {
    pub fn of(logits: &'a [f32]) -> Self {
        let highest = highest(logits);
        let block_totals = Vec::from_iter(block_sums(
            logits,
            #[inline(always)]
            move |logit| exp(logit - highest),
        ));
        Self { logits, highest, total: block_totals.iter().sum(), block_totals }
    }

    /// Relative to the likeliest token.
    pub fn weight(&self, logit: f32) -> f32 {
        exp(logit - self.highest)
    }

    /// The logit that would have a probability of 1.
    pub fn log_total(&self) -> f64 {
        f64::from(self.highest) + libm::log(self.total)
    }

    pub fn expected_logit(&self) -> f64 {
        let highest = self.highest;
        let weighted = block_sums(
            self.logits,
            #[inline(always)]
            move |logit| exp(logit - highest) * higher(CUTOFF, logit - highest),
        );
        f64::from(highest) + weighted.sum::<f64>() / self.total
    }

    /// The place at which the probabilities add up to more than `uniform`. `None` if there are none.
    pub fn draw(&self, uniform: f64) -> Option<usize> {
        let (block, left) = locate(self.block_totals.iter().copied(), uniform * self.total)?;
        let logits = self.logits[block * BLOCK..].iter().take(BLOCK);
        let (place, _) = locate(logits.map(|&logit| self.weight(logit).into()), left)?;
        Some(block * BLOCK + place)
    }
}

/// The weight in which `target` falls, and how far into it. After rounding errors, the last that is not 0.
fn locate(weights: impl Iterator<Item = f64>, mut target: f64) -> Option<(usize, f64)> {
    let mut found = None;
    for (index, weight) in weights.enumerate().filter(|&(_, weight)| weight > 0.0) {
        found = Some((index, target));
        if target < weight {
            break;
        }
        target -= weight;
    }
    found
}

/// For `x` up to 0, within three parts in ten million: 2^n times a Taylor series in the remainder.
#[inline(always)]
fn exp(x: f32) -> f32 {
    /// Adding it leaves the nearest integer, biased as an exponent, in the low bits.
    const ROUNDER: f32 = 12_582_912.0 + 127.0;
    /// ln 2 in two parts, the first of which has few enough bits for exact products.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    let rounded = x * std::f32::consts::LOG2_E + ROUNDER;
    let n = rounded - ROUNDER;
    let r = x - n * LN_2[0] - n * LN_2[1];
    let high = 1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0)));
    let series = 1.0 + r * (1.0 + r * (0.5 + r * high));
    if x > CUTOFF { series * f32::from_bits(rounded.to_bits() << 23) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_agrees_with_the_standard_library() {
        for x in (0..86_000).map(|step| step as f32 / -1000.0) {
            assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "{x}");
        }
        assert_eq!([0.0, -100.0, f32::NEG_INFINITY, f32::NAN].map(exp), [1.0, 0.0, 0.0, 0.0]);
    }
}
