//! A family maps a configuration and tensor names onto the parts in [`crate::layers`].

mod config;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod jamba;
mod llama;
mod loader;
mod nemotron_h;
mod parts;
mod phi;
mod phi3;
mod qwen;
mod qwen3_5;
mod rotation;

pub use loader::Loader;

use crate::backend::Backend;
use crate::layers::Model;
use crate::{Error, Result};

const SUPPORTED: &str = "llama, mistral, qwen2, qwen3, qwen3_moe, qwen3_5, qwen3_5_moe, phi, phi3, gemma3, \
    gemma4, gpt_oss, nemotron_h, jamba";

pub fn load<B: Backend>(mut loader: Loader<'_, B>) -> Result<Model<B>> {
    if loader.setting("is_causal", "attention.causal")? == Some(false) {
        return Err(Error::unsupported("attention in both directions", "causal attention"));
    }
    let model = match loader.family {
        "llama" | "mistral" => llama::load(&mut loader)?,
        "qwen2" | "qwen3" | "qwen3_moe" | "qwen3moe" => qwen::load(&mut loader)?,
        "qwen3_5" | "qwen3_5_text" | "qwen35" => qwen3_5::load(&mut loader)?,
        "qwen3_5_moe" | "qwen3_5_moe_text" | "qwen35moe" => qwen3_5::load(&mut loader)?,
        "phi" | "phi2" => phi::load(&mut loader)?,
        "phi3" => phi3::load(&mut loader)?,
        "gemma3" | "gemma3_text" => gemma3::load(&mut loader)?,
        "gemma4" | "gemma4_text" | "gemma4_unified" | "gemma4_unified_text" => gemma4::load(&mut loader)?,
        "gpt_oss" | "gpt-oss" => gpt_oss::load(&mut loader)?,
        "nemotron_h" | "nemotron_h_moe" => nemotron_h::load(&mut loader)?,
        "jamba" => jamba::load(&mut loader)?,
        other => return Err(Error::unsupported(format!("model family {other:?}"), SUPPORTED)),
    };
    loader.finish()?;
    Ok(model)
}
