//! Each stage as its definition reads: in double precision, with full sorts and quadratic searches.

use reprise_proto::stage::Kind;
use reprise_proto::{Dry, Sampling};

use crate::sampler::History;

type Token = (u32, f64);

/// The probability of each token. XTC applies if `excludes` says so.
pub fn distribution(logits: &[f32], settings: &Sampling, history: History, excludes: bool) -> Vec<f64> {
    let mut tokens: Vec<Token> = (0..).zip(logits.iter().map(|&logit| logit.into())).collect();
    settings.logit_bias.iter().for_each(|entry| tokens[entry.token as usize].1 += f64::from(entry.bias));
    tokens.retain(|token| token.1.is_finite());
    for stage in &settings.stages {
        tokens.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let stage = stage.kind.as_ref().unwrap();
        if excludes || !matches!(stage, Kind::Xtc(_)) {
            apply(stage, &mut tokens, history, settings.min_keep.max(1) as usize);
        }
    }
    let mut distribution = vec![0.0; logits.len()];
    tokens.iter().zip(softmax(&tokens)).for_each(|(token, chance)| distribution[token.0 as usize] = chance);
    distribution
}

fn apply(stage: &Kind, tokens: &mut Vec<Token>, history: History, min_keep: usize) {
    let (chances, count, highest) = (softmax(tokens), tokens.len() as f64, tokens[0].1);
    let entropy: f64 =
        chances.iter().filter(|&&chance| chance > 0.0).map(|chance| -chance * chance.ln()).sum();
    let reaching = |floor: f64| chances.iter().filter(|&&chance| chance >= floor).count();
    match stage {
        Kind::TopK(count) => tokens.truncate(*count as usize),
        Kind::TopP(mass) => keep_mass(tokens, *mass, min_keep),
        Kind::MinP(ratio) => tokens.truncate(reaching(chances[0] * f64::from(*ratio)).max(min_keep)),
        Kind::TypicalP(mass) => {
            let oddness = |token: &Token| (highest - token.1 - chances[0].ln() - entropy).abs();
            tokens.sort_by(|a, b| oddness(a).total_cmp(&oddness(b)));
            keep_mass(tokens, *mass, min_keep);
        }
        Kind::TopNSigma(sigmas) => {
            let mean = tokens.iter().map(|token| token.1).sum::<f64>() / count;
            let variance = tokens.iter().map(|token| (token.1 - mean).powi(2)).sum::<f64>() / count;
            tokens.retain(|token| token.1 >= highest - f64::from(*sigmas) * variance.sqrt());
        }
        Kind::Xtc(xtc) => {
            let dropped = reaching(xtc.threshold.into()).saturating_sub(1);
            if tokens.len() - dropped >= min_keep {
                tokens.drain(..dropped);
            }
        }
        Kind::Temperature(range) => {
            let share = (entropy / count.max(2.0).ln()).powf(range.exponent.into());
            let temperature = f64::from(range.low) + f64::from(range.high - range.low) * share;
            tokens.iter_mut().for_each(|token| token.1 /= temperature);
        }
        Kind::Penalties(penalties) => {
            let reach = if penalties.counts_prompt { usize::MAX } else { history.generated };
            let window = history.tokens.iter().rev().take(reach).take(penalties.window as usize);
            for (id, logit) in tokens {
                let seen = window.clone().filter(|&seen| seen == id).count() as f64;
                if seen > 0.0 {
                    *logit *= f64::from(penalties.repeat).powf(-logit.signum());
                    *logit -= f64::from(penalties.presence) + seen * f64::from(penalties.frequency);
                }
            }
        }
        Kind::Dry(dry) => tokens.iter_mut().for_each(|token| token.1 -= dry_penalty(dry, history, token.0)),
    }
}

fn dry_penalty(dry: &Dry, history: History, id: u32) -> f64 {
    let window = &history.tokens[history.tokens.len().saturating_sub(dry.window as usize)..];
    let text = |ids: &[u32]| {
        String::from_iter(ids.iter().map(|&id| str::from_utf8(&history.spellings[id as usize]).unwrap()))
    };
    let breaks = |ids: &[u32]| dry.breakers.iter().any(|breaker| text(ids).contains(breaker));
    let ends_breaker = |end| dry.breakers.iter().any(|breaker| text(&window[..end]).ends_with(breaker));
    let is_repeat = |length: &usize| {
        let start = window.len() - length;
        let extended = [&window[start..], &[id]].concat();
        window.windows(length + 1).any(|run| run == extended) && !(start + 1..=window.len()).any(ends_breaker)
    };
    match (dry.allowed_length as usize..window.len()).rfind(is_repeat) {
        Some(length) if !breaks(&[id]) => {
            f64::from(dry.multiplier) * f64::from(dry.base).powi(length as i32 - dry.allowed_length as i32)
        }
        _ => 0.0,
    }
}

fn keep_mass(tokens: &mut Vec<Token>, mass: f32, min_keep: usize) {
    let mut sum = 0.0;
    let before_last = softmax(tokens).into_iter().take_while(|chance| {
        sum += chance;
        sum < mass.into()
    });
    tokens.truncate((before_last.count() + 1).max(min_keep));
}

fn softmax(tokens: &[Token]) -> Vec<f64> {
    let highest = tokens.iter().map(|token| token.1).fold(f64::MIN, f64::max);
    let weights = tokens.iter().map(|token| (token.1 - highest).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}
