//! A model on a backend, behind a trait that hides which backend it is.

use crate::backend::Backend;
use crate::families::{self, Loader};
use crate::layers::{Activations, Model};
use crate::{Batch, ModelFiles, PageId, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModelShape {
    pub vocab_size: usize,
    pub trained_context: usize,
    pub page_bytes: usize,
}

/// Call an engine from the thread that loaded it: that thread is the first of its compute threads.
pub trait Engine {
    fn shape(&self) -> ModelShape;

    /// Engines that agree on this, and on the model, compute the same bits.
    fn numerics_id(&self) -> String;

    /// Makes room for pages `0..count`, dropping any from before.
    fn reserve_pages(&mut self, count: usize) -> Result<()>;

    /// Afterwards `to` starts with the first `tokens` tokens of `from`.
    fn copy_page(&mut self, from: PageId, to: PageId, tokens: usize) -> Result<()>;

    /// Evaluates `batch`. Returns one row of `vocab_size` logits for each chunk that wants them.
    fn forward(&mut self, batch: &Batch) -> Result<&[f32]>;
}

pub struct Loaded<B: Backend> {
    backend: B,
    model: Model<B>,
    activations: Activations<B>,
}

impl<B: Backend + 'static> Loaded<B> {
    pub fn boxed(mut backend: B, files: &ModelFiles, progress: &dyn Fn(u64)) -> Result<Box<dyn Engine>> {
        let model = families::load(Loader::new(files, &mut backend, progress))?;
        Ok(Box::new(Self { backend, model, activations: Activations::default() }))
    }
}

impl<B: Backend> Engine for Loaded<B> {
    fn shape(&self) -> ModelShape {
        ModelShape {
            vocab_size: self.model.vocab_size,
            trained_context: self.model.trained_context,
            page_bytes: B::page_bytes(&self.model.attention_layers()),
        }
    }

    fn numerics_id(&self) -> String {
        self.backend.numerics_id()
    }

    fn reserve_pages(&mut self, count: usize) -> Result<()> {
        self.backend.reserve_pages(&self.model.attention_layers(), count)
    }

    fn copy_page(&mut self, from: PageId, to: PageId, tokens: usize) -> Result<()> {
        if from == to { Ok(()) } else { self.backend.copy_page(from, to, tokens) }
    }

    fn forward(&mut self, batch: &Batch) -> Result<&[f32]> {
        let vocab_size = self.model.vocab_size;
        assert!(batch.tokens().iter().all(|&token| (token as usize) < vocab_size), "token out of range");
        self.model.forward(&mut self.backend, batch, &mut self.activations)?;
        match batch.output_rows().next() {
            Some(_) => self.backend.read(&self.activations.logits),
            None => Ok(&[]),
        }
    }
}
