//! What sampling takes from a row of logits.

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

/// What sampling needs of one row of logits.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    /// Among the batch's output rows.
    pub row: usize,
    /// How many of the highest logits, or `None` for the whole row as it is.
    pub top: Option<usize>,
    /// Limits the highest to the tokens for which bit `id % 32` of word `id / 32` is set.
    pub mask: Option<&'a [u32]>,
}

#[derive(Debug, PartialEq)]
pub enum Selected<'a> {
    All(&'a [f32]),
    Top(Top),
}

#[derive(Debug, PartialEq)]
pub struct Top {
    /// The highest first, and only those that are possible.
    pub tokens: Vec<Scored>,
    /// A logit less this is its log probability in the whole row, whatever the mask.
    pub log_total: f32,
}

impl Selection<'_> {
    /// On the host, from its row of `logits`.
    pub fn apply<'a>(&self, logits: &'a [f32]) -> Selected<'a> {
        let Some(count) = self.top else { return Selected::All(logits) };
        let is_allowed = |id: u32| {
            self.mask
                .is_none_or(|mask| mask.get(id as usize / 32).is_some_and(|word| word >> (id % 32) & 1 == 1))
        };
        let allowed = Scored::each(logits, 0).filter(|token| token.is_possible() && is_allowed(token.id));
        let mut tokens = Vec::from_iter(allowed);
        tokens.sort_unstable_by(Scored::order);
        tokens.truncate(count);
        let highest = logits.iter().copied().fold(f32::MIN, f32::max);
        let total: f64 = logits.iter().map(|&logit| f64::from(logit - highest).exp()).sum();
        Selected::Top(Top { tokens, log_total: highest + total.ln() as f32 })
    }
}
