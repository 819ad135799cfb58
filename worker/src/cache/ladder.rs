//! Where a sequence should leave checkpoints, and what each is worth.
//!
//! The *grid* is every multiple of a spacing g. For a sequence that ends at n, the *ladder* of order k
//! holds the last k + 1 multiples of each of g, 2g, 4g and so on. A request that diverges d tokens before
//! n finds a rung fewer than max(g, 2d/k) tokens back. Ladders nest, so thinning from the grid through
//! k = 7 and 3 to 1 weakens that bound evenly and never drops a coarse rung.

use std::ops::RangeInclusive;

use reprise_engine::{CachePool, PAGE_TOKENS};

use super::Footprint;

/// An anchor this near the start of a prompt saves too little to be worth its memory.
const MIN_ANCHOR_POSITION: usize = 16;
const LATEST_MESSAGES: usize = 3;
/// Control tokens this close together mark one boundary between messages.
const BOUNDARY_TOKENS: usize = 4;

/// How much a checkpoint is expected to save, in half powers of two relative to an anchor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Grid = -12,
    /// An anchor of an earlier turn.
    Superseded = -10,
    Ladder7 = -8,
    Ladder3 = -6,
    Ladder1 = -4,
    /// A rung of the last ladder that stands for an eighth of the sequence or more.
    Coarse = -1,
    Anchor = 0,
}

/// A position that is worth a checkpoint for a reason other than its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// Matters until the chat has moved on: the end of a prompt or reply, or a late message's start.
    Turn,
    /// Matters for as long as requests use it: where they branch, or where the system prompt ends.
    Shared,
}

/// One sequence's view of its positions.
pub struct Ladder {
    footprint: Footprint,
    prompt_tokens: usize,
    anchors: Vec<(usize, Anchor)>,
}

/// What a sequence makes of one position.
#[derive(Clone, Copy)]
pub struct Appraisal {
    pub tier: Tier,
    /// Tokens saved per byte, in half powers of two.
    pub worth: i32,
    /// Among equals the finest rung goes first.
    pub spacing: usize,
    /// The end that it was measured from.
    pub horizon: usize,
    pub shared: bool,
}

impl Ladder {
    pub fn new(footprint: Footprint, prompt: &[u32], is_control: impl Fn(u32) -> bool) -> Self {
        // Where a regenerate resumes, and a next turn that brings the reply back changed.
        let anchors = vec![(prompt.len() - 1, Anchor::Turn)];
        let mut ladder = Self { footprint, prompt_tokens: prompt.len(), anchors };
        if !footprint.is_dense() {
            let starts = message_starts(prompt, is_control);
            starts.first().inspect(|&&start| ladder.share(start));
            ladder
                .anchors
                .extend(starts.iter().rev().take(LATEST_MESSAGES).map(|&start| (start, Anchor::Turn)));
        }
        ladder
    }

    /// Notes that requests branch at `position`. A dense model resumes there without help.
    pub fn share(&mut self, position: usize) {
        if position >= MIN_ANCHOR_POSITION && !self.footprint.is_dense() && !self.is_shared(position) {
            self.anchors.push((position, Anchor::Shared));
        }
    }

    pub fn end_reply(&mut self, position: usize) {
        self.anchors.push((position, Anchor::Turn));
    }

    pub fn is_anchor(&self, position: usize) -> bool {
        self.anchors.iter().any(|&(anchor, _)| anchor == position)
    }

    /// The anchors and the grid within `range`.
    pub fn positions(&self, range: RangeInclusive<usize>) -> impl Iterator<Item = usize> {
        let spacing = self.footprint.spacing();
        range.filter(move |&position| position.is_multiple_of(spacing) || self.is_anchor(position))
    }

    /// Positions in the prompt are measured from its end, and those in the reply from `length`.
    pub fn appraise(&self, position: usize, length: usize) -> Appraisal {
        let horizon = if position <= self.prompt_tokens { self.prompt_tokens } else { length };
        let spacing = 1 << position.trailing_zeros();
        let tier = match horizon / spacing - position / spacing {
            _ if self.is_anchor(position) => Tier::Anchor,
            _ if spacing < self.footprint.spacing() => Tier::Superseded,
            0..=1 if 8 * spacing >= horizon => Tier::Coarse,
            0..=1 => Tier::Ladder1,
            2..=3 => Tier::Ladder3,
            4..=7 => Tier::Ladder7,
            _ => Tier::Grid,
        };
        // An anchor saves the whole sequence, at the price of itself and the pages that it keeps alive.
        let pages = horizon.div_ceil(PAGE_TOKENS) * self.footprint.bytes(CachePool::Pages);
        let saved_per_byte = horizon as f64 / (self.footprint.checkpoint_bytes() + pages) as f64;
        let worth = (2.0 * saved_per_byte.log2()).round() as i32 + tier as i32;
        Appraisal { tier, worth, spacing, horizon, shared: self.is_shared(position) }
    }

    fn is_shared(&self, position: usize) -> bool {
        self.anchors.contains(&(position, Anchor::Shared))
    }
}

/// The position after each cluster of control tokens. Raw prompts have those too, unlike messages.
fn message_starts(prompt: &[u32], is_control: impl Fn(u32) -> bool) -> Vec<usize> {
    let mut starts: Vec<usize> = Vec::new();
    for position in (MIN_ANCHOR_POSITION..prompt.len()).filter(|&position| is_control(prompt[position - 1])) {
        starts.pop_if(|last| position - *last < BOUNDARY_TOKENS);
        starts.push(position);
    }
    starts
}
