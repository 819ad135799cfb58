//! The tokens still in the running, in the order of their ids. A candidate's index among them is its place.
//!
//! Biases and penalties touch a few tokens, and top-k usually comes next. So the model's logits are
//! not copied until a stage needs them all with the changes made.

use reprise_engine::Scored;
use reprise_text::Mask;

use super::{Logits, select};

/// Past this many, copying the logits is quicker than keeping their changes in order.
const MAX_CHANGES: usize = 512;
/// A grammar mostly allows a few tokens or nearly all. Up to this many, listing them is quicker than copying.
const MAX_LISTED: u32 = 2048;

#[derive(Default)]
pub struct Buffers {
    form: Form,
    /// In the order of their ids, and empty unless the form is borrowed.
    changes: Vec<Scored>,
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
        if let Logits::Top { choices, .. } = logits {
            candidates.keep(choices.to_vec());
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
        let is_untouched = self.own.form == Form::Borrowed && self.own.changes.is_empty();
        if is_untouched { self.model } else { self.logits_mut() }
    }

    pub fn logits_mut(&mut self) -> &mut [f32] {
        let own = &mut *self.own;
        if own.form == Form::Borrowed {
            own.form = Form::Copied;
            self.model.clone_into(&mut own.logits);
            own.changes.drain(..).for_each(|Scored { id, logit }| own.logits[id as usize] = logit);
        }
        &mut own.logits
    }

    /// Changes a token's logit, if it is still a candidate.
    #[inline]
    pub fn adjust(&mut self, id: u32, change: impl FnOnce(f32) -> f32) {
        let logit = match self.place(id) {
            None => return,
            Some(_) if self.own.form == Form::Borrowed && self.own.changes.len() < MAX_CHANGES => {
                self.changed(id)
            }
            Some(place) => &mut self.logits_mut()[place],
        };
        *logit = below_infinity(change(*logit));
    }

    #[inline]
    fn changed(&mut self, id: u32) -> &mut f32 {
        let (changes, unchanged) = (&mut self.own.changes, Scored { id, logit: self.model[id as usize] });
        // Stages go through their tokens in order, so the first of them only ever appends.
        if changes.last().is_none_or(|last| last.id < id) {
            return &mut changes.push_mut(unchanged).logit;
        }
        match changes.binary_search_by_key(&id, |change| change.id) {
            Ok(at) => &mut changes[at].logit,
            Err(at) => &mut changes.insert_mut(at, unchanged).logit,
        }
    }

    /// Must come before any other change.
    pub fn restrict(&mut self, mask: Mask) {
        let model = self.model;
        let mut count = 0;
        if mask.iter().all(|word| {
            count += word.count_ones();
            count <= MAX_LISTED
        }) {
            let ids =
                (0..).zip(mask).flat_map(|(index, &word)| set_bits(word).map(move |bit| 32 * index + bit));
            return self
                .keep(ids.filter_map(|id| Some(Scored { id, logit: *model.get(id as usize)? })).collect());
        }
        for (logits, word) in self.logits_mut().chunks_mut(32).zip(mask.iter().chain(std::iter::repeat(&0))) {
            for bit in set_bits(!word) {
                logits.get_mut(bit as usize).into_iter().for_each(|logit| *logit = f32::NEG_INFINITY);
            }
        }
    }

    pub fn keep_top(&mut self, count: usize) {
        let logits = if self.own.form == Form::Borrowed { self.model } else { &self.own.logits };
        self.keep(select::top(logits, &self.own.changes, count));
    }

    /// Keeps only these, which have their places for ids.
    pub fn keep(&mut self, mut kept: Vec<Scored>) {
        kept.sort_unstable_by_key(|token| token.id);
        (self.own.ids, self.own.logits) =
            kept.iter().map(|token| (self.id(token.id as usize), token.logit)).unzip();
        self.own.form = Form::Listed;
        self.own.changes.clear();
    }
}

fn set_bits(word: u32) -> impl Iterator<Item = u32> {
    let unless_empty = |word: u32| (word != 0).then_some(word);
    std::iter::successors(unless_empty(word), move |word| unless_empty(word & (word - 1)))
        .map(u32::trailing_zeros)
}

/// An infinite logit would make the softmax NaN. Unlike `min`, this leaves a NaN out of the running.
pub fn below_infinity(logit: f32) -> f32 {
    if logit > f32::MAX { f32::MAX } else { logit }
}
