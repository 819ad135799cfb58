//! Spares a GPU from sending a whole row of logits when its highest few settle the choice.

use reprise_proto::Sampling;
use reprise_proto::stage::Kind;

/// Past this a GPU would sift through most of a row, and might as well send it.
const MAX_SHORTLIST: usize = 512;

/// How many are needed, if only lowering comes before top-k. Each lowered logit may drop out of the
/// list, but a raised one could come from anywhere.
pub fn shortlist_length(settings: &Sampling) -> Option<usize> {
    let mut lowered =
        settings.logit_bias.iter().try_fold(0, |count, entry| (entry.bias <= 0.0).then_some(count + 1))?;
    for stage in &settings.stages {
        lowered += match stage.kind.as_ref()? {
            Kind::Penalties(by) if by.repeat >= 1.0 && by.presence >= 0.0 && by.frequency >= 0.0 => by.window,
            Kind::Dry(dry) => dry.window,
            Kind::TopK(count) => {
                return Some(lowered + *count as usize).filter(|&length| length <= MAX_SHORTLIST);
            }
            _ => return None,
        } as usize;
    }
    None
}
