//! Repeat, presence and frequency penalties, in time that grows with the window and not the vocabulary.

use reprise_proto::Penalties;

use super::History;
use super::candidates::Candidates;

pub fn apply(candidates: &mut Candidates, penalties: &Penalties, history: History) {
    let &Penalties { window, counts_prompt, repeat, presence, frequency } = penalties;
    let reach = if counts_prompt { history.tokens.len() } else { history.generated };
    let mut seen = history.tokens[history.tokens.len() - reach.min(window as usize)..].to_vec();
    seen.sort_unstable();
    for same in seen.chunk_by(u32::eq) {
        candidates.adjust(same[0], |logit| {
            let damped = if logit > 0.0 { logit / repeat } else { logit * repeat };
            damped - (presence + frequency * same.len() as f32)
        });
    }
}
