//! A model on a backend, behind a trait that hides which backend it is.

use crate::backend::Backend;
use crate::families::{self, Loader};
use crate::layers::{Activations, Model};
use crate::{Batch, CachePool, ModelFiles, PAGE_TOKENS, PageId, Result, Selected, Selection};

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
    pub fn bytes(&self, pool: CachePool) -> usize {
        match pool {
            CachePool::Pages => self.page_bytes,
            CachePool::WindowPages => self.window_page_bytes,
            CachePool::States => self.state_bytes,
        }
    }

    /// Kernels rely on all this.
    fn check(&self, batch: &Batch) {
        assert!(batch.tokens().iter().all(|&token| (token as usize) < self.vocab_size), "token out of range");
        for chunk in batch.chunks() {
            let first_needed = (chunk.position + 1).saturating_sub(self.window) / PAGE_TOKENS;
            let has_window = !batch.window_pages(chunk).is_empty() && chunk.first_window_page <= first_needed;
            assert!(has_window || self.window == 0, "a chunk needs the pages of its whole window");
            assert!(chunk.state.is_some() || self.state_bytes == 0, "a chunk needs a state");
        }
        for pool in CachePool::ALL.into_iter().filter(|&pool| self.bytes(pool) > 0) {
            let mut written = batch.written(pool);
            written.sort_unstable();
            assert!(written.array_windows().all(|[a, b]| a != b), "a batch writes an item of {pool:?} twice");
        }
    }
}

/// Moves items out of an engine, and into one with the same model and numerics id.
pub trait Storage {
    /// Fills `out`, which has the size of an item. Past its first `tokens` tokens a page holds what other
    /// sequences left there, so that part is zero in `out`.
    fn read_item(&mut self, pool: CachePool, id: PageId, tokens: usize, out: &mut [u8]) -> Result<()>;

    fn write_item(&mut self, pool: CachePool, id: PageId, bytes: &[u8]) -> Result<()>;
}

/// Call an engine from the thread that loaded it: that thread is the first of its compute threads.
pub trait Engine {
    fn shape(&self) -> ModelShape;

    /// Engines that agree on this, and on the model, compute the same bits.
    fn numerics_id(&self) -> String;

    /// The bytes that a GPU has left for pages. Other devices have no memory of their own.
    fn spare_device_memory(&self) -> Result<u64>;

    /// Makes room for items `0..count`, dropping any from before. Host memory is taken only once written.
    fn reserve(&mut self, pool: CachePool, count: usize) -> Result<()>;

    /// Afterwards the page `to` starts with the first `tokens` tokens of `from`. A state is copied whole.
    fn copy(&mut self, pool: CachePool, from: PageId, to: PageId, tokens: usize) -> Result<()>;

    /// Gives an item's memory back to the system, until it is next written.
    fn discard(&mut self, pool: CachePool, id: PageId) -> Result<()>;

    /// `None` for the reference backend, whose items have no layout.
    fn storage(&mut self) -> Option<&mut dyn Storage>;

    /// Evaluates `batch`. Returns `vocab_size` logits for each of its [`output_rows`](Batch::output_rows).
    fn forward(&mut self, batch: &Batch) -> Result<&[f32]>;

    /// Like `forward`, but it keeps the logits for [`Self::select`]. A GPU is still at work when this returns.
    fn start(&mut self, batch: &Batch) -> Result<()>;

    /// Waits for the batch that was started. Of its logits, only what is selected leaves a GPU.
    fn select(&mut self, selections: &[Selection]) -> Result<Vec<Selected<'_>>>;
}

pub struct Loaded<B: Backend> {
    pub backend: B,
    pub model: Model<B>,
    shape: ModelShape,
    activations: Activations<B>,
    last_tokens: Batch,
}

impl<B: Backend> Loaded<B> {
    pub fn new(mut backend: B, files: &ModelFiles, progress: &dyn Fn(u64)) -> Result<Self> {
        let model = families::load(Loader::new(files, &mut backend, progress)?)?;
        let (activations, last_tokens) = Default::default();
        Ok(Self { shape: model.shape(&backend), backend, model, activations, last_tokens })
    }

    pub fn boxed(backend: B, files: &ModelFiles, progress: &dyn Fn(u64)) -> Result<Box<dyn Engine>>
    where
        B: 'static,
    {
        Ok(Box::new(Self::new(backend, files, progress)?))
    }
}

impl<B: Backend> Engine for Loaded<B> {
    fn shape(&self) -> ModelShape {
        self.shape
    }

    fn numerics_id(&self) -> String {
        let is_stretched = self.model.ropes.iter().any(|rope| rope.is_stretched);
        self.backend.numerics_id() + if is_stretched { "-long" } else { "" }
    }

    fn spare_device_memory(&self) -> Result<u64> {
        self.backend.spare_device_memory()
    }

    fn reserve(&mut self, pool: CachePool, count: usize) -> Result<()> {
        let Self { backend, model, .. } = self;
        match pool {
            _ if self.shape.bytes(pool) == 0 => Ok(()),
            CachePool::Pages | CachePool::WindowPages => {
                backend.reserve_pages(pool, &model.attention_layers(pool), count)
            }
            CachePool::States => backend.reserve_states(&model.recurrent_layers(), count),
        }
    }

    fn copy(&mut self, pool: CachePool, from: PageId, to: PageId, tokens: usize) -> Result<()> {
        if from == to || self.shape.bytes(pool) == 0 {
            Ok(())
        } else {
            self.backend.copy(pool, from, to, tokens)
        }
    }

    fn discard(&mut self, pool: CachePool, id: PageId) -> Result<()> {
        if self.shape.bytes(pool) == 0 { Ok(()) } else { self.backend.discard(pool, id) }
    }

    fn storage(&mut self) -> Option<&mut dyn Storage> {
        self.backend.storage()
    }

    fn forward(&mut self, batch: &Batch) -> Result<&[f32]> {
        self.start(batch)?;
        if batch.output_rows().next().is_none() {
            Ok(&[])
        } else {
            self.backend.read(&self.activations.logits)
        }
    }

    fn start(&mut self, batch: &Batch) -> Result<()> {
        let Self { backend, model, shape, activations, last_tokens } = self;
        shape.check(batch);
        model.forward(backend, batch, last_tokens, activations)
    }

    fn select(&mut self, selections: &[Selection]) -> Result<Vec<Selected<'_>>> {
        if selections.is_empty() {
            return Ok(Vec::new());
        }
        self.backend.select(&self.activations.logits, self.shape.vocab_size, selections)
    }
}
