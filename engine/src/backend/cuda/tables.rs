//! What kernels need to know of a batch, sent to the device in one copy.

use super::gpu::{Address, Buffer, Gpu};
use super::tasks::{Planner, Task};
use crate::{Batch, PAGE_TOKENS, Result};

#[derive(Default)]
pub struct Tables {
    /// For each row.
    pub tokens: Address,
    pub positions: Address,
    pub row_pages: Address,
    /// The rows that want logits.
    pub output_rows: Address,
    pub outputs: usize,
    pub tasks: Address,
    /// The first this many tasks share their tokens with others.
    pub splits: usize,
    /// The pages of every chunk, end to end.
    pub page_tables: Address,
    planned: Vec<Task>,
    words: Vec<u32>,
    buffer: Buffer,
}

impl Tables {
    pub fn task_count(&self) -> usize {
        self.planned.len()
    }

    pub fn upload(&mut self, gpu: &Gpu, batch: &Batch, planner: Planner) -> Result<()> {
        self.splits = planner.plan(batch, &mut self.planned);
        self.outputs = batch.output_rows().count();
        let chunks = batch.chunks().iter();
        let mut row_pages = chunks.clone().flat_map(|chunk| {
            (chunk.position..chunk.end()).map(|position| batch.pages(chunk)[position / PAGE_TOKENS].0)
        });
        let tables: [&mut dyn Iterator<Item = u32>; 6] = [
            &mut batch.tokens().iter().copied(),
            &mut batch.positions().map(|position| position as u32),
            &mut row_pages,
            &mut batch.output_rows().map(|row| row as u32),
            &mut bytemuck::cast_slice(&self.planned).iter().copied(),
            &mut chunks.flat_map(|chunk| batch.pages(chunk)).map(|page| page.0),
        ];
        self.words.clear();
        let starts = tables.map(|table| {
            let start = self.words.len();
            self.words.extend(table);
            start
        });
        let base = self.buffer.reserve::<u32>(gpu, self.words.len())?;
        [self.tokens, self.positions, self.row_pages, self.output_rows, self.tasks, self.page_tables] =
            starts.map(|start| base.at::<u32>(start));
        self.buffer.write(gpu, 0, &self.words)
    }
}
