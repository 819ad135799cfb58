//! DRY ("don't repeat yourself"): penalises each token that would extend a run of tokens seen before.

use std::cmp::Reverse;

use reprise_proto::Dry;

use super::History;
use super::candidates::Candidates;

/// Longer repeats count as this long, which bounds the search for breakers.
const LONGEST_REPEAT: usize = 256;
/// Far beyond any logit, yet finite at any temperature: DRY never bans the only token left.
const HIGHEST_PENALTY: f32 = 1e30;

pub fn apply(candidates: &mut Candidates, dry: &Dry, history: History) {
    let latest_first = Vec::from_iter(history.tokens.iter().rev().take(dry.window as usize).copied());
    let spelling = |id: u32| history.spellings.get(id as usize).map_or(&[][..], |bytes| bytes);
    let longest = tokens_since_breaker(latest_first.iter().map(|&id| spelling(id)), &dry.breakers);

    // Each repeat of the latest tokens, with the token that followed it.
    let repeats = prefix_matches(&latest_first).into_iter().skip(1).map(|length| length.min(longest) as u32);
    let mut repeats = Vec::from_iter(
        latest_first.iter().copied().zip(repeats).filter(|&(_, length)| length >= dry.allowed_length),
    );
    repeats.sort_unstable_by_key(|&(id, length)| (id, Reverse(length)));
    repeats.dedup_by_key(|&mut (id, _)| id);
    for (id, length) in repeats {
        if last_breaker_end(spelling(id), &dry.breakers).is_none() {
            let penalty = dry.multiplier * libm::powf(dry.base, (length - dry.allowed_length) as f32);
            candidates.adjust(id, |logit| logit - penalty.min(HIGHEST_PENALTY));
        }
    }
}

/// Breakers are looked for in the text, so it does not matter how tokens cut them.
fn tokens_since_breaker<'a>(latest_first: impl Iterator<Item = &'a [u8]>, breakers: &[String]) -> usize {
    let tokens = Vec::from_iter(latest_first.take(LONGEST_REPEAT));
    let text = Vec::from_iter(tokens.iter().rev().copied().flatten().copied());
    let mut bytes_since = text.len() - last_breaker_end(&text, breakers).unwrap_or(0);
    let is_after =
        |token: &&&[u8]| bytes_since.checked_sub(token.len()).map(|left| bytes_since = left).is_some();
    tokens.iter().take_while(is_after).count()
}

fn last_breaker_end(text: &[u8], breakers: &[String]) -> Option<usize> {
    (1..=text.len())
        .rev()
        .find(|&end| breakers.iter().any(|breaker| text[..end].ends_with(breaker.as_bytes())))
}

/// For each position but the first, how many tokens from there match the start: the Z algorithm.
fn prefix_matches(tokens: &[u32]) -> Vec<usize> {
    let mut lengths = vec![0; tokens.len()];
    let mut furthest = 0..0;
    for at in 1..tokens.len() {
        let known = if at < furthest.end { lengths[at - furthest.start].min(furthest.end - at) } else { 0 };
        let more = tokens[known..].iter().zip(&tokens[at + known..]).take_while(|(a, b)| a == b).count();
        lengths[at] = known + more;
        if at + lengths[at] > furthest.end {
            furthest = at..at + lengths[at];
        }
    }
    lengths
}
