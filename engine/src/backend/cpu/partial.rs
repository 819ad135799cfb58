//! One query's attention over some keys, before it is divided by the sum of the weights.
//!
//! Scores are in bits: a key's weight is 2 to the power of its score.

use std::f32::consts::LOG2_E;

use super::simd::Simd;
use super::tile::STRIP;

/// The highest score among no keys.
pub const NO_SCORE: f32 = f32::MIN;

/// The weighted values, then the sum of the weights, then the highest score, which the weights are relative to.
pub struct Partial;

impl Partial {
    pub fn length(head_size: usize) -> usize {
        head_size.next_multiple_of(STRIP) + 2
    }

    /// The attention over no keys but the sink, if there is one.
    pub fn start(partial: &mut [f32], sink: Option<f32>) {
        let (values, rest) = partial.split_at_mut(partial.len() - 2);
        values.fill(0.0);
        rest.copy_from_slice(&sink.map_or([0.0, NO_SCORE], |score| [1.0, score * LOG2_E]));
    }

    /// Merging a span that the query cannot see changes nothing, to the bit.
    #[inline(always)]
    pub fn merge<S: Simd>(simd: S, total: &mut [f32], next: &[f32]) {
        let last = total.len() - 1;
        let highest = total[last].max(next[last]);
        let decay = simd.to_array(simd.rough_exp2(simd.splat(total[last].min(next[last]) - highest)))[0];
        let (kept, added) = if total[last] < highest { (decay, 1.0) } else { (1.0, decay) };
        for (total, next) in total[..last].iter_mut().zip(next) {
            *total = *total * kept + next * added;
        }
        total[last] = highest;
    }

    #[inline(always)]
    pub fn finish(total: &[f32], out: &mut [f32]) {
        let inverse = 1.0 / total[total.len() - 2];
        out.iter_mut().zip(total).for_each(|(out, value)| *out = value * inverse);
    }
}
