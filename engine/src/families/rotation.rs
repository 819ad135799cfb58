//! Reads the settings of rotary position embedding.

use serde::Deserialize;
use serde_json::Value;

use super::Loader;
use super::config::Config;
use crate::backend::Backend;
use crate::layers::Rope;
use crate::rope::{self, Llama3Scaling, Yarn};
use crate::{Error, FileFormat, Result};

/// Settings only. Frequencies are listed once the tensors have confirmed the size of a head.
pub struct Rotation {
    base: f32,
    /// The first so many dimensions of a head are rotated.
    pub size: usize,
    pub scaling: Scaling,
}

pub enum Scaling {
    Linear(f32),
    Llama3(Llama3Scaling),
    Yarn(Yarn),
    /// Linear, with only this share of the pairs turning at all.
    Proportional {
        factor: f32,
        share: f32,
    },
    /// LongRoPE. The context size picks the divisors once: were it a sequence's length, cached keys would go stale.
    Long {
        divisors: Vec<f32>,
        magnitude: f32,
        is_stretched: bool,
    },
}

impl Rotation {
    /// For models that learn positions from their recurrent layers: every frequency is zero.
    pub fn none(config: &Config) -> Self {
        Self { base: 1.0, size: config.heads.size, scaling: Scaling::Linear(f32::INFINITY) }
    }

    /// For a family that rotates whole heads.
    pub fn read<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, default_base: f32) -> Result<Self> {
        let rotation = Self::read_partial(loader, config, default_base, 1.0)?;
        if rotation.size != config.heads.size {
            return Err(Error::unsupported("RoPE over part of a head", "RoPE over whole heads"));
        }
        Ok(rotation)
    }

    pub fn read_partial<B: Backend>(
        loader: &mut Loader<'_, B>,
        config: &Config,
        default_base: f32,
        default_share: f32,
    ) -> Result<Self> {
        // transformers 5 writes `rope_parameters`; published checkpoints have `rope_theta` and `rope_scaling`.
        let settings: Value = loader
            .files
            .optional("rope_scaling")?
            .or(loader.setting("rope_parameters", "")?)
            .unwrap_or_default();
        let settings = settings.get("full_attention").unwrap_or(&settings);
        let share =
            number(settings, "partial_rotary_factor").or(loader.files.optional("partial_rotary_factor")?);
        let size = match loader.optional_size("", "rope.dimension_count")? {
            Some(size) => size,
            None if kind(settings) == "proportional" => config.heads.size,
            None => (config.heads.size as f32 * share.unwrap_or(default_share)) as usize,
        };
        if size == 0 || size > config.heads.size || !size.is_multiple_of(2) {
            return Err(loader.files.malformed(format!("RoPE cannot turn {size} of a head's dimensions")));
        }
        let scaling = match loader.files.format() {
            FileFormat::HuggingFace => from_hugging_face(loader, config, settings, size)?,
            FileFormat::Gguf => from_gguf(loader, config, size)?,
        };
        let base = number(settings, "rope_theta").or(loader.setting("rope_theta", "rope.freq_base")?);
        Ok(Self { base: base.unwrap_or(default_base), size, scaling })
    }

    /// Gemma's layers with windows have a plain rotation of their own.
    pub fn read_local<B: Backend>(loader: &Loader<'_, B>, size: usize) -> Result<Self> {
        let settings: Value = loader.setting("rope_parameters", "")?.unwrap_or_default();
        let settings = &settings["sliding_attention"];
        if kind(settings) != "default"
            || loader.setting("", "rope.dimension_count_swa")?.unwrap_or(size) != size
        {
            return Err(Error::unsupported("scaled or partial RoPE within windows", "plain RoPE"));
        }
        let base =
            number(settings, "rope_theta").or(loader.setting("rope_local_base_freq", "rope.freq_base_swa")?);
        Ok(Self { base: base.unwrap_or(10_000.0), size, scaling: Scaling::Linear(1.0) })
    }

    /// GGUF stores some kinds of scaling as a tensor with a divisor for each frequency.
    pub fn rope<B: Backend>(
        &self,
        loader: &mut Loader<'_, B>,
        divisors: Option<Vec<f32>>,
    ) -> Result<Rope<B>> {
        let mut frequencies = rope::frequencies(self.base, self.size);
        let (mut magnitude, mut is_stretched) = (1.0, false);
        match &self.scaling {
            Scaling::Linear(factor) => frequencies.iter_mut().for_each(|frequency| *frequency /= factor),
            Scaling::Llama3(scaling) => frequencies.iter_mut().for_each(|own| *own = scaling.apply(*own)),
            Scaling::Yarn(yarn) => {
                (frequencies, magnitude) = (yarn.frequencies(self.base, self.size), yarn.magnitude())
            }
            Scaling::Proportional { factor, share } => {
                let turning = (share * self.size as f32 / 2.0) as usize;
                for (pair, frequency) in frequencies.iter_mut().enumerate() {
                    *frequency = if pair < turning { *frequency / factor } else { 0.0 };
                }
            }
            Scaling::Long { divisors, magnitude: own, is_stretched: long } => {
                divide(&mut frequencies, divisors);
                (magnitude, is_stretched) = (*own, *long);
            }
        }
        divide(&mut frequencies, &divisors.unwrap_or_default());
        Ok(Rope { frequencies: loader.vector(frequencies)?, magnitude, is_stretched })
    }
}

fn divide(frequencies: &mut [f32], divisors: &[f32]) {
    frequencies.iter_mut().zip(divisors).for_each(|(frequency, divisor)| *frequency /= divisor);
}

fn number(settings: &Value, key: &str) -> Option<f32> {
    settings[key].as_f64().map(|number| number as f32)
}

fn kind(settings: &Value) -> &str {
    settings["rope_type"].as_str().or(settings["type"].as_str()).unwrap_or("default")
}

fn is_stretched<B: Backend>(loader: &Loader<'_, B>, config: &Config, original: usize) -> bool {
    loader.files.context_size.unwrap_or(config.context) > original
}

fn from_hugging_face<B: Backend>(
    loader: &Loader<'_, B>,
    config: &Config,
    settings: &Value,
    size: usize,
) -> Result<Scaling> {
    let malformed = |error: serde_json::Error| loader.files.malformed(format!("RoPE scaling: {error}"));
    match kind(settings) {
        "default" => Ok(Scaling::Linear(1.0)),
        "linear" => f32::deserialize(&settings["factor"]).map(Scaling::Linear).map_err(malformed),
        "llama3" => Llama3Scaling::deserialize(settings).map(Scaling::Llama3).map_err(malformed),
        "proportional" => Ok(Scaling::Proportional {
            factor: number(settings, "factor").unwrap_or(1.0),
            share: number(settings, "partial_rotary_factor").unwrap_or(1.0),
        }),
        // The first Phi-3 checkpoints have the two other names for it.
        "longrope" | "su" | "yarn" if settings.get("long_factor").is_some() => {
            const ORIGINAL: &str = "original_max_position_embeddings";
            let original = match loader.optional_size(ORIGINAL, "")? {
                Some(original) => original,
                None => usize::deserialize(&settings[ORIGINAL]).map_err(malformed)?,
            };
            let is_stretched = is_stretched(loader, config, original);
            let key = if is_stretched { "long_factor" } else { "short_factor" };
            let divisors = Vec::deserialize(&settings[key]).map_err(malformed)?;
            if divisors.len() != size / 2 {
                return Err(loader.files.malformed(format!("RoPE's {key} must have {} values", size / 2)));
            }
            let factor = number(settings, "factor").unwrap_or(config.context as f32 / original as f32);
            let usual = (1.0 + libm::logf(factor.max(1.0)) / libm::logf(original as f32)).sqrt();
            Ok(Scaling::Long {
                divisors,
                magnitude: number(settings, "attention_factor").unwrap_or(usual),
                is_stretched,
            })
        }
        "yarn" if !settings["mscale_all_dim"].is_null() => Err(unsupported("yarn with mscale_all_dim")),
        "yarn" => Yarn::deserialize(settings).map(Scaling::Yarn).map_err(malformed),
        other => Err(unsupported(other)),
    }
}

fn from_gguf<B: Backend>(loader: &mut Loader<'_, B>, config: &Config, size: usize) -> Result<Scaling> {
    let (files, family) = (loader.files, loader.family);
    let key = |name: &str| format!("{family}.rope.{name}");
    if let Some(long) = loader.optional_floats("rope_factors_long.weight", size / 2)? {
        let short = loader.floats("rope_factors_short.weight", size / 2)?;
        let is_stretched =
            is_stretched(loader, config, files.required(&key("scaling.original_context_length"))?);
        let magnitude = files.optional(&key("scaling.attn_factor"))?.unwrap_or(1.0);
        return Ok(Scaling::Long {
            divisors: if is_stretched { long } else { short },
            magnitude,
            is_stretched,
        });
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
    Error::unsupported(format!("RoPE scaling {name:?}"), "linear, llama3, yarn, longrope, proportional")
}
