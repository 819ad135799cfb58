//! Picks logits out of a long row. Few pass, so each run of them is first tested as a whole, with vectors.

use reprise_engine::Scored;

const RUN: usize = 32;

/// The logits that pass `test`, each with its place for an id.
pub fn filter(logits: &[f32], test: impl Fn(f32) -> bool) -> Vec<Scored> {
    let mut found = Vec::new();
    for (index, run) in logits.chunks(RUN).enumerate() {
        // Without an early exit, so that it vectorises.
        if run.iter().fold(false, |any, &logit| any | test(logit)) {
            found.extend(Scored::each(run, index * RUN).filter(|token| test(token.logit)));
        }
    }
    found
}
