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
