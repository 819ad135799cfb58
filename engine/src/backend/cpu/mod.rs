//! Our own CPU backend. A token's logits do not depend on batch, chunking, thread count, cache state or
//! instruction set: `docs/architecture.md` lists the rules that make it so.

#![allow(unsafe_code, reason = "SIMD intrinsics, and tasks that write to parts of one buffer")]
#![allow(clippy::needless_range_loop, reason = "kernels index arrays of registers, for the unroller's sake")]

mod activations;
mod attention;
mod ceilings;
mod convolution;
mod delta;
mod experts;
mod extended;
mod formats;
mod inputs;
mod int16;
mod kv_cache;
mod linear;
mod matrix;
mod memory;
mod packing;
mod pairs;
mod partial;
mod prefetch;
mod quantized;
mod scan;
mod simd;
mod span;
mod states;
mod storage;
mod thread_pool;
mod tile;

use attention::Attention;
pub use ceilings::Ceilings;
use experts::Experts;
use inputs::Inputs;
use kv_cache::Pages;
use linear::{Finish, Product};
use matrix::Matrix;
use memory::{Arena, Divided, grow};
use simd::Simd;
use states::States;
use thread_pool::ThreadPool;

use super::{Backend, Heads, Norm};
use crate::engine::Loaded;
use crate::files::Tensor;
use crate::{Batch, Engine, Error, Kernels, ModelFiles, Result, Storage, Threads};

/// Raise this with any change to the order or the precision of arithmetic.
const KERNEL_VERSION: u32 = 5;

/// Evaluates `$then` with `$simd` bound, if the processor can run `$kernels`.
macro_rules! with_simd {
    ($kernels:expr, $simd:ident => $then:expr) => {
        match $kernels {
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx512 => simd::Avx512::detect().map(|$simd| $then),
            #[cfg(target_arch = "x86_64")]
            Kernels::Avx2 => simd::Avx2::detect().map(|$simd| $then),
            #[cfg(target_arch = "aarch64")]
            Kernels::Neon => simd::Neon::detect().map(|$simd| $then),
            Kernels::Portable => Some(simd::Portable).map(|$simd| $then),
            _ => None,
        }
    };
}

pub fn supports(kernels: Kernels) -> bool {
    with_simd!(kernels, _simd => ()).is_some()
}

/// Measures what no kernel can exceed. It takes a few seconds and 1 GiB.
pub fn ceilings(kernels: Kernels, threads: &Threads) -> Result<Ceilings> {
    with_simd!(kernels, simd => Ceilings::measure(simd, threads)).ok_or_else(|| unavailable(kernels))?
}

pub fn load(
    kernels: Kernels,
    threads: &Threads,
    files: &ModelFiles,
    progress: &dyn Fn(u64),
) -> Result<Box<dyn Engine>> {
    with_simd!(kernels, simd => Loaded::boxed(Cpu::new(simd, threads)?, files, progress))
        .ok_or_else(|| unavailable(kernels))?
}

fn unavailable(kernels: Kernels) -> Error {
    let available: Vec<_> = Kernels::available().map(|kernels| format!("{kernels:?}")).collect();
    Error::unsupported(format!("{kernels:?} on this processor"), available.join(", "))
}

#[derive(Default)]
pub struct Rows {
    buffer: Vec<f32>,
    count: usize,
    width: usize,
}

impl Rows {
    fn reshape(&mut self, count: usize, width: usize) -> &mut [f32] {
        (self.count, self.width) = (count, width);
        grow(&mut self.buffer, count * width)
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.buffer[row * self.width..][..self.width]
    }

    fn values_mut(&mut self) -> &mut [f32] {
        &mut self.buffer[..self.count * self.width]
    }
}

struct Cpu<S> {
    simd: S,
    pool: ThreadPool,
    weights: Arena,
    needs_f32: bool,
    pages: Pages,
    window_pages: Pages,
    states: States,
    inputs: Inputs,
    attention: Attention,
    experts: Experts,
    selectors: Vec<f32>,
}

impl<S: Simd> Cpu<S> {
    fn new(simd: S, threads: &Threads) -> Result<Self> {
        Ok(Self {
            simd,
            pool: ThreadPool::new(threads)?,
            weights: Arena::default(),
            needs_f32: false,
            pages: Pages::reserve(&[], 0)?,
            window_pages: Pages::reserve(&[], 0)?,
            states: States::reserve(&[], 0)?,
            inputs: Inputs::default(),
            attention: Attention::default(),
            experts: Experts::default(),
            selectors: Vec::new(),
        })
    }
}

impl<S: Simd> Backend for Cpu<S> {
    type Matrix = Matrix;
    type Vector = Vec<f32>;
    type Rows = Rows;

    fn numerics_id(&self) -> String {
        format!("cpu-{KERNEL_VERSION}")
    }

    fn require_f32(&mut self) {
        self.needs_f32 = true;
    }

    fn matrix(&mut self, parts: &[Tensor]) -> Result<Matrix> {
        Matrix::load(self.simd, parts, self.needs_f32, &mut self.weights, &mut self.pool)
    }

    fn vector(&mut self, values: Vec<f32>) -> Result<Vec<f32>> {
        Ok(values)
    }

    fn page_bytes(layers: &[Heads]) -> usize {
        Pages::page_bytes(layers)
    }

    fn reserve_pages(&mut self, pool: crate::CachePool, layers: &[Heads], count: usize) -> Result<()> {
        let pages = if pool == crate::CachePool::Pages { &mut self.pages } else { &mut self.window_pages };
        *pages = Pages::reserve(layers, count)?;
        Ok(())
    }

    fn storage(&mut self) -> Option<&mut dyn Storage> {
        Some(self)
    }

    fn embed(&mut self, table: &Matrix, batch: &Batch, out: &mut Rows) -> Result<()> {
        let (tokens, width) = (batch.tokens(), table.inputs);
        let out = Divided::new(out.reshape(tokens.len(), width));
        self.pool.run(tokens.len(), |row, _| {
            // SAFETY: each task takes its own row.
            table.read_row(self.simd, &self.weights, tokens[row] as usize, unsafe {
                out.part(row * width, width)
            });
        });
        Ok(())
    }

    fn angles(&mut self, frequencies: &Vec<f32>, batch: &Batch, out: &mut Rows) -> Result<()> {
        let pairs = frequencies.len();
        let rows = out.reshape(batch.tokens().len(), 2 * pairs).chunks_exact_mut(2 * pairs);
        for (row, position) in rows.zip(batch.positions()) {
            for (pair, frequency) in frequencies.iter().enumerate() {
                // Not the system's sine, which differs from one C library to the next.
                (row[pairs + pair], row[pair]) = libm::sincosf(position as f32 * frequency);
            }
        }
        Ok(())
    }

    fn project(&mut self, x: &Rows, norm: &Norm<Self>, weights: &Matrix, out: &mut Rows) -> Result<()> {
        self.multiply(x, Some(norm), Product { weights, finish: Finish::Set }, out);
        Ok(())
    }

    fn project_add(&mut self, x: &Rows, weights: &Matrix, residual: &mut Rows) -> Result<()> {
        self.multiply(x, None, Product { weights, finish: Finish::Add }, residual);
        Ok(())
    }

    fn keep_output_rows(&mut self, batch: &Batch, rows: &mut Rows) -> Result<()> {
        rows.count = 0;
        for row in batch.output_rows() {
            rows.buffer.copy_within(row * rows.width..(row + 1) * rows.width, rows.count * rows.width);
            rows.count += 1;
        }
        Ok(())
    }

    fn read<'a>(&'a mut self, rows: &'a Rows) -> Result<&'a [f32]> {
        Ok(&rows.buffer[..rows.count * rows.width])
    }
}
