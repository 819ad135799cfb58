//! Speculative decoding by prompt lookup: drafts a reply's next tokens from what followed the same words
//! before.
//!
//! A step evaluates the guesses along with the real token, and keeps those that the sampler would have
//! chosen anyway. So guessing changes nothing but speed.

use std::ops::RangeInclusive;

/// How many of the latest tokens must have occurred before.
const MATCH_TOKENS: RangeInclusive<usize> = 3..=32;
/// A wrong guess asks this much more of the next match, and a right one asks one less. So guessing stops
/// where fewer than two in three are right.
const MISS_PENALTY: usize = 2;

#[derive(Default)]
pub struct Draft {
    pub tokens: Vec<u32>,
    /// The tokens that a match needs beyond the fewest.
    caution: usize,
}

impl Draft {
    /// Up to `most` tokens, and fewer after a short match, since copying that has just begun often stops.
    pub fn propose(&mut self, tokens: &[u32], most: usize) {
        let (length, end) = longest_match(tokens);
        let count = (length + 1).saturating_sub(MATCH_TOKENS.start() + self.caution).min(most);
        self.tokens.extend(tokens[end..].iter().cycle().take(count));
    }

    /// Ends a step in which the first `right` guesses were right.
    pub fn settle(&mut self, right: usize) {
        self.caution = match right {
            0 if self.tokens.is_empty() => self.caution,
            0 => (self.caution + MISS_PENALTY).min(MATCH_TOKENS.end() - MATCH_TOKENS.start()),
            _ => self.caution.saturating_sub(right),
        };
        self.tokens.clear();
    }
}

/// The longest earlier copy of the end of `tokens`, the latest of equals: its length, and where it ends.
/// It needs no index, since attention reads far more of each token than this does.
fn longest_match(tokens: &[u32]) -> (usize, usize) {
    let (mut best, mut before) = ((0, 0), tokens.len() - 1);
    while best.0 < *MATCH_TOKENS.end()
        && let Some(at) = tokens[..before].iter().rposition(|token| Some(token) == tokens.last())
    {
        let pairs = tokens[..=at].iter().rev().zip(tokens.iter().rev()).take(*MATCH_TOKENS.end());
        best = best.max((pairs.take_while(|(a, b)| a == b).count(), at + 1));
        before = at;
    }
    best
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The steps that it takes to write `reply`, and the guesses in them that were wrong.
    fn write(prompt: &[u32], reply: &[u32]) -> (usize, usize) {
        let (text, mut draft) = ([prompt, reply].concat(), Draft::default());
        let (mut length, mut steps, mut wrong) = (prompt.len(), 0, 0);
        while length < text.len() {
            draft.propose(&text[..length], 7);
            let right = draft.tokens.iter().zip(&text[length..]).take_while(|(a, b)| a == b).count();
            (length, steps, wrong) = (length + right + 1, steps + 1, wrong + draft.tokens.len() - right);
            draft.settle(right);
        }
        (steps, wrong)
    }

    #[test]
    fn a_copy_with_edits_and_a_loop_take_few_steps() {
        let prompt = Vec::from_iter(0..1000);
        let edited = Vec::from_iter((100..900).map(|token| if token % 100 == 0 { 5000 } else { token }));
        assert!(write(&prompt, &edited).0 < 800 / 5);
        assert!(write(&prompt, &[1, 9].repeat(400)).0 < 800 / 7);
    }

    #[test]
    fn guessing_dies_down_where_matches_are_chance() {
        let mut random = StdRng::seed_from_u64(1);
        for symbols in [4, 10, 100] {
            let text = Vec::from_iter((0..9000).map(|_| random.random_range(0..symbols)));
            let (steps, wrong) = write(&text[..8000], &text[8000..]);
            assert!(wrong * 20 < steps, "{symbols} symbols: {wrong} wrong in {steps} steps");
        }
    }
}
