//! Sampling settings as clients name them, and the stages that they come to for a worker.

use reprise_proto::stage::Kind;
use reprise_proto::{Dry, Penalties, Stage, Temperature, Xtc};
use serde::Serialize;

use crate::prompt::Part;

/// Of the repeat penalty and DRY, as in llama-server.
pub const DEFAULT_WINDOW: u32 = 64;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Sampler {
    Penalties,
    Dry,
    TopNSigma,
    TopK,
    TypP,
    TopP,
    MinP,
    Xtc,
    Temperature,
}

/// Which tokens the repeat, presence and frequency penalties count.
#[derive(Clone, Copy, PartialEq)]
pub enum PenaltyScope {
    /// OpenAI's rule: presence and frequency cover the whole reply, and nothing covers the prompt.
    Reply,
    /// llama-server's rule: one window, which reaches back into the prompt.
    Context,
}

#[derive(Serialize)]
pub struct SamplingSettings {
    #[serde(serialize_with = "or_minus_one")]
    pub seed: Option<u64>,
    pub samplers: Vec<Sampler>,
    pub temperature: f64,
    pub dynatemp_range: f64,
    pub dynatemp_exponent: f64,
    pub top_k: u32,
    pub top_p: f64,
    pub min_p: f64,
    pub typical_p: f64,
    pub top_n_sigma: f64,
    pub min_keep: u32,
    pub xtc_probability: f64,
    pub xtc_threshold: f64,
    #[serde(skip)]
    pub penalty_scope: PenaltyScope,
    pub repeat_last_n: u32,
    /// Of the presence and frequency penalties.
    #[serde(skip)]
    pub presence_last_n: u32,
    pub repeat_penalty: f64,
    pub presence_penalty: f64,
    pub frequency_penalty: f64,
    pub dry_multiplier: f64,
    pub dry_base: f64,
    pub dry_allowed_length: u32,
    pub dry_penalty_last_n: u32,
    pub dry_sequence_breakers: Vec<String>,
    /// Not echoed: it may be megabytes, and every choice would repeat it.
    #[serde(skip)]
    pub logit_bias: Vec<(Part, f32)>,
}

pub fn or_minus_one<T: Serialize, S: serde::Serializer>(
    value: &Option<T>,
    out: S,
) -> Result<S::Ok, S::Error> {
    match value {
        Some(value) => value.serialize(out),
        None => out.serialize_i8(-1),
    }
}

impl SamplingSettings {
    /// Leaves out every stage that would change nothing.
    pub fn stages(&self) -> Vec<Stage> {
        let mut stages = Vec::new();
        for sampler in &self.samplers {
            match sampler {
                Sampler::Penalties => stages.extend(self.penalties().map(Kind::Penalties)),
                Sampler::Dry => stages.extend(self.dry().map(Kind::Dry)),
                Sampler::TopNSigma if self.top_n_sigma > 0.0 => {
                    stages.push(Kind::TopNSigma(self.top_n_sigma as f32))
                }
                Sampler::TopK if self.top_k > 0 => stages.push(Kind::TopK(self.top_k)),
                Sampler::TypP if self.typical_p < 1.0 => stages.push(Kind::TypicalP(self.typical_p as f32)),
                Sampler::TopP if self.top_p < 1.0 => stages.push(Kind::TopP(self.top_p as f32)),
                Sampler::MinP if self.min_p > 0.0 => stages.push(Kind::MinP(self.min_p as f32)),
                Sampler::Xtc => stages.extend(self.xtc().map(Kind::Xtc)),
                Sampler::Temperature => match self.temperature() {
                    Temperature { high: ..=0.0, .. } => push_greedy(&mut stages),
                    Temperature { low: 1.0, high: 1.0, .. } => {}
                    temperature => stages.push(Kind::Temperature(temperature)),
                },
                _ => {}
            }
        }
        stages.into_iter().map(|kind| Stage { kind: Some(kind) }).collect()
    }

    fn penalties(&self) -> impl Iterator<Item = Penalties> {
        let all = Penalties {
            window: self.repeat_last_n,
            counts_prompt: self.penalty_scope == PenaltyScope::Context,
            repeat: self.repeat_penalty as f32,
            presence: self.presence_penalty as f32,
            frequency: self.frequency_penalty as f32,
        };
        let passes = match self.presence_last_n {
            window if window == all.window => vec![all],
            window => vec![
                Penalties { presence: 0.0, frequency: 0.0, ..all },
                Penalties { window, repeat: 1.0, ..all },
            ],
        };
        passes
            .into_iter()
            .filter(|pass| pass.window > 0 && (pass.repeat, pass.presence, pass.frequency) != (1.0, 0.0, 0.0))
    }

    fn dry(&self) -> Option<Dry> {
        (self.dry_multiplier > 0.0 && self.dry_base >= 1.0 && self.dry_penalty_last_n > 0).then(|| Dry {
            window: self.dry_penalty_last_n,
            multiplier: self.dry_multiplier as f32,
            base: self.dry_base as f32,
            allowed_length: self.dry_allowed_length,
            breakers: self.dry_sequence_breakers.clone(),
        })
    }

    /// No two tokens can both reach a threshold over one half.
    fn xtc(&self) -> Option<Xtc> {
        (self.xtc_probability > 0.0 && self.xtc_threshold <= 0.5)
            .then_some(Xtc { probability: self.xtc_probability as f32, threshold: self.xtc_threshold as f32 })
    }

    fn temperature(&self) -> Temperature {
        let range = self.dynatemp_range.max(0.0);
        let [low, high] = [-range, range].map(|offset| (self.temperature + offset).max(0.0) as f32);
        Temperature { low, high, exponent: self.dynatemp_exponent as f32 }
    }
}

/// The stages that only drop unlikely tokens are wasted before it.
fn push_greedy(stages: &mut Vec<Kind>) {
    while let Some(Kind::TopNSigma(_) | Kind::TopK(_) | Kind::TopP(_) | Kind::MinP(_)) = stages.last() {
        stages.pop();
    }
    stages.push(Kind::TopK(1));
}
