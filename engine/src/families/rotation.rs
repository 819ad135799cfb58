//! Reads the settings of rotary position embedding.

use serde::Deserialize;
use serde_json::Value;

use super::Loader;
use crate::backend::Backend;
use crate::rope::{self, Llama3Scaling, Yarn};
use crate::{Error, FileFormat, Result};

/// Settings only. Frequencies are listed once the tensors have confirmed the size of a head.
pub struct Rotation {
    base: f32,
    pub scaling: Scaling,
}

pub enum Scaling {
    Linear(f32),
    Llama3(Llama3Scaling),
    Yarn(Yarn),
}

impl Rotation {
    /// For models that learn positions from their recurrent layers: every frequency is zero.
    pub const NONE: Self = Self { base: 1.0, scaling: Scaling::Linear(f32::INFINITY) };

    pub fn read<B: Backend>(loader: &Loader<'_, B>, head_size: usize, default_base: f32) -> Result<Self> {
        let (base, scaling) = match loader.files.format() {
            FileFormat::HuggingFace => from_hugging_face(loader)?,
            FileFormat::Gguf => (None, from_gguf(loader, head_size)?),
        };
        let base = base.or(loader.setting("rope_theta", "rope.freq_base")?);
        Ok(Self { base: base.unwrap_or(default_base), scaling })
    }

    pub fn sharpness(&self) -> f32 {
        match &self.scaling {
            Scaling::Yarn(yarn) => yarn.sharpness(),
            Scaling::Linear(_) | Scaling::Llama3(_) => 1.0,
        }
    }

    pub fn frequencies<B: Backend>(&self, loader: &mut Loader<'_, B>, head_size: usize) -> Result<Vec<f32>> {
        // GGUF stores Llama 3's scaling as a divisor for each frequency.
        let divisors = loader.floats_or("rope_freqs.weight", head_size / 2, 1.0)?;
        let plain = rope::frequencies(self.base, head_size).into_iter();
        let scaled = match &self.scaling {
            Scaling::Linear(factor) => plain.map(|frequency| frequency / factor).collect(),
            Scaling::Llama3(scaling) => plain.map(|frequency| scaling.apply(frequency)).collect(),
            Scaling::Yarn(yarn) => yarn.frequencies(self.base, head_size),
        };
        Ok(scaled.iter().zip(divisors).map(|(frequency, divisor)| frequency / divisor).collect())
    }
}

/// transformers 5 writes `rope_parameters`; published checkpoints have `rope_theta` and `rope_scaling`.
fn from_hugging_face<B: Backend>(loader: &Loader<'_, B>) -> Result<(Option<f32>, Scaling)> {
    let files = loader.files;
    let settings: Value =
        files.optional("rope_scaling")?.or(files.optional("rope_parameters")?).unwrap_or_default();
    let scaling = match settings["rope_type"].as_str().or(settings["type"].as_str()).unwrap_or("default") {
        "default" => Ok(Scaling::Linear(1.0)),
        "linear" => f32::deserialize(&settings["factor"]).map(Scaling::Linear),
        "llama3" => Llama3Scaling::deserialize(&settings).map(Scaling::Llama3),
        "yarn" if !settings["mscale_all_dim"].is_null() => {
            return Err(unsupported("yarn with mscale_all_dim"));
        }
        "yarn" => Yarn::deserialize(&settings).map(Scaling::Yarn),
        other => return Err(unsupported(other)),
    };
    let scaling = scaling.map_err(|error| files.malformed(format!("RoPE scaling: {error}")))?;
    Ok((settings["rope_theta"].as_f64().map(|base| base as f32), scaling))
}

fn from_gguf<B: Backend>(loader: &Loader<'_, B>, head_size: usize) -> Result<Scaling> {
    let (files, key) = (loader.files, |name: &str| format!("{}.rope.{name}", loader.family));
    if files.optional(&key("dimension_count"))?.is_some_and(|rotated: usize| rotated != head_size) {
        return Err(Error::unsupported("RoPE over part of a head", "RoPE over whole heads"));
    }
    let factor = files.optional(&key("scaling.factor"))?.or(files.optional(&key("scale_linear"))?);
    let factor = factor.filter(|&factor: &f32| factor != 0.0).unwrap_or(1.0);
    match files.optional(&key("scaling.type"))?.unwrap_or("linear") {
        "none" => Ok(Scaling::Linear(1.0)),
        "linear" => Ok(Scaling::Linear(factor)),
        "yarn" => Ok(Scaling::Yarn(Yarn {
            factor,
            original_max_position_embeddings: files.required(&key("scaling.original_context_length"))?,
            beta_fast: files.optional(&key("scaling.yarn_beta_fast"))?,
            beta_slow: files.optional(&key("scaling.yarn_beta_slow"))?,
            truncate: None,
            attention_factor: files.optional(&key("scaling.yarn_attn_factor"))?,
        })),
        other => Err(unsupported(other)),
    }
}

fn unsupported(name: &str) -> Error {
    Error::unsupported(format!("RoPE scaling {name:?}"), "linear, llama3, yarn")
}
