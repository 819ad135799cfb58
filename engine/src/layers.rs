//! The parts that models are made of, and the one forward pass over them.

use crate::backend::{Backend, Heads, Norm};
use crate::{Batch, ModelShape, Result};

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
    Attention { norm: Norm<B>, qkv: B::Matrix, heads: Heads, output: B::Matrix },
}

pub enum FeedForward<B: Backend> {
    Dense { norm: Norm<B>, gate: B::Matrix, up: B::Matrix, down: B::Matrix },
}

/// The buffers of a forward pass, kept so that the next pass need not allocate.
pub struct Activations<B: Backend> {
    residual: B::Rows,
    angles: B::Rows,
    qkv: B::Rows,
    inner: B::Rows,
    pub logits: B::Rows,
}

impl<B: Backend> Default for Activations<B> {
    fn default() -> Self {
        let [residual, angles, qkv, inner, logits] = Default::default();
        Self { residual, angles, qkv, inner, logits }
    }
}

impl<B: Backend> Model<B> {
    pub fn shape(&self) -> ModelShape {
        ModelShape {
            vocab_size: self.vocab_size,
            trained_context: self.trained_context,
            page_bytes: B::page_bytes(&self.attention_layers()),
            multiply_adds_per_token: self.multiply_adds_per_token,
            ..ModelShape::default()
        }
    }

    /// The heads of each attention layer, in the order in which a page holds them.
    pub fn attention_layers(&self) -> Vec<Heads> {
        let mixers = self.layers.iter().filter_map(|layer| layer.mixer.as_ref());
        mixers.map(|Mixer::Attention { heads, .. }| *heads).collect()
    }

    /// Stores the batch's keys and values and leaves a row of logits for each chunk that wants one.
    pub fn forward(&self, backend: &mut B, batch: &Batch, rows: &mut Activations<B>) -> Result<()> {
        backend.embed(&self.embedding, batch, &mut rows.residual)?;
        backend.angles(&self.rope, batch, &mut rows.angles)?;
        let mut attention_layer = 0;
        for (index, layer) in self.layers.iter().enumerate() {
            if let Some(Mixer::Attention { norm, qkv, output, .. }) = &layer.mixer {
                backend.project(&rows.residual, norm, qkv, &mut rows.qkv)?;
                backend.attend(attention_layer, &rows.qkv, &rows.angles, batch, &mut rows.inner)?;
                backend.project_add(&rows.inner, output, &mut rows.residual)?;
                attention_layer += 1;
            }
            // Past the last mixer, a row matters only for its own logits.
            if index + 1 == self.layers.len() {
                if batch.output_rows().next().is_none() {
                    return Ok(());
                }
                backend.keep_output_rows(batch, &mut rows.residual)?;
            }
            if let Some(FeedForward::Dense { norm, gate, up, down }) = &layer.feed_forward {
                backend.project_gated(&rows.residual, norm, gate, up, &mut rows.inner)?;
                backend.project_add(&rows.inner, down, &mut rows.residual)?;
            }
        }
        let output = self.output.as_ref().unwrap_or(&self.embedding);
        backend.project(&rows.residual, &self.output_norm, output, &mut rows.logits)
    }
}
