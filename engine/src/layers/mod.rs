//! The parts that models are made of.

mod attention;
mod delta_net;
mod feed_forward;
mod forward;
mod layer_inputs;
mod mamba;
mod norms;

pub use attention::Attention;
pub use delta_net::DeltaNet;
pub use feed_forward::{Experts, FeedForward, Join, Latent};
pub use layer_inputs::{Injection, LayerInputs};
pub use mamba::{Mamba, Selection};
pub use norms::RunNorm;

use crate::backend::extended::Recurrence;
use crate::backend::{Backend, Heads, Norm};
use crate::{CachePool, ModelShape};

pub struct Model<B: Backend> {
    pub vocab_size: usize,
    pub trained_context: usize,
    pub multiply_adds_per_token: usize,
    pub embedding: B::Matrix,
    pub embedding_scale: f32,
    pub layer_inputs: Option<LayerInputs<B>>,
    /// One, or a second for the layers with windows.
    pub ropes: Vec<Rope<B>>,
    pub layers: Vec<Layer<B>>,
    pub output_norm: Norm<B>,
    /// Absent when the embedding serves as the output matrix too.
    pub output: Option<B::Matrix>,
    pub logit_cap: Option<f32>,
}

pub struct Rope<B: Backend> {
    /// Radians per position for each rotated pair.
    pub frequencies: B::Vector,
    /// Multiplies what is rotated.
    pub magnitude: f32,
    /// Whether these are the frequencies for long contexts, of a model that has others for short ones.
    pub is_stretched: bool,
}

/// Each part reads the residual stream through its own norm and adds its result to it.
pub struct Layer<B: Backend> {
    pub mixer: Option<Mixer<B>>,
    pub feed_forward: Option<FeedForward<B>>,
    pub injection: Option<Injection<B>>,
    /// Multiplies the residual stream afterwards.
    pub scale: f32,
}

impl<B: Backend> Layer<B> {
    pub fn new(mixer: Option<Mixer<B>>, feed_forward: Option<FeedForward<B>>) -> Self {
        Self { mixer, feed_forward, injection: None, scale: 1.0 }
    }
}

/// The part of a layer through which tokens see earlier tokens. Only mixers have cached state.
pub enum Mixer<B: Backend> {
    Attention(Attention<B>),
    Mamba(Mamba<B>),
    DeltaNet(DeltaNet<B>),
}

/// The buffers of a forward pass, kept so that the next pass need not allocate.
pub struct Activations<B: Backend> {
    residual: B::Rows,
    angles: [B::Rows; 2],
    layer_inputs: B::Rows,
    /// For a part of a layer to use as it likes.
    scratch: [B::Rows; 5],
    pub logits: B::Rows,
}

impl<B: Backend> Default for Activations<B> {
    fn default() -> Self {
        let [residual, layer_inputs, logits] = Default::default();
        Self { residual, angles: Default::default(), layer_inputs, scratch: Default::default(), logits }
    }
}

impl<B: Backend> Model<B> {
    pub fn shape(&self, backend: &B) -> ModelShape {
        let windows = self.attention().filter_map(|attention| attention.options.window);
        ModelShape {
            vocab_size: self.vocab_size,
            trained_context: self.trained_context,
            page_bytes: B::page_bytes(&self.attention_layers(CachePool::Pages)),
            window_page_bytes: B::page_bytes(&self.attention_layers(CachePool::WindowPages)),
            state_bytes: backend.state_bytes(&self.recurrent_layers()),
            window: windows.max().unwrap_or(0),
            multiply_adds_per_token: self.multiply_adds_per_token,
        }
    }

    /// The heads of the attention layers that use `pool`, in the order in which a page holds them.
    pub fn attention_layers(&self, pool: CachePool) -> Vec<Heads> {
        self.attention()
            .filter(|attention| attention.options.pool() == pool && !attention.options.borrows)
            .map(|attention| attention.heads)
            .collect()
    }

    /// In the order in which a state holds them.
    pub fn recurrent_layers(&self) -> Vec<Recurrence> {
        let sizes = self.layers.iter().filter_map(|layer| match &layer.mixer {
            Some(Mixer::Mamba(mamba)) => Some(mamba.sizes),
            Some(Mixer::DeltaNet(net)) => Some(net.sizes),
            _ => None,
        });
        sizes.collect()
    }

    pub fn attention(&self) -> impl Iterator<Item = &Attention<B>> {
        self.layers.iter().filter_map(|layer| match &layer.mixer {
            Some(Mixer::Attention(attention)) => Some(attention),
            _ => None,
        })
    }
}
