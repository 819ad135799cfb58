//! The highest logits of a row.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Scored {
    pub id: u32,
    pub logit: f32,
}

impl Scored {
    /// Each of `logits` with its token, counting from `first_id`.
    pub fn each(logits: &[f32], first_id: usize) -> impl Iterator<Item = Self> {
        (first_id as u32..).zip(logits).map(|(id, &logit)| Self { id, logit })
    }

    /// Higher logits first, and lower ids first among equals.
    pub fn order(&self, other: &Self) -> Ordering {
        other.logit.total_cmp(&self.logit).then(self.id.cmp(&other.id))
    }

    /// Neither banned nor NaN.
    pub fn is_possible(&self) -> bool {
        self.logit > f32::NEG_INFINITY
    }
}

/// The `count` highest possible logits in order, in one pass and without a full sort.
pub fn select_top(logits: &[f32], count: usize, top: &mut Vec<Scored>) {
    const RUN: usize = 32;
    top.clear();
    let mut threshold = if count == 0 { f32::INFINITY } else { f32::NEG_INFINITY };
    for (index, run) in logits.chunks(RUN).enumerate() {
        // Without an early exit, so that it vectorises.
        if run.iter().fold(false, |any, &logit| any | (logit > threshold)) {
            top.extend(Scored::each(run, index * RUN).filter(|token| token.logit > threshold));
            if top.len() / 2 >= count {
                threshold = top.select_nth_unstable_by(count - 1, Scored::order).1.logit;
                top.truncate(count);
            }
        }
    }
    top.sort_unstable_by(Scored::order);
    top.truncate(count);
}
