//! The tokens still in the running, in the order of their ids. A candidate's index among them is its place.
//!
//! Biases and penalties touch a few tokens, and top-k usually comes next. So the model's logits are
//! not copied until a stage needs them all with the changes made.

use reprise_engine::{Scored, select_top, select_top_among};

use super::Logits;
use super::token_map::TokenMap;

#[derive(Default)]
pub struct Buffers {
    form: Form,
    changes: TokenMap<f32>,
    ids: Vec<u32>,
    logits: Vec<f32>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Form {
    /// Every token, with the model's logit unless it is in `changes`.
    #[default]
    Borrowed,
    /// Every token, in `logits`.
    Copied,
    /// The tokens in `ids`, in `logits`.
    Listed,
}

pub struct Candidates<'a> {
    model: &'a [f32],
    own: &'a mut Buffers,
}

impl<'a> Candidates<'a> {
    pub fn new(logits: Logits<'a>, own: &'a mut Buffers) -> Self {
        own.form = Form::Borrowed;
        own.changes.clear();
        let mut candidates = Self::as_left(logits, own);
        if let Logits::Top(top) = logits {
            candidates.keep(top.to_vec());
        }
        candidates
    }

    /// Takes up the candidates that were last made from these logits.
    pub fn as_left(logits: Logits<'a>, own: &'a mut Buffers) -> Self {
        Self { model: if let Logits::All(all) = logits { all } else { &[] }, own }
    }

    pub fn id(&self, place: usize) -> u32 {
        if self.own.form == Form::Listed { self.own.ids[place] } else { place as u32 }
    }

    pub fn place(&self, id: u32) -> Option<usize> {
        if self.own.form == Form::Listed { self.own.ids.binary_search(&id).ok() } else { Some(id as usize) }
    }

    /// By place. A token that cannot be chosen has negative infinity.
    pub fn logits(&mut self) -> &[f32] {
        let is_untouched = self.own.form == Form::Borrowed && self.own.changes.entries().is_empty();
        if is_untouched { self.model } else { self.logits_mut() }
    }

    pub fn logits_mut(&mut self) -> &mut [f32] {
        let own = &mut *self.own;
        if own.form == Form::Borrowed {
            own.form = Form::Copied;
            self.model.clone_into(&mut own.logits);
            own.changes.entries().iter().for_each(|&(id, logit)| own.logits[id as usize] = logit);
        }
        &mut own.logits
    }

    /// Changes a token's logit, if it is still a candidate.
    pub fn adjust(&mut self, id: u32, change: impl FnOnce(f32) -> f32) {
        let logit = match self.place(id) {
            None => return,
            Some(place) if self.own.form == Form::Borrowed => {
                self.own.changes.get_or_insert(id, self.model[place])
            }
            Some(place) => &mut self.own.logits[place],
        };
        *logit = below_infinity(change(*logit));
    }

    pub fn keep_top(&mut self, count: usize) {
        let mut top = Vec::new();
        if self.own.form == Form::Borrowed {
            select_top_among(self.model, |id| !self.own.changes.contains(id), count, &mut top);
            let floor = top.last().filter(|_| top.len() == count).map_or(f32::MIN, |last| last.logit);
            let changed = self.own.changes.entries().iter().map(|&(id, logit)| Scored { id, logit });
            top.extend(changed.filter(|token| token.logit >= floor));
            if top.len() > count {
                top.select_nth_unstable_by(count, Scored::order);
                top.truncate(count);
            }
        } else {
            select_top(&self.own.logits, count, &mut top);
        }
        self.keep(top);
    }

    /// Keeps only these, which have their places for ids.
    pub fn keep(&mut self, mut kept: Vec<Scored>) {
        kept.sort_unstable_by_key(|token| token.id);
        (self.own.ids, self.own.logits) =
            kept.iter().map(|token| (self.id(token.id as usize), token.logit)).unzip();
        self.own.form = Form::Listed;
    }
}

/// An infinite logit would make the softmax NaN. Unlike `min`, this leaves a NaN out of the running.
pub fn below_infinity(logit: f32) -> f32 {
    if logit > f32::MAX { f32::MAX } else { logit }
}
