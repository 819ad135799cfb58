//! The input of one forward pass: runs of tokens from several sequences, packed end to end.

use std::ops::Range;

/// Keys and values are stored in pages of this many tokens.
pub const PAGE_TOKENS: usize = 64;

/// The kinds of memory in which an engine keeps what it has read of a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum CachePool {
    /// Each holds the keys and values of every full-attention layer for [`PAGE_TOKENS`] positions.
    Pages,
    /// The same for every layer that attends within a window.
    WindowPages,
    /// Each holds the state of every recurrent layer at one position.
    States,
}

impl CachePool {
    pub const ALL: [Self; 3] = [Self::Pages, Self::WindowPages, Self::States];
}

/// An index into one of the pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PageId(pub u32);

impl PageId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Each token is one row of the activations. Clear and refill a batch to keep its buffers.
#[derive(Debug, Default)]
pub struct Batch {
    tokens: Vec<u32>,
    pages: Vec<PageId>,
    window_pages: Vec<PageId>,
    saves: Vec<(usize, PageId)>,
    chunks: Vec<Chunk>,
}

/// Consecutive tokens of one sequence: part of a prompt, or a token being decoded and any drafted after it.
#[derive(Debug)]
pub struct Chunk {
    pub rows: Range<usize>,
    /// Of the first token, within its sequence.
    pub position: usize,
    /// How many of its last rows want logits.
    pub outputs: usize,
    /// The index within the sequence of the first of [`Batch::window_pages`].
    pub first_window_page: usize,
    pub state: Option<PageId>,
    pages: Range<usize>,
    window_pages: Range<usize>,
    saves: Range<usize>,
}

impl Chunk {
    /// The length of the sequence once this chunk is part of it.
    pub fn end(&self) -> usize {
        self.position + self.rows.len()
    }

    fn output_rows(&self) -> Range<usize> {
        self.rows.end - self.outputs..self.rows.end
    }
}

impl Batch {
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.pages.clear();
        self.window_pages.clear();
        self.saves.clear();
        self.chunks.clear();
    }

    /// Adds `tokens` at `position` of the sequence whose pages, from its start, are `pages`, with logits
    /// for the last `outputs` of them. No other chunk may write to the same pages.
    pub fn push(
        &mut self,
        tokens: &[u32],
        position: usize,
        pages: impl IntoIterator<Item = PageId>,
        outputs: usize,
    ) {
        let (first_row, first_page) = (self.tokens.len(), self.pages.len());
        let page_count = (position + tokens.len()).div_ceil(PAGE_TOKENS);
        self.tokens.extend_from_slice(tokens);
        self.pages.extend(pages.into_iter().take(page_count));
        assert!(!tokens.is_empty(), "a chunk needs tokens");
        assert!(outputs <= tokens.len(), "a chunk has logits only for its own tokens");
        assert_eq!(self.pages.len() - first_page, page_count, "a chunk needs a page for every position");
        self.chunks.push(Chunk {
            rows: first_row..self.tokens.len(),
            position,
            outputs,
            first_window_page: 0,
            state: None,
            pages: first_page..self.pages.len(),
            window_pages: self.window_pages.len()..self.window_pages.len(),
            saves: self.saves.len()..self.saves.len(),
        });
    }

    /// Gives the last chunk its window pages, from the `first`th of the sequence to the chunk's end.
    /// None is needed, or touched, before the one that holds the start of the first token's window.
    pub fn set_window_pages(&mut self, first: usize, pages: impl IntoIterator<Item = PageId>) {
        let chunk = self.chunks.last_mut().expect("a chunk was pushed");
        let (start, count) = (self.window_pages.len(), chunk.end().div_ceil(PAGE_TOKENS) - first);
        self.window_pages.extend(pages.into_iter().take(count));
        (chunk.first_window_page, chunk.window_pages) = (first, start..self.window_pages.len());
        assert_eq!(chunk.window_pages.len(), count, "a chunk needs window pages up to its end");
    }

    /// Gives the last chunk the state that it advances in place. At position 0 its contents are ignored.
    pub fn set_state(&mut self, state: PageId) {
        self.chunks.last_mut().expect("a chunk was pushed").state = Some(state);
    }

    /// Has the last chunk copy its state to `to` once the sequence is `position` tokens long.
    pub fn save_state(&mut self, position: usize, to: PageId) {
        let chunk = self.chunks.last_mut().expect("a chunk was pushed");
        assert!(chunk.position < position && position <= chunk.end(), "a chunk saves only its own positions");
        self.saves.push((position, to));
        chunk.saves.end += 1;
        self.saves[chunk.saves.clone()].sort_unstable();
    }

    /// Becomes the [`Self::output_rows`] of `whole`, with their pages but no states.
    pub(crate) fn set_to_last_tokens(&mut self, whole: &Self) {
        self.clear();
        for chunk in whole.chunks.iter().filter(|chunk| chunk.outputs > 0) {
            let tokens = &whole.tokens[chunk.output_rows()];
            self.push(tokens, chunk.end() - tokens.len(), whole.pages(chunk).iter().copied(), tokens.len());
            if !chunk.window_pages.is_empty() {
                self.set_window_pages(chunk.first_window_page, whole.window_pages(chunk).iter().copied());
            }
        }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    pub fn pages(&self, chunk: &Chunk) -> &[PageId] {
        &self.pages[chunk.pages.clone()]
    }

    pub fn window_pages(&self, chunk: &Chunk) -> &[PageId] {
        &self.window_pages[chunk.window_pages.clone()]
    }

    /// The pages or the window pages of `chunk`, after the index of the first within its sequence.
    pub(crate) fn pages_in(&self, pool: CachePool, chunk: &Chunk) -> (usize, &[PageId]) {
        match pool {
            CachePool::WindowPages => (chunk.first_window_page, self.window_pages(chunk)),
            _ => (0, self.pages(chunk)),
        }
    }

    /// The items of `pool` that the chunks write to.
    pub(crate) fn written(&self, pool: CachePool) -> Vec<PageId> {
        if pool == CachePool::States {
            let saved = self.saves.iter().map(|&(_, to)| to);
            return self.chunks.iter().filter_map(|chunk| chunk.state).chain(saved).collect();
        }
        let pages = self.chunks.iter().flat_map(|chunk| {
            let (first, pages) = self.pages_in(pool, chunk);
            &pages[chunk.position / PAGE_TOKENS - first..]
        });
        pages.copied().collect()
    }

    /// The positions at which `chunk` saves its state, ascending, and where to.
    pub fn saves(&self, chunk: &Chunk) -> &[(usize, PageId)] {
        &self.saves[chunk.saves.clone()]
    }

    /// The position of each row within its sequence.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.chunks.iter().flat_map(|chunk| chunk.position..chunk.end())
    }

    /// The rows that want logits.
    pub fn output_rows(&self) -> impl Iterator<Item = usize> {
        self.chunks.iter().flat_map(Chunk::output_rows)
    }
}
