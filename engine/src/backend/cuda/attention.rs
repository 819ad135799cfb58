//! Attention over the keys and values in one pool of pages.

use super::Cuda;
use super::gpu::Gpu;
use super::kernel::{Argument, Kernel};
use super::kv_cache::KvCache;
use super::memory::Buffer;
use super::program::{Program, sources};
use super::rows::{Precision, Rows, Vector};
use super::tables::{Paging, Tables};
use super::tasks::{Planner, SLOTS};
use crate::backend::Heads;
use crate::backend::extended::AttentionOptions;
use crate::{CachePool, Error, PAGE_TOKENS, Result};

/// More of a head would not fit a thread's registers.
const MAX_SLICE: usize = 128;

fn slices(heads: Heads) -> usize {
    heads.size.div_ceil(MAX_SLICE)
}

/// Tensor cores take sixteen values of a slice at a time.
fn padded_size(heads: Heads) -> usize {
    heads.size.next_multiple_of(16 * slices(heads))
}

fn token_bytes(heads: Heads) -> usize {
    padded_size(heads) * size_of::<u16>()
}

/// What one layer has in a page.
pub fn layer_bytes(heads: Heads) -> usize {
    2 * heads.keys * PAGE_TOKENS * token_bytes(heads)
}

pub fn program(heads: Heads) -> Program {
    let constants = vec![
        ("QUERY_HEADS", heads.queries),
        ("KEY_HEADS", heads.keys),
        ("HEAD_SIZE", heads.size),
        ("PADDED", padded_size(heads)),
        ("SLICES", slices(heads)),
        ("PAGE_TOKENS", PAGE_TOKENS),
        ("SLOTS", SLOTS),
    ];
    let name = format!("attention with {} over {} heads of {}", heads.queries, heads.keys, heads.size);
    Program { name, source: sources!("attention.cu"), constants }
}

pub struct Attention {
    heads: Heads,
    layers: usize,
    pub planner: Planner,
    queries: Buffer,
    partials: Buffer,
    rotate_and_store: Kernel,
    attend: Kernel,
    join_splits: Kernel,
}

impl Attention {
    pub fn new(gpu: &Gpu, pool: CachePool, layers: &[Heads]) -> Result<Self> {
        let heads = layers[0];
        if heads.group() > SLOTS || heads.size % 2 == 1 || layers.iter().any(|&other| other != heads) {
            let supported = format!(
                "the same heads in all layers of a kind, of an even size, up to {SLOTS} for each key head"
            );
            return Err(Error::unsupported(format!("attention with {heads:?} on a GPU"), supported));
        }
        let kernel = |name| Kernel::new(gpu, &program(heads), name);
        let (attend, blocks) = (kernel("attend")?, heads.keys * slices(heads));
        let wanted = (attend.resident_blocks(gpu)? / blocks).max(1);
        let planner = Planner { pool, group: heads.group(), wanted };
        let partial_floats =
            planner.most_splits() * blocks * SLOTS * (padded_size(heads) / slices(heads) + 2);
        Ok(Self {
            heads,
            layers: layers.len(),
            planner,
            queries: Buffer::default(),
            partials: Buffer::new(gpu, partial_floats * size_of::<f32>())?,
            rotate_and_store: kernel("rotate_and_store")?,
            attend,
            join_splits: kernel("join_splits")?,
        })
    }

    /// Zeroes all of a copy of a page but its first `tokens` tokens.
    pub fn wipe(&self, page: &mut [u8], tokens: usize) {
        let token_bytes = token_bytes(self.heads);
        page.chunks_exact_mut(PAGE_TOKENS * token_bytes)
            .for_each(|head| head[tokens * token_bytes..].fill(0));
    }

    pub fn run(
        &mut self,
        (gpu, kv_cache, tables): (&Gpu, &KvCache, &Tables),
        layer: usize,
        options: &AttentionOptions<Cuda>,
        [qkv, angles]: [&Rows; 2],
        out: &mut Rows,
    ) -> Result<()> {
        let Self { heads, planner, .. } = *self;
        let (rows, head_count) =
            (tables.rows, heads.queries + if options.borrows { 0 } else { 2 * heads.keys });
        assert!(layer < self.layers && (qkv.count, qkv.width) == (rows, head_count * heads.size));
        assert!(angles.width <= heads.size && (angles.width == 0 || angles.count == rows));
        let Paging { row_pages, tasks, task_count, splits } = tables.paging[planner.pool as usize];
        let (pages, partials) =
            (kv_cache.items(planner.pool, layer * layer_bytes(heads)), self.partials.address());
        let queries = self.queries.reserve::<u8>(gpu, rows * heads.queries * token_bytes(heads))?;
        let out = out.reshape_for_operands(gpu, [rows, heads.query_width()], Precision::F16)?;

        let (angles, turned) = (angles.floats(), angles.width / 2);
        let rotation: [&dyn Argument; _] = [
            &qkv.floats(),
            &head_count,
            &angles,
            &turned,
            &tables.positions,
            &row_pages,
            &pages,
            &queries,
            &out,
        ];
        let (scale, sinks) = (heads.scale() * options.sharpness, Vector::address_of(&options.sinks));
        let window = options.window.unwrap_or(usize::MAX).min(i32::MAX as usize);
        let attention: [&dyn Argument; _] =
            [&tasks, &tables.lists, &pages, &queries, &scale, &window, &sinks, &partials, &out];
        let pair_blocks = (head_count * padded_size(heads) / 2).div_ceil(self.rotate_and_store.threads);
        let slices = heads.keys * slices(heads);
        // SAFETY: the rows and tables are of one batch, whose pages have slots. `queries` and `out` have room,
        // and `partials` has it for every split.
        unsafe {
            self.rotate_and_store.launch(gpu, [rows, pair_blocks], &rotation);
            self.attend.launch(gpu, [slices, task_count], &attention);
            self.join_splits.launch(gpu, [slices, splits], &[&tasks, &partials, &out]);
        }
        Ok(())
    }
}
