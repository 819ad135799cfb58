//! Chooses the next token: applies any mask, adds the biases, runs the request's stages in order, and draws.
//!
//! Nothing is carried from one token to the next. A draw depends on the seed, the choice, the position
//! and the tokens so far, so a reply does not change with batching, preemption or the worker that writes it.

mod candidates;
mod dry;
mod logprobs;
mod nucleus;
mod penalties;
mod random;
mod select;
mod shortlist;
mod softmax;
mod temperature;
#[cfg(test)]
mod tests;
mod thresholds;
mod vector;

use reprise_engine::{Scored, Selected, Top};
use reprise_proto::stage::Kind;
use reprise_proto::{Candidate, Sampling};
use reprise_text::Mask;

use candidates::{Buffers, Candidates};
use random::Purpose;
pub use shortlist::shortlist_length;
use softmax::Softmax;

/// What a step gives for one sequence.
#[derive(Clone, Copy)]
pub enum Logits<'a> {
    All(&'a [f32]),
    Top {
        /// The highest that any mask allows, and as many as [`shortlist_length`] asked for.
        choices: &'a [Scored],
        /// The highest of all, if their log probabilities are wanted.
        reported: Option<&'a Top>,
    },
}

impl<'a> Logits<'a> {
    pub fn selected(choices: &'a Selected, reported: Option<&'a Selected>) -> Self {
        match (choices, reported) {
            (Selected::All(all), _) => Self::All(all),
            (Selected::Top(top), Some(Selected::Top(reported))) => {
                Self::Top { choices: &top.tokens, reported: Some(reported) }
            }
            (Selected::Top(top), _) => Self::Top { choices: &top.tokens, reported: None },
        }
    }
}

/// What has been said so far.
#[derive(Clone, Copy)]
pub struct History<'a> {
    /// The prompt, then the reply.
    pub tokens: &'a [u32],
    /// How many of them are the reply.
    pub generated: usize,
    /// The bytes of each token of the vocabulary.
    pub spellings: &'a [Box<[u8]>],
}

/// Buffers for one replica's sampling.
#[derive(Default)]
pub struct Sampler {
    buffers: Buffers,
}

impl Sampler {
    /// `None` if every token is banned.
    pub fn sample(&mut self, logits: Logits, settings: &Sampling, history: History) -> Option<u32> {
        self.sample_among(None, logits, settings, history)
    }

    /// The stages see only the tokens that `mask` allows.
    pub fn sample_among(
        &mut self,
        mask: Option<Mask>,
        logits: Logits,
        settings: &Sampling,
        history: History,
    ) -> Option<u32> {
        let uniform = |purpose| random::uniform(settings, history.generated, purpose);
        let min_keep = (settings.min_keep as usize).max(1);
        let candidates = &mut Candidates::new(logits, &mut self.buffers);
        if let (Some(mask), Logits::All(_)) = (mask, logits) {
            candidates.restrict(mask);
        }
        for entry in &settings.logit_bias {
            candidates.adjust(entry.token, |logit| logit + entry.bias);
        }
        for stage in settings.stages.iter().filter_map(|stage| stage.kind.as_ref()) {
            match stage {
                Kind::Penalties(penalties) => penalties::apply(candidates, penalties, history),
                Kind::Dry(dry) => dry::apply(candidates, dry, history),
                Kind::TopNSigma(sigmas) => thresholds::top_n_sigma(candidates, *sigmas),
                Kind::TopK(count) => candidates.keep_top(*count as usize),
                Kind::TypicalP(mass) => nucleus::typical(candidates, *mass, min_keep),
                Kind::TopP(mass) => nucleus::top_p(candidates, *mass, min_keep),
                Kind::MinP(ratio) => thresholds::min_p(candidates, *ratio, min_keep),
                Kind::Xtc(xtc) if uniform(Purpose::Xtc) < xtc.probability.into() => {
                    thresholds::exclude_top(candidates, xtc.threshold, min_keep)
                }
                Kind::Xtc(_) => {}
                Kind::Temperature(temperature) => temperature::apply(candidates, temperature),
            }
        }
        let place = Softmax::of(candidates.logits()).draw(uniform(Purpose::Token))?;
        Some(candidates.id(place))
    }

    /// The log probability of `chosen`, and the `count` likeliest tokens, as the model has them.
    pub fn logprobs(&mut self, logits: Logits, chosen: u32, count: usize) -> (f32, Vec<Candidate>) {
        match logits {
            Logits::All(_) => logprobs::report(Candidates::new(logits, &mut self.buffers), chosen, count),
            Logits::Top { choices, reported } => {
                logprobs::report_selected(choices, reported.expect("they were selected"), chosen)
            }
        }
    }

    /// The same in the distribution that `chosen` was drawn from. It must directly follow that draw.
    pub fn logprobs_after_stages(
        &mut self,
        logits: Logits,
        chosen: u32,
        count: usize,
    ) -> (f32, Vec<Candidate>) {
        logprobs::report(Candidates::as_left(logits, &mut self.buffers), chosen, count)
    }
}
