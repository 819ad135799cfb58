//! The frequencies of rotary position embedding.

use std::f32::consts::TAU;

use serde::Deserialize;

/// Radians per position for each pair of a head's dimensions.
/// Computed in f32 as transformers does: its rounding is part of what the models were trained with.
pub fn frequencies(base: f32, head_size: usize) -> Vec<f32> {
    (0..head_size / 2).map(|pair| 1.0 / libm::powf(base, (2 * pair) as f32 / head_size as f32)).collect()
}

/// Slows the long wavelengths by `factor`, keeps the short ones, and blends those between.
#[derive(Debug, Deserialize)]
pub struct Llama3Scaling {
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

impl Llama3Scaling {
    pub fn apply(&self, frequency: f32) -> f32 {
        let turns = self.original_max_position_embeddings * frequency / TAU;
        let kept = (turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor);
        let kept = kept.clamp(0.0, 1.0);
        (1.0 - kept) * frequency / self.factor + kept * frequency
    }
}

/// Like [`Llama3Scaling`], with the blend linear in a pair's index. It also sharpens attention.
#[derive(Debug, Deserialize)]
pub struct Yarn {
    pub factor: f32,
    pub original_max_position_embeddings: f32,
    pub beta_fast: Option<f32>,
    pub beta_slow: Option<f32>,
    /// Whether the blend starts and ends at whole pairs.
    pub truncate: Option<bool>,
    pub attention_factor: Option<f32>,
}

impl Yarn {
    pub fn frequencies(&self, base: f32, head_size: usize) -> Vec<f32> {
        let pair_with = |turns: f32| {
            let wavelength = self.original_max_position_embeddings / turns;
            head_size as f32 / 2.0 * libm::logf(wavelength / TAU) / libm::logf(base)
        };
        let (mut low, mut high) =
            (pair_with(self.beta_fast.unwrap_or(32.0)), pair_with(self.beta_slow.unwrap_or(1.0)));
        if self.truncate.unwrap_or(true) {
            (low, high) = (low.floor(), high.ceil());
        }
        let (low, high) = (low.max(0.0), high.min(head_size as f32 - 1.0));
        let blended = frequencies(base, head_size).into_iter().enumerate().map(|(pair, frequency)| {
            let slowed = ((pair as f32 - low) / (high - low).max(0.001)).clamp(0.0, 1.0);
            slowed * frequency / self.factor + (1.0 - slowed) * frequency
        });
        blended.collect()
    }

    /// What the rotated parts of queries and keys are multiplied by.
    pub fn magnitude(&self) -> f32 {
        self.attention_factor.unwrap_or(1.0 + 0.1 * libm::logf(self.factor.max(1.0)))
    }
}
