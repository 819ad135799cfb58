//! Recurrent layers. In a state, each has its convolution's latest inputs and then its channels' values.

use bytemuck::{Pod, Zeroable};

use super::Cuda;
use super::gpu::Gpu;
use super::kernel::{Argument, Kernel};
use super::kv_cache::{Items, KvCache};
use super::memory::Address;
use super::program::{Program, sources};
use super::rows::Rows;
use super::tables::Tables;
use crate::backend::extended::{Convolution, DeltaRule, Granularity, Recurrence, Scan, ScanInputs};
use crate::{CachePool, Error, Result};

/// More would not fit the registers of a channel's threads.
const MAX_STATE_SIZE: usize = 512;
/// A block of the convolution takes about this many tokens.
const TOKENS_PER_STRIPE: usize = 16;

/// The threads that share a channel.
fn lanes(state_size: usize) -> usize {
    state_size.div_ceil(16).next_power_of_two().max(4)
}

pub fn program(state_size: usize) -> Program {
    let constants = vec![("STATE_SIZE", state_size), ("LANES", lanes(state_size))];
    Program { name: format!("states of {state_size}"), source: sources!("recurrent.cu"), constants }
}

fn input_bytes(sizes: Recurrence) -> usize {
    (sizes.taps - 1) * sizes.convolved * size_of::<f32>()
}

pub fn state_bytes(layers: &[Recurrence]) -> usize {
    let bytes =
        |&sizes: &Recurrence| input_bytes(sizes) + sizes.channels() * sizes.state_size * size_of::<f32>();
    layers.iter().map(bytes).sum()
}

/// One part of one layer's state, and the step that advances it. As `Layer` in `recurrent.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Layer {
    states: Items,
    chunks: Address,
    lists: Address,
    sizes: [u32; 5],
    padding: u32,
}

pub struct Recurrent {
    layers: Vec<Recurrence>,
    convolve: Kernel,
    scan_by_head: Kernel,
    scan_by_channel: Kernel,
    delta_scan: Kernel,
}

/// One layer in one step.
pub struct Advance<'a> {
    kernels: &'a Recurrent,
    gpu: &'a Gpu,
    sizes: Recurrence,
    rows: usize,
    chunks: usize,
    inputs: Layer,
    values: Layer,
}

impl Recurrent {
    pub fn new(gpu: &Gpu, layers: &[Recurrence]) -> Result<Self> {
        let state_size = layers[0].state_size;
        if state_size > MAX_STATE_SIZE || layers.iter().any(|sizes| sizes.state_size != state_size) {
            let supported = format!("the same in every layer, up to {MAX_STATE_SIZE}");
            return Err(Error::unsupported(format!("a state size of {state_size} on a GPU"), supported));
        }
        let kernel = |name| Kernel::new(gpu, &program(state_size), name);
        Ok(Self {
            layers: layers.to_vec(),
            convolve: kernel("convolve")?,
            scan_by_head: kernel("scan_by_head")?,
            scan_by_channel: kernel("scan_by_channel")?,
            delta_scan: kernel("delta_scan")?,
        })
    }

    pub fn advance<'a>(
        &'a self,
        gpu: &'a Gpu,
        layer: usize,
        kv_cache: &KvCache,
        tables: &Tables,
    ) -> Advance<'a> {
        let (sizes, start) = (self.layers[layer], state_bytes(&self.layers[..layer]));
        let Recurrence { heads, head_size, groups, convolved, taps, .. } = sizes;
        let [inputs, values] = [start, start + input_bytes(sizes)].map(|offset| Layer {
            states: kv_cache.items(CachePool::States, offset),
            chunks: tables.chunks,
            lists: tables.lists,
            sizes: [heads, head_size, groups, convolved, taps].map(|size| size as u32),
            padding: 0,
        });
        Advance { kernels: self, gpu, sizes, rows: tables.rows, chunks: tables.chunk_count, inputs, values }
    }
}

impl Advance<'_> {
    pub fn convolve(&self, convolution: &Convolution<Cuda>, x: &Rows, out: &mut Rows) -> Result<()> {
        let Self { gpu, sizes, rows, chunks, .. } = *self;
        let (kernel, Convolution { weights, bias }) = (&self.kernels.convolve, convolution);
        assert_eq!(
            (x.count, weights.length, bias.length),
            (rows, sizes.taps * sizes.convolved, sizes.convolved)
        );
        let (x, out) =
            (x.columns(sizes.channels(), sizes.convolved), out.reshape(gpu, rows, sizes.convolved)?);
        let stripes = (rows - chunks) / TOKENS_PER_STRIPE + 1;
        let grid = [chunks * stripes, sizes.convolved.div_ceil(kernel.threads)];
        // SAFETY: all have the step's rows and the layer's channels.
        unsafe {
            kernel.launch(
                gpu,
                grid,
                &[&self.inputs, &stripes, &x, &weights.address(), &bias.address(), &out],
            );
        }
        Ok(())
    }

    pub fn scan(&self, scan: &Scan<Cuda>, inputs: &ScanInputs<'_, Cuda>, out: &mut Rows) -> Result<()> {
        let ScanInputs { x, gate, steps, selectors } = inputs;
        assert_eq!([x, gate, steps, selectors].map(|rows| rows.count), [self.rows; 4]);
        let kernel = match scan.granularity {
            Granularity::Head => &self.kernels.scan_by_head,
            Granularity::Channel => &self.kernels.scan_by_channel,
        };
        let arguments: [&dyn Argument; _] = [
            &x.columns(0, self.sizes.channels()),
            &gate.columns(0, self.sizes.channels()),
            &steps.last_columns(scan.step_bias.length),
            &selectors.last_columns(2 * self.sizes.selector_width()),
            &scan.step_bias.address(),
            &scan.rates.address(),
            &scan.skip.address(),
        ];
        // SAFETY: the columns were checked as they were taken, and the vectors as the layer was loaded.
        unsafe { self.walk(kernel, &arguments, out) }
    }

    pub fn delta_scan(
        &self,
        rule: &DeltaRule<Cuda>,
        qkv: &Rows,
        controls: &Rows,
        out: &mut Rows,
    ) -> Result<()> {
        assert_eq!([qkv.count, controls.count], [self.rows; 2]);
        let arguments: [&dyn Argument; _] = [
            &qkv.columns(0, 2 * self.sizes.selector_width() + self.sizes.channels()),
            &controls.last_columns(2 * self.sizes.heads),
            &rule.step_bias.address(),
            &rule.rates.address(),
            &usize::from(rule.dealt),
        ];
        // SAFETY: as in `scan`.
        unsafe { self.walk(&self.kernels.delta_scan, &arguments, out) }
    }

    /// # Safety
    /// The kernel must take the layer, `inputs` and `out`, and the inputs be of this step and layer.
    unsafe fn walk(&self, kernel: &Kernel, inputs: &[&dyn Argument], out: &mut Rows) -> Result<()> {
        let (channels, lanes) = (self.sizes.channels(), lanes(self.sizes.state_size));
        let out = out.reshape(self.gpu, self.rows, channels)?;
        let grid = [self.chunks, (channels * lanes).div_ceil(kernel.threads)];
        // SAFETY: the caller's, and `out` has room.
        unsafe {
            kernel.launch(self.gpu, grid, &[&[&self.values as &dyn Argument], inputs, &[&out]].concat());
        }
        Ok(())
    }
}
