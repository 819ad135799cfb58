//! The parts that models are made of, and the one forward pass over them.

mod attention;
mod delta_net;
mod feed_forward;
mod layer_inputs;
mod mamba;
mod norms;

pub use attention::Attention;
pub use delta_net::DeltaNet;
pub use feed_forward::{Experts, FeedForward, Join, Latent};
pub use layer_inputs::{Injection, LayerInputs};
pub use mamba::{Mamba, Selection};
pub use norms::RunNorm;

use crate::backend::extended::{Curve, Extended, Recurrence};
use crate::backend::{Backend, Heads, Norm};
use crate::{Batch, ModelShape, Pool, Result};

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

    fn is_cached(&self) -> bool {
        self.mixer.as_ref().is_some_and(|mixer| !matches!(mixer, Mixer::Attention(part) if part.borrows()))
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

pub fn extended<B: Backend>(backend: &mut B) -> &mut dyn Extended<B> {
    backend.extended().expect("a model whose parts the backend lacks is refused as it is loaded")
}

fn scale<B: Backend>(backend: &mut B, factor: f32, x: &mut B::Rows) -> Result<()> {
    if factor == 1.0 { Ok(()) } else { extended(backend).bend(Curve::Scaled(factor), x) }
}

impl<B: Backend> Model<B> {
    pub fn shape(&self, backend: &mut B) -> ModelShape {
        let windows = self.attention().filter_map(|attention| attention.focus.as_ref()?.window);
        ModelShape {
            vocab_size: self.vocab_size,
            trained_context: self.trained_context,
            page_bytes: B::page_bytes(&self.attention_layers(Pool::Pages)),
            window_page_bytes: B::page_bytes(&self.attention_layers(Pool::WindowPages)),
            state_bytes: backend
                .extended()
                .map_or(0, |backend| backend.state_bytes(&self.recurrent_layers())),
            window: windows.max().unwrap_or(0),
            multiply_adds_per_token: self.multiply_adds_per_token,
        }
    }

    /// The heads of the attention layers that use `pool`, in the order in which a page holds them.
    pub fn attention_layers(&self, pool: Pool) -> Vec<Heads> {
        self.attention()
            .filter(|attention| attention.pool() == pool && !attention.borrows())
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

    fn attention(&self) -> impl Iterator<Item = &Attention<B>> {
        self.layers.iter().filter_map(|layer| match &layer.mixer {
            Some(Mixer::Attention(attention)) => Some(attention),
            _ => None,
        })
    }

    /// Updates the batch's pages and states and leaves a row of logits for each chunk that wants one.
    pub fn forward(&self, backend: &mut B, batch: &Batch, rows: &mut Activations<B>) -> Result<()> {
        backend.embed(&self.embedding, batch, &mut rows.residual)?;
        scale(backend, self.embedding_scale, &mut rows.residual)?;
        if let Some(inputs) = &self.layer_inputs {
            inputs.forward(backend, batch, rows)?;
        }
        for (rope, angles) in self.ropes.iter().zip(&mut rows.angles) {
            backend.angles(&rope.frequencies, batch, angles)?;
            scale(backend, rope.magnitude, angles)?;
        }
        let mut layers_in_pool = [0; Pool::ALL.len()];
        let last_cached = self.layers.iter().rposition(Layer::is_cached).unwrap_or(0);
        for (index, layer) in self.layers.iter().enumerate() {
            // A layer that borrows keys and values has the number of the latest that stored some.
            let mut number_in = |pool: Pool| {
                layers_in_pool[pool as usize] += usize::from(layer.is_cached());
                layers_in_pool[pool as usize] - 1
            };
            match &layer.mixer {
                Some(Mixer::Attention(part)) => part.forward(backend, number_in(part.pool()), batch, rows)?,
                Some(Mixer::Mamba(part)) => part.forward(backend, number_in(Pool::States), batch, rows)?,
                Some(Mixer::DeltaNet(part)) => part.forward(backend, number_in(Pool::States), batch, rows)?,
                None => {}
            }
            // From here on, a row matters only for its own logits.
            if index == last_cached && batch.output_rows().next().is_none() {
                return Ok(());
            }
            if index + 1 == self.layers.len() {
                backend.keep_output_rows(batch, &mut rows.residual)?;
                if self.layer_inputs.is_some() {
                    backend.keep_output_rows(batch, &mut rows.layer_inputs)?;
                }
            }
            if let Some(feed_forward) = &layer.feed_forward {
                feed_forward.forward(backend, rows)?;
            }
            if let Some(injection) = &layer.injection {
                injection.forward(backend, rows)?;
            }
            scale(backend, layer.scale, &mut rows.residual)?;
        }
        let output = self.output.as_ref().unwrap_or(&self.embedding);
        backend.project(&rows.residual, &self.output_norm, output, &mut rows.logits)?;
        self.logit_cap.map_or(Ok(()), |cap| extended(backend).bend(Curve::Capped(cap), &mut rows.logits))
    }
}
