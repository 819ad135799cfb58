//! Narrows a step down to what sampling needs, and brings that to the host.

use bytemuck::{Pod, Zeroable};

use super::gpu::Gpu;
use super::kernel::{Argument, Kernel};
use super::memory::{Buffer, PinnedBuffer};
use super::program::Program;
use super::rows::Rows;
use super::tables::Tables;
use crate::{Result, Scored, Selected, Selection, Top};

/// Each search needs room for a whole row of candidates.
const SEARCHES_AT_ONCE: usize = 64;

/// As `Search` in `outputs.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Search {
    row: u32,
    count: u32,
    /// Words from the first search.
    mask: u32,
    results: u32,
}

pub struct Outputs {
    keep_rows: Kernel,
    select_top: Kernel,
    searches: Buffer,
    candidates: Buffer,
    results: Buffer,
    host_logits: PinnedBuffer,
}

impl Outputs {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let kernel = |name| Kernel::new(gpu, &Program::rows(), name);
        let (keep_rows, select_top) = (kernel("keep_rows")?, kernel("select_top")?);
        let (searches, candidates, results, host_logits) = Default::default();
        Ok(Self { keep_rows, select_top, searches, candidates, results, host_logits })
    }

    pub fn keep(&self, gpu: &Gpu, tables: &Tables, rows: &mut Rows) {
        let Tables { output_rows, outputs, .. } = tables;
        if std::mem::replace(&mut rows.count, *outputs) != *outputs {
            let grid = [rows.width.div_ceil(self.keep_rows.threads), 1];
            // SAFETY: the output rows are among `rows`.
            unsafe { self.keep_rows.launch(gpu, grid, &[&rows.floats(), &rows.width, output_rows, outputs]) }
        }
    }

    pub fn read(&mut self, gpu: &Gpu, rows: &Rows) -> Result<&[f32]> {
        let host = self.host_logits.reserve(gpu, rows.count * rows.width)?;
        rows.buffer.read(gpu, 0, host)?;
        Ok(host)
    }

    pub fn select(&mut self, gpu: &Gpu, rows: &Rows, selections: &[Selection]) -> Result<Vec<Selected<'_>>> {
        assert!(selections.iter().all(|selection| selection.row < rows.count));
        let searches = Vec::from_iter(selections.iter().filter(|selection| selection.top.is_some()));
        let tops = searches.chunks(SEARCHES_AT_ONCE).map(|searches| self.search(gpu, rows, searches));
        let mut tops = tops.collect::<Result<Vec<_>>>()?.into_iter().flatten();
        let host = self.host_logits.reserve(gpu, (selections.len() - searches.len()) * rows.width)?;
        let mut host = host.chunks_exact_mut(rows.width);
        let selected = selections.iter().map(|selection| match selection.top {
            Some(_) => Ok(Selected::Top(tops.next().expect("it was searched for"))),
            None => {
                let row = host.next().expect("it has room");
                rows.buffer.read(gpu, selection.row * size_of_val(row), row)?;
                Ok(Selected::All(row))
            }
        });
        selected.collect()
    }

    fn search(&mut self, gpu: &Gpu, rows: &Rows, selections: &[&Selection]) -> Result<Vec<Top>> {
        let (mut searches, mut masks, mut results) = (Vec::new(), Vec::new(), 0);
        let first_mask = selections.len() * size_of::<Search>() / size_of::<u32>();
        for &&Selection { row, top, mask } in selections {
            let count = top.unwrap_or_default().min(rows.width);
            let mask_at = mask.map_or(0, |_| first_mask + masks.len());
            if let Some(mask) = mask {
                masks.extend(mask.iter().chain(std::iter::repeat(&0)).take(rows.width.div_ceil(32)));
            }
            let [row, count, mask, first] = [row, count, mask_at, results].map(|number| number as u32);
            searches.push(Search { row, count, mask, results: first });
            results += 1 + count as usize;
        }
        let words: Vec<u32> = [bytemuck::cast_slice(&searches), &masks[..]].concat();
        let arguments: [&dyn Argument; _] = [
            &rows.floats(),
            &rows.width,
            &self.searches.reserve::<u32>(gpu, words.len())?,
            &self.candidates.reserve::<u64>(gpu, searches.len() * rows.width)?,
            &self.results.reserve::<Scored>(gpu, results)?,
        ];
        self.searches.write(gpu, 0, &words)?;
        // SAFETY: each search has a row, a whole mask or none, and room for its candidates and results.
        unsafe { self.select_top.launch(gpu, [searches.len(), 1], &arguments) };
        let mut found = vec![Scored::default(); results];
        self.results.read(gpu, 0, &mut found)?;

        let top = |search: &Search| {
            let (head, tokens) = found[search.results as usize..].split_first().expect("it has room");
            let mut tokens = tokens[..head.id.min(search.count) as usize].to_vec();
            tokens.sort_unstable_by(Scored::order);
            Top { tokens, log_total: head.logit }
        };
        Ok(searches.iter().map(top).collect())
    }
}
