//! What a model's sequences cost in memory, and how often its state is worth saving.

use bytesize::ByteSize;
use reprise_engine::{CachePool, ModelShape, PAGE_TOKENS};

use super::Item;

/// About what the tree spends on a page, so that a budget bounds that too.
const MIN_PAGE_BYTES: usize = 1024;
/// A state this small is saved at every page, whatever the model.
const SMALL_STATE_BYTES: usize = 4 << 20;
/// The work between two checkpoints, for each byte of one, that keeps saving under 5% of a prefill
/// even into memory that has never been touched.
const MULTIPLY_ADDS_PER_SAVED_BYTE: usize = 15_000;

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    shape: ModelShape,
    chunk_tokens: usize,
}

impl Footprint {
    /// `chunk_tokens` is the most that a sequence advances in one step.
    pub fn new(shape: ModelShape, chunk_tokens: usize) -> Self {
        Self { shape, chunk_tokens }
    }

    pub fn bytes(&self, pool: CachePool) -> usize {
        self.shape.bytes(pool).max(if pool == CachePool::Pages { MIN_PAGE_BYTES } else { 0 })
    }

    /// What `items` take outside the engine.
    pub fn transfer_bytes<'a>(&self, items: impl IntoIterator<Item = &'a Item>) -> usize {
        items.into_iter().map(|item| self.shape.bytes(item.pool)).sum()
    }

    pub fn has(&self, pool: CachePool) -> bool {
        self.bytes(pool) > 0
    }

    /// Whether pages alone are enough to resume from.
    pub fn is_dense(&self) -> bool {
        !self.has(CachePool::WindowPages) && !self.has(CachePool::States)
    }

    /// The first page whose window keys the token at `position` sees, or could append to.
    pub fn first_window_page(&self, position: usize) -> usize {
        let behind = self.shape.window.saturating_sub(1);
        if self.has(CachePool::WindowPages) {
            position.saturating_sub(behind) / PAGE_TOKENS
        } else {
            usize::MAX
        }
    }

    /// What a running sequence may need besides its pages: its state, and window pages for a step.
    pub fn workspace(&self) -> usize {
        let window_pages = (self.shape.window + self.chunk_tokens).div_ceil(PAGE_TOKENS) + 1;
        window_pages * self.bytes(CachePool::WindowPages) + self.bytes(CachePool::States)
    }

    /// Kept free of running sequences, so that a page can be copied without evicting the original.
    pub fn headroom(&self) -> usize {
        self.bytes(CachePool::Pages) + self.bytes(CachePool::WindowPages)
    }

    /// What one checkpoint keeps in memory besides pages.
    pub fn checkpoint_bytes(&self) -> usize {
        self.shape.window.div_ceil(PAGE_TOKENS) * self.bytes(CachePool::WindowPages)
            + self.bytes(CachePool::States)
    }

    /// The budget in which a sequence of `tokens` can run.
    pub fn budget_for(&self, tokens: usize) -> usize {
        tokens.div_ceil(PAGE_TOKENS) * self.bytes(CachePool::Pages) + self.workspace() + self.headroom()
    }

    /// The longest sequence that can run in `budget`.
    pub fn tokens_in(&self, budget: usize) -> usize {
        budget.saturating_sub(self.budget_for(0)) / self.bytes(CachePool::Pages) * PAGE_TOKENS
    }

    /// What `budget` buys, for the log.
    pub fn describe(&self, budget: usize) -> String {
        let size = |bytes: usize| ByteSize(bytes as u64);
        let (page, checkpoint) = (self.bytes(CachePool::Pages), self.checkpoint_bytes());
        let (pages, tokens) = (budget / page, budget / page * PAGE_TOKENS);
        let mut text =
            format!("{} of cache: {pages} pages of {} ({tokens} tokens)", size(budget), size(page));
        if let Some(count) = budget.checked_div(checkpoint) {
            text +=
                &format!(" or {count} checkpoints of {} (every {} tokens)", size(checkpoint), self.spacing());
        }
        text
    }

    /// The distance between the checkpoints of the grid: a page, times a power of two.
    pub fn spacing(&self) -> usize {
        let ModelShape { state_bytes, multiply_adds_per_token, .. } = self.shape;
        let tokens = state_bytes * MULTIPLY_ADDS_PER_SAVED_BYTE / multiply_adds_per_token.max(1);
        if state_bytes <= SMALL_STATE_BYTES {
            PAGE_TOKENS
        } else {
            tokens.next_power_of_two().max(PAGE_TOKENS)
        }
    }
}
