//! The pages of keys and values, and attention over them.

use super::gpu::{Buffer, Gpu, Kernel};
use super::layout::Operand;
use super::program::Program;
use super::rows::Rows;
use super::tables::Tables;
use super::tasks::{Planner, SLOTS};
use crate::backend::Heads;
use crate::{Error, PAGE_TOKENS, PageId, Result};

/// The blocks of the `attend` kernel that one multiprocessor has registers for.
pub const RESIDENT_BLOCKS: usize = 3;
/// A larger head would not fit those registers.
const MAX_HEAD_SIZE: usize = 128;

/// Tensor cores take sixteen values of a head at a time.
pub fn padded_size(heads: Heads) -> usize {
    heads.size.next_multiple_of(16)
}

/// The F16 values that one layer has in a page.
pub fn layer_halves(heads: Heads) -> usize {
    2 * heads.keys * PAGE_TOKENS * padded_size(heads)
}

pub struct Attention {
    heads: Heads,
    pub planner: Planner,
    pages: Buffer,
    pub page_count: usize,
    page_halves: usize,
    queries: Buffer,
    partials: Buffer,
    rotate_and_store: Kernel,
    attend: Kernel,
    join_splits: Kernel,
}

impl Attention {
    pub fn new(gpu: &Gpu, operand: Operand, layers: &[Heads], page_count: usize) -> Result<Self> {
        let heads = layers[0];
        if heads.size > MAX_HEAD_SIZE || heads.group() > SLOTS || layers.iter().any(|&other| other != heads) {
            let supported = format!(
                "the same heads in every layer, of up to {MAX_HEAD_SIZE} values, up to {SLOTS} for each key head"
            );
            return Err(Error::unsupported(format!("attention with {heads:?} on a GPU"), supported));
        }
        let module = Program::Attention(heads).load(gpu, operand)?;
        let wanted = (RESIDENT_BLOCKS * gpu.multiprocessors / heads.keys).max(1);
        let planner = Planner { group: heads.group(), wanted };
        let partial_floats = planner.most_splits() * heads.keys * SLOTS * (padded_size(heads) + 2);
        let page_halves = layers.len() * layer_halves(heads);
        Ok(Self {
            heads,
            planner,
            pages: Buffer::new(gpu, page_count * page_halves * size_of::<u16>())?,
            page_count,
            page_halves,
            queries: Buffer::default(),
            partials: Buffer::new(gpu, partial_floats * size_of::<f32>())?,
            rotate_and_store: Kernel::find(&module, "rotate_and_store")?,
            attend: Kernel::find(&module, "attend")?,
            join_splits: Kernel::find(&module, "join_splits")?,
        })
    }

    pub fn copy_page(&mut self, gpu: &Gpu, from: PageId, to: PageId) -> Result<()> {
        let bytes = self.page_halves * size_of::<u16>();
        self.pages.copy_within(gpu, from.index() * bytes, to.index() * bytes, bytes)
    }

    pub fn read_page(&self, gpu: &Gpu, page: PageId, tokens: usize, out: &mut [u8]) -> Result<()> {
        self.pages.read(gpu, page.index() * out.len(), out)?;
        let token_bytes = padded_size(self.heads) * size_of::<u16>();
        out.chunks_exact_mut(PAGE_TOKENS * token_bytes).for_each(|head| head[tokens * token_bytes..].fill(0));
        Ok(())
    }

    pub fn write_page(&mut self, gpu: &Gpu, page: PageId, bytes: &[u8]) -> Result<()> {
        self.pages.write(gpu, page.index() * bytes.len(), bytes)
    }

    /// # Safety
    /// `qkv`, `angles` and `tables` must be of one batch, whose pages exist, and `layer` must exist too.
    pub unsafe fn run(
        &mut self,
        gpu: &Gpu,
        layer: usize,
        (qkv, angles): (&Rows, &Rows),
        tables: &Tables,
        out: &mut Rows,
    ) -> Result<()> {
        let Self { heads, page_halves, .. } = *self;
        let Tables { positions, row_pages, tasks, splits, page_tables, .. } = tables;
        let layer = self.pages.address().at::<u16>(layer * layer_halves(heads));
        let queries = self.queries.reserve::<u16>(gpu, qkv.count * heads.queries * padded_size(heads))?;
        let (out, stride) = (out.reshape_for_operands(gpu, qkv.count, heads.query_width())?, out.stride());
        let pairs = (heads.queries + 2 * heads.keys) * padded_size(heads) / 2;
        let partials = self.partials.address();
        // SAFETY: the caller's; `queries` and `out` have room, and `partials` has it for every split.
        unsafe {
            self.rotate_and_store.launch(
                gpu,
                [qkv.count, pairs.div_ceil(self.rotate_and_store.threads)],
                [&qkv.floats(), &angles.floats(), positions, row_pages, &layer, &page_halves, &queries],
            )?;
            self.attend.launch(
                gpu,
                [heads.keys, tables.task_count()],
                [
                    tasks,
                    page_tables,
                    &layer,
                    &page_halves,
                    &queries,
                    &heads.scale(),
                    &partials,
                    &out,
                    &stride,
                ],
            )?;
            if *splits > 0 {
                self.join_splits.launch(gpu, [heads.keys, *splits], [tasks, &partials, &out, &stride])?;
            }
        }
        Ok(())
    }
}
