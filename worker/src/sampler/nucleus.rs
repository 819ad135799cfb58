//! Top-p and typical sampling. Both keep the fewest tokens, nearest to some logit, that hold a given mass.

use reprise_engine::Scored;

use super::candidates::Candidates;
use super::select::filter;
use super::softmax::Softmax;

/// How far from the centre to look, in turn. Most of the mass is usually near it.
const RADII: [f32; 6] = [4.0, 7.0, 10.0, 13.0, 16.0, f32::MAX];
/// Weights are summed as integers, so that the order in which selection leaves them cannot matter.
const UNIT: f64 = (1u64 << 40) as f64;

pub fn top_p(candidates: &mut Candidates, mass: f32, min_keep: usize) {
    keep_nearest(candidates, |softmax| softmax.highest, mass, min_keep);
}

/// A token's surprise differs from the entropy by as much as its logit does from the expected one.
pub fn typical(candidates: &mut Candidates, mass: f32, min_keep: usize) {
    keep_nearest(candidates, |softmax| softmax.expected_logit() as f32, mass, min_keep);
}

fn keep_nearest(candidates: &mut Candidates, centre: impl Fn(&Softmax) -> f32, mass: f32, min_keep: usize) {
    let logits = candidates.logits();
    let softmax = Softmax::of(logits);
    let centre = centre(&softmax);
    let distance = |logit: f32| (logit - centre).abs();
    let weigh = |tokens: &[Scored]| -> u64 {
        tokens.iter().map(|token| (f64::from(softmax.weight(token.logit)) * UNIT) as u64).sum()
    };
    let mut wanted = (f64::from(mass) * softmax.total * UNIT) as u64;

    let mut near = Vec::new();
    for radius in RADII {
        near = filter(logits, |logit| distance(logit) <= radius);
        if near.len() >= min_keep && weigh(&near) >= wanted {
            break;
        }
    }
    // Bisects without sorting: the nearest `too_few` are not enough, and the nearest `enough` are.
    let (mut too_few, mut enough) = (0, near.len());
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        // The bits of a float that is not negative are in the order of its value.
        let rank = |&Scored { id: place, logit }: &Scored| {
            u64::from(distance(logit).to_bits()) << 32 | u64::from(place)
        };
        near[too_few..enough].select_nth_unstable_by_key(middle - too_few, rank);
        let weight = weigh(&near[too_few..middle]);
        if weight >= wanted && middle >= min_keep {
            enough = middle;
        } else {
            (too_few, wanted) = (middle, wanted.saturating_sub(weight));
        }
    }
    near.truncate(enough);
    candidates.keep(near);
}
