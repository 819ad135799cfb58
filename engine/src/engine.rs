//! A model on a backend, behind a trait that hides which backend it is.

use crate::backend::Backend;
use crate::families::{self, Loader};
use crate::layers::{Activations, Model};
use crate::{Batch, ModelFiles, PageId, Pool, Result, Scored};

/// A size is zero if the model has no layers of that kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModelShape {
    pub vocab_size: usize,
    pub trained_context: usize,
    pub page_bytes: usize,
    pub window_page_bytes: usize,
    pub state_bytes: usize,
    /// The most positions that a query sees in a window layer, its own included.
    pub window: usize,
    /// With the weights that a token uses, the output matrix aside.
    pub multiply_adds_per_token: usize,
}

impl ModelShape {
    /// The size of one item of `pool`.
    pub fn bytes(&self, pool: Pool) -> usize {
        match pool {
            Pool::Pages => self.page_bytes,
            Pool::WindowPages => self.window_page_bytes,
            Pool::States => self.state_bytes,
        }
    }
}

/// Call an engine from the thread that loaded it: that thread is the first of its compute threads.
pub trait Engine {
    fn shape(&self) -> ModelShape;

    /// Engines that agree on this, and on the model, compute the same bits.
    fn numerics_id(&self) -> String;

    /// The bytes that a GPU has left for pages. Other devices have no memory of their own.
    fn spare_device_memory(&self) -> Result<u64>;

    /// Makes room for items `0..count`, dropping any from before. Host memory is taken only once written.
    fn reserve(&mut self, pool: Pool, count: usize) -> Result<()>;

    /// Afterwards the page `to` starts with the first `tokens` tokens of `from`. A state is copied whole.
    fn copy(&mut self, pool: Pool, from: PageId, to: PageId, tokens: usize) -> Result<()>;

    /// Gives an item's memory back to the system, until it is next written.
    fn discard(&mut self, pool: Pool, id: PageId) -> Result<()>;

    /// Evaluates `batch`. Returns one row of `vocab_size` logits for each chunk that wants them.
    fn forward(&mut self, batch: &Batch) -> Result<&[f32]>;

    /// Like `forward`, but returns only [`select_top`](crate::select_top) of each row. A GPU keeps the rest.
    fn forward_top(&mut self, batch: &Batch, count: usize) -> Result<&[Vec<Scored>]>;
}

pub struct Loaded<B: Backend> {
    backend: B,
    model: Model<B>,
    shape: ModelShape,
    activations: Activations<B>,
    top: Vec<Vec<Scored>>,
}

impl<B: Backend> Loaded<B> {
    pub fn boxed(mut backend: B, files: &ModelFiles, progress: &dyn Fn(u64)) -> Result<Box<dyn Engine>>
    where
        B: 'static,
    {
        let model = families::load(Loader::new(files, &mut backend, progress))?;
        Ok(Box::new(Self {
            backend,
            shape: model.shape(),
            model,
            activations: Activations::default(),
            top: Vec::new(),
        }))
    }

    /// Returns the number of rows of logits.
    fn evaluate(&mut self, batch: &Batch) -> Result<usize> {
        let Self { backend, model, activations, .. } = self;
        assert!(
            batch.tokens().iter().all(|&token| (token as usize) < model.vocab_size),
            "token out of range"
        );
        backend.step(batch, |backend| model.forward(backend, batch, activations))?;
        Ok(batch.output_rows().count())
    }
}

impl<B: Backend> Engine for Loaded<B> {
    fn shape(&self) -> ModelShape {
        self.shape
    }

    fn numerics_id(&self) -> String {
        self.backend.numerics_id()
    }

    fn spare_device_memory(&self) -> Result<u64> {
        self.backend.spare_device_memory()
    }

    fn reserve(&mut self, pool: Pool, count: usize) -> Result<()> {
        if self.shape.bytes(pool) == 0 {
            return Ok(());
        }
        self.backend.reserve_pages(&self.model.attention_layers(), count)
    }

    fn copy(&mut self, pool: Pool, from: PageId, to: PageId, tokens: usize) -> Result<()> {
        if from == to || self.shape.bytes(pool) == 0 {
            return Ok(());
        }
        self.backend.copy_page(from, to, tokens)
    }

    fn discard(&mut self, pool: Pool, id: PageId) -> Result<()> {
        if self.shape.bytes(pool) == 0 { Ok(()) } else { self.backend.discard_page(id) }
    }

    fn forward(&mut self, batch: &Batch) -> Result<&[f32]> {
        match self.evaluate(batch)? {
            0 => Ok(&[]),
            _ => self.backend.read(&self.activations.logits),
        }
    }

    fn forward_top(&mut self, batch: &Batch, count: usize) -> Result<&[Vec<Scored>]> {
        let outputs = self.evaluate(batch)?;
        self.top.resize_with(outputs.max(self.top.len()), Vec::new);
        if outputs > 0 {
            self.backend.read_top(&self.activations.logits, count, &mut self.top[..outputs])?;
        }
        Ok(&self.top[..outputs])
    }
}
