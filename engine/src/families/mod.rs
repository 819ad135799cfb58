//! A family maps a configuration and tensor names onto the parts in [`crate::layers`].

mod config;
mod gpt_oss;
mod jamba;
mod llama;
mod loader;
mod nemotron_h;
mod parts;
mod rotation;

pub use loader::Loader;

use crate::backend::Backend;
use crate::layers::Model;
use crate::{Error, Result};

pub fn load<B: Backend>(mut loader: Loader<'_, B>) -> Result<Model<B>> {
    let model = match loader.family {
        "llama" => llama::load(&mut loader)?,
        "gpt_oss" | "gpt-oss" => gpt_oss::load(&mut loader)?,
        "nemotron_h" | "nemotron_h_moe" => nemotron_h::load(&mut loader)?,
        "jamba" => jamba::load(&mut loader)?,
        other => {
            let supported = "llama, gpt_oss, nemotron_h, jamba";
            return Err(Error::unsupported(format!("model family {other:?}"), supported));
        }
    };
    loader.finish()?;
    Ok(model)
}
