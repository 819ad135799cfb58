//! Repeat, presence and frequency penalties, in time that grows with the window and not the vocabulary.

use reprise_proto::Penalties;

use super::History;
use super::candidates::Candidates;
use super::token_map::TokenMap;

pub fn apply(
    candidates: &mut Candidates,
    penalties: &Penalties,
    history: History,
    counts: &mut TokenMap<u32>,
) {
    let &Penalties { window, counts_prompt, repeat, presence, frequency } = penalties;
    let reach = if counts_prompt { history.tokens.len() } else { history.generated };
    counts.clear();
    for &id in &history.tokens[history.tokens.len() - reach.min(window as usize)..] {
        *counts.get_or_insert(id, 0) += 1;
    }
    for &(id, count) in counts.entries() {
        candidates.adjust(id, |logit| {
            let damped = if logit > 0.0 { logit / repeat } else { logit * repeat };
            damped - (presence + frequency * count as f32)
        });
    }
}
