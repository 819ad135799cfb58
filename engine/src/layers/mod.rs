//! The parts that models are made of, and the one forward pass over them.

mod attention;
mod feed_forward;
mod mamba;

pub use attention::Attention;
pub use feed_forward::{Experts, FeedForward, Latent};
pub use mamba::{Mamba, Selection};

use crate::backend::extended::{Extended, Recurrence};
use crate::backend::{Backend, Heads, Norm};
use crate::{Batch, ModelShape, Pool, Result};

pub struct Model<B: Backend> {
    pub vocab_size: usize,
    pub trained_context: usize,
    pub multiply_adds_per_token: usize,
    pub embedding: B::Matrix,
    /// Radians per position for each rotated pair.
    pub rope: B::Vector,
    pub layers: Vec<Layer<B>>,
    pub output_norm: Norm<B>,
    /// Absent when the embedding serves as the output matrix too.
    pub output: Option<B::Matrix>,
}

/// Each part reads the residual stream through its own norm and adds its result to it.
pub struct Layer<B: Backend> {
    pub mixer: Option<Mixer<B>>,
    pub feed_forward: Option<FeedForward<B>>,
}

/// The part of a layer through which tokens see earlier tokens. Only mixers have cached state.
pub enum Mixer<B: Backend> {
    Attention(Attention<B>),
    Mamba(Mamba<B>),
}

/// The buffers of a forward pass, kept so that the next pass need not allocate.
pub struct Activations<B: Backend> {
    residual: B::Rows,
    angles: B::Rows,
    /// For a part of a layer to use as it likes.
    scratch: [B::Rows; 5],
    pub logits: B::Rows,
}

impl<B: Backend> Default for Activations<B> {
    fn default() -> Self {
        let [residual, angles, logits] = Default::default();
        Self { residual, angles, scratch: Default::default(), logits }
    }
}

pub fn extended<B: Backend>(backend: &mut B) -> &mut dyn Extended<B> {
    backend.extended().expect("a model whose parts the backend lacks is refused as it is loaded")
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
            .filter(|attention| attention.pool() == pool)
            .map(|attention| attention.heads)
            .collect()
    }

    /// In the order in which a state holds them.
    pub fn recurrent_layers(&self) -> Vec<Recurrence> {
        let sizes = self.layers.iter().filter_map(|layer| match &layer.mixer {
            Some(Mixer::Mamba(mamba)) => Some(mamba.sizes),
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
        backend.angles(&self.rope, batch, &mut rows.angles)?;
        let mut layers_in_pool = [0; Pool::ALL.len()];
        let mut next_in = |pool: Pool| {
            layers_in_pool[pool as usize] += 1;
            layers_in_pool[pool as usize] - 1
        };
        for (index, layer) in self.layers.iter().enumerate() {
            match &layer.mixer {
                Some(Mixer::Attention(part)) => part.forward(backend, next_in(part.pool()), batch, rows)?,
                Some(Mixer::Mamba(part)) => part.forward(backend, next_in(Pool::States), batch, rows)?,
                None => {}
            }
            // Past the last mixer, a row matters only for its own logits.
            if index + 1 == self.layers.len() {
                if batch.output_rows().next().is_none() {
                    return Ok(());
                }
                backend.keep_output_rows(batch, &mut rows.residual)?;
            }
            if let Some(feed_forward) = &layer.feed_forward {
                feed_forward.forward(backend, rows)?;
            }
        }
        let output = self.output.as_ref().unwrap_or(&self.embedding);
        backend.project(&rows.residual, &self.output_norm, output, &mut rows.logits)
    }
}
