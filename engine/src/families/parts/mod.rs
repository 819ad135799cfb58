//! Loads the parts that several families have, under the names that they share.

mod attention;
mod feed_forward;
mod mamba;

pub use attention::{attention, projections};
pub use feed_forward::{expert_bias, expert_part, experts, gated_mlp};
pub use mamba::{mamba_1, mamba_2};

use super::Loader;
use super::config::Config;
use super::rotation::Rotation;
use crate::Result;
use crate::backend::Backend;
use crate::layers::{Layer, Model};

/// Puts the embedding and the output around `layers`. The names are those in a Hugging Face folder.
pub fn model<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    rotation: &Rotation,
    layers: Vec<Layer<B>>,
    [embedding, output_norm]: [&str; 2],
) -> Result<Model<B>> {
    let (embedding, output) = (loader.pick(embedding, "token_embd"), loader.pick("lm_head", "output"));
    let may_tie = loader.files.optional("tie_word_embeddings")?.unwrap_or(loader.pick(false, true));
    let vocab_size = loader.rows(&format!("{embedding}.weight"))?;
    let frequencies = rotation.frequencies(loader, config.heads.size)?;
    Ok(Model {
        vocab_size,
        trained_context: config.context,
        multiply_adds_per_token: loader.active_weights,
        embedding: loader.matrix(embedding, vocab_size, config.width)?,
        rope: loader.vector(frequencies)?,
        layers,
        output_norm: loader.norm(loader.pick(output_norm, "output_norm"), config.width, config.epsilon)?,
        output: match loader.has(&format!("{output}.weight")) || !may_tie {
            true => Some(loader.matrix(output, vocab_size, config.width)?),
            false => None,
        },
    })
}
