//! The input of one forward pass: runs of tokens from several sequences, packed end to end.

use std::ops::Range;

/// Keys and values are stored in pages of this many tokens.
pub const PAGE_TOKENS: usize = 64;

/// An index into the engine's pages. A page holds the keys and values of every layer.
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
    chunks: Vec<Chunk>,
}

/// Consecutive tokens of one sequence: part of a prompt, or a single token being decoded.
#[derive(Debug)]
pub struct Chunk {
    pub rows: Range<usize>,
    /// Of the first token, within its sequence.
    pub position: usize,
    pub wants_logits: bool,
    pages: Range<usize>,
}

impl Chunk {
    /// The length of the sequence once this chunk is part of it.
    pub fn end(&self) -> usize {
        self.position + self.rows.len()
    }
}

impl Batch {
    pub fn clear(&mut self) {
        self.tokens.clear();
        self.pages.clear();
        self.chunks.clear();
    }

    /// Adds `tokens` at `position` of the sequence whose pages, from its start, are `pages`.
    /// No other chunk may write to the same pages.
    pub fn push(
        &mut self,
        tokens: &[u32],
        position: usize,
        pages: impl IntoIterator<Item = PageId>,
        wants_logits: bool,
    ) {
        let (first_row, first_page) = (self.tokens.len(), self.pages.len());
        let page_count = (position + tokens.len()).div_ceil(PAGE_TOKENS);
        self.tokens.extend_from_slice(tokens);
        self.pages.extend(pages.into_iter().take(page_count));
        assert!(!tokens.is_empty(), "a chunk needs tokens");
        assert_eq!(self.pages.len() - first_page, page_count, "a chunk needs a page for every position");
        self.chunks.push(Chunk {
            rows: first_row..self.tokens.len(),
            position,
            wants_logits,
            pages: first_page..self.pages.len(),
        });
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

    /// The position of each row within its sequence.
    pub fn positions(&self) -> impl Iterator<Item = usize> {
        self.chunks.iter().flat_map(|chunk| chunk.position..chunk.end())
    }

    /// The last row of each chunk that wants logits.
    pub fn output_rows(&self) -> impl Iterator<Item = usize> {
        self.chunks.iter().filter(|chunk| chunk.wants_logits).map(|chunk| chunk.rows.end - 1)
    }
}
