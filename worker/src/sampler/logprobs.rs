//! The log probabilities that go with a token.

use reprise_engine::{Scored, Top};
use reprise_proto::Candidate;

use super::candidates::Candidates;
use super::select;
use super::softmax::Softmax;

/// That of `chosen`, and the `count` likeliest candidates.
pub fn report(mut candidates: Candidates, chosen: u32, count: usize) -> (f32, Vec<Candidate>) {
    let place = candidates.place(chosen).expect("the chosen token is a candidate");
    let logits = candidates.logits();
    let softmax = Softmax::of(logits);
    let (highest, log_total) = (softmax.highest, libm::log(softmax.total));
    let logprob = |logit: f32| (f64::from(logit) - f64::from(highest) - log_total) as f32;
    let chosen = logprob(logits[place]);

    let mut top = select::top(logits, &[], count);
    top.sort_unstable_by(Scored::order);
    let candidate = |Scored { id: place, logit }| Candidate {
        id: candidates.id(place as usize),
        logprob: logprob(logit),
    };
    (chosen, top.into_iter().map(candidate).collect())
}

/// The same from what a GPU has selected. `chosen` is among `choices`.
pub fn report_selected(choices: &[Scored], reported: &Top, chosen: u32) -> (f32, Vec<Candidate>) {
    let candidate = |&Scored { id, logit }| Candidate { id, logprob: (logit - reported.log_total).min(0.0) };
    let chosen = choices.iter().find(|token| token.id == chosen).expect("the chosen token is a candidate");
    (candidate(chosen).logprob, reported.tokens.iter().map(candidate).collect())
}
