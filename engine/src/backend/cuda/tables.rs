//! What kernels need to know of a batch, sent to the device in one copy.

use super::gpu::Gpu;
use super::kv_cache::KvCache;
use super::memory::{Address, Buffer};
use super::tasks::{Planner, Task};
use crate::{Batch, CachePool, PAGE_TOKENS, Result};

/// Counts of tasks are rounded up to a multiple of this, so that a graph serves many steps as sequences grow.
const TASK_PADDING: usize = 8;

/// For the attention layers of one pool.
#[derive(Clone, Copy, Default)]
pub struct Paging {
    /// The slot of each row's page.
    pub row_pages: Address,
    pub tasks: Address,
    pub task_count: usize,
    /// Only among the first this many do tasks share their tokens with others.
    pub splits: usize,
}

#[derive(Default)]
pub struct Tables {
    pub rows: usize,
    /// For each row.
    pub tokens: Address,
    pub positions: Address,
    /// The rows that want logits.
    pub output_rows: Address,
    pub outputs: usize,
    /// For pages, and for window pages.
    pub paging: [Paging; 2],
    /// For recurrent layers, as `Chunk` in `recurrent.cu`.
    pub chunks: Address,
    pub chunk_count: usize,
    /// The slots of each chunk's pages, and its saves.
    pub lists: Address,
    planned: Vec<Task>,
    words: Vec<u32>,
    list_words: Vec<u32>,
    buffer: Buffer,
}

impl Tables {
    /// There is a planner for each pool of pages that the model has.
    pub fn upload(
        &mut self,
        gpu: &Gpu,
        batch: &Batch,
        kv_cache: &mut KvCache,
        planners: impl Iterator<Item = Planner>,
    ) -> Result<()> {
        self.words.clear();
        self.list_words.clear();
        (self.paging, self.chunks) = Default::default();
        (self.rows, self.chunk_count) = (batch.tokens().len(), batch.chunks().len());
        self.outputs = batch.output_rows().count();
        self.tokens = append(&mut self.words, batch.tokens().iter().copied());
        self.positions = append(&mut self.words, batch.positions().map(|position| position as u32));
        self.output_rows = append(&mut self.words, batch.output_rows().map(|row| row as u32));
        planners.for_each(|planner| self.add_paging(batch, kv_cache, planner));
        if kv_cache.has(CachePool::States) {
            self.add_chunks(batch, kv_cache);
        }
        self.lists = append(&mut self.words, self.list_words.iter().copied());

        let base = self.buffer.reserve::<u32>(gpu, self.words.len())?;
        let paging = self.paging.iter_mut().flat_map(|paging| [&mut paging.row_pages, &mut paging.tasks]);
        let others =
            [&mut self.tokens, &mut self.positions, &mut self.output_rows, &mut self.chunks, &mut self.lists];
        paging.chain(others).for_each(|offset| offset.0 += base.0);
        self.buffer.write(gpu, 0, &self.words)
    }

    fn add_paging(&mut self, batch: &Batch, kv_cache: &mut KvCache, planner: Planner) {
        let splits =
            planner.plan(batch, self.list_words.len(), &mut self.planned).next_multiple_of(TASK_PADDING);
        self.planned.resize(self.planned.len().next_multiple_of(TASK_PADDING), Task::default());
        let row_pages = append(&mut self.words, []);
        for chunk in batch.chunks() {
            let ((first, pages), start) = (batch.pages_in(planner.pool, chunk), self.list_words.len());
            self.list_words.extend(pages.iter().map(|&page| kv_cache.slot(planner.pool, page)));
            let slots = &self.list_words[start..];
            self.words
                .extend((chunk.position..chunk.end()).map(|position| slots[position / PAGE_TOKENS - first]));
        }
        let tasks = append(&mut self.words, bytemuck::cast_slice(&self.planned).iter().copied());
        self.paging[planner.pool as usize] =
            Paging { row_pages, tasks, task_count: self.planned.len(), splits };
    }

    fn add_chunks(&mut self, batch: &Batch, kv_cache: &mut KvCache) {
        self.chunks = append(&mut self.words, []);
        for chunk in batch.chunks() {
            let slot = kv_cache.slot(CachePool::States, chunk.state.expect("the engine checked the batch"));
            let first_save = self.list_words.len();
            for &(position, to) in batch.saves(chunk) {
                self.list_words
                    .extend([(position - chunk.position) as u32, kv_cache.slot(CachePool::States, to)]);
            }
            let (rows, is_first) = (&chunk.rows, usize::from(chunk.position == 0));
            let fields = [rows.start, rows.len(), is_first, slot as usize, first_save, self.list_words.len()];
            self.words.extend(fields.map(|field| field as u32));
        }
    }
}

/// Returns the table's offset, which becomes an address once all tables have their place.
fn append(words: &mut Vec<u32>, table: impl IntoIterator<Item = u32>) -> Address {
    let offset = Address::default().at::<u32>(words.len());
    words.extend(table);
    offset
}
