//! The log probabilities that go with a token.

use reprise_engine::Scored;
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
