//! A family maps a configuration and tensor names onto the parts in [`crate::layers`].

mod llama;
mod loader;

pub use loader::Loader;

use crate::backend::Backend;
use crate::layers::Model;
use crate::{Error, Result};

pub fn load<B: Backend>(mut loader: Loader<'_, B>) -> Result<Model<B>> {
    let family: &str = loader.files.required(loader.pick("model_type", "general.architecture"))?;
    let model = match family {
        "llama" => llama::load(&mut loader)?,
        other => return Err(Error::unsupported(format!("model family {other:?}"), "llama")),
    };
    loader.finish(family)?;
    Ok(model)
}
