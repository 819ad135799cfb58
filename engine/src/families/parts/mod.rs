//! Loads the parts that several families have, under the names that they share.

mod attention;
mod delta_net;
mod feed_forward;
mod mamba;

pub use attention::{attention, head_norms, is_windowed, projections, window};
pub use delta_net::delta_net;
pub use feed_forward::{
    expert_bias, expert_part, experts, gated_experts, gated_mlp, silu_mlp, softmax_routing,
};
pub use mamba::{mamba_1, mamba_2};

use super::Loader;
use super::config::Config;
use super::rotation::Rotation;
use crate::Result;
use crate::backend::Backend;
use crate::layers::{Layer, Model};

/// Most families' names for the embedding and the last norm.
pub const USUAL_ENDS: [&str; 2] = ["model.embed_tokens", "model.norm"];

/// Puts the embedding and the output around `layers`. The names are those in a Hugging Face folder.
pub fn model<B: Backend>(
    loader: &mut Loader<'_, B>,
    config: &Config,
    rotation: &Rotation,
    layers: Vec<Layer<B>>,
    [embedding, output_norm]: [&str; 2],
) -> Result<Model<B>> {
    let (embedding, output) = (loader.pick(embedding, "token_embd"), loader.pick("lm_head", "output"));
    let may_tie = loader.setting("tie_word_embeddings", "")?.unwrap_or(loader.pick(false, true));
    let vocab_size = loader.rows(&format!("{embedding}.weight"))?;
    let divisors = loader.optional_floats("rope_freqs.weight", rotation.size / 2)?;
    Ok(Model {
        vocab_size,
        trained_context: config.context,
        multiply_adds_per_token: loader.active_weights,
        embedding: loader.matrix(embedding, vocab_size, config.width)?,
        embedding_scale: 1.0,
        layer_inputs: None,
        ropes: vec![rotation.rope(loader, divisors)?],
        layers,
        output_norm: loader.norm(loader.pick(output_norm, "output_norm"), config.width, config.epsilon)?,
        output: match loader.has(&format!("{output}.weight")) || !may_tie {
            true => Some(loader.matrix(output, vocab_size, config.width)?),
            false => None,
        },
        logit_cap: None,
    })
}
