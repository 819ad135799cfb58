//! The backend for NVIDIA GPUs: our own kernels, compiled when a model loads, and cuBLAS.
//! `docs/gpu.md` says what precision and exactness it has.

#![allow(unsafe_code, reason = "kernel launches, and calls into the driver and cuBLAS")]

mod attention;
mod blas;
mod cubin_cache;
mod elements;
mod experts;
mod extended;
mod gpu;
mod kernel;
mod kv_cache;
mod layout;
mod linear;
mod matrix;
mod memory;
mod norms;
mod operands;
mod outputs;
mod program;
mod recurrent;
mod rows;
mod self_check;
mod stream;
mod tables;
mod tasks;
#[cfg(test)]
mod tests;
mod upload;

use std::rc::Rc;

use attention::Attention;
use elements::Elements;
use experts::Experts;
use gpu::Gpu;
pub use gpu::{count, pci_address};
use kv_cache::KvCache;
use linear::{Finish, Linear};
use matrix::{Library, Matrix};
use norms::Norms;
use operands::Rounding;
use outputs::Outputs;
use recurrent::Recurrent;
use rows::{Rows, Vector};
use tables::Tables;

use super::{Backend, Heads, Norm};
use crate::engine::Loaded;
use crate::files::Tensor;
use crate::{Batch, CachePool, Engine, ModelFiles, PageId, Result, Selected, Selection, Storage};

/// Raise this with any change to the precision of arithmetic or to the layout of an item.
const KERNEL_VERSION: u32 = 2;
const RESERVED: &str = "a pool is reserved before it is used";

pub fn load(index: usize, files: &ModelFiles, progress: &dyn Fn(u64)) -> Result<Box<dyn Engine>> {
    let gpu = Gpu::open(index)?;
    gpu.require("the model", upload::device_bytes(files))?;
    let mut loaded = Loaded::new(Cuda::new(gpu)?, files, progress)?;
    self_check::run(&mut loaded.backend, &loaded.model)?;
    Ok(Box::new(loaded))
}

struct Cuda {
    gpu: Gpu,
    library: Library,
    elements: Rc<Elements>,
    rounding: Rc<Rounding>,
    normalized: Rows,
    norms: Norms,
    linear: Linear,
    experts: Experts,
    outputs: Outputs,
    kv_cache: KvCache,
    /// For pages and for window pages, once they are reserved.
    attention: [Option<Attention>; 2],
    recurrent: Option<Recurrent>,
    tables: Tables,
}

impl Cuda {
    fn new(gpu: Gpu) -> Result<Self> {
        let (elements, rounding) = (Rc::new(Elements::new(&gpu)?), Rc::new(Rounding::new(&gpu)?));
        Ok(Self {
            library: Library::default(),
            normalized: Rows::default(),
            norms: Norms::new(&gpu)?,
            linear: Linear::new(elements.clone(), rounding.clone()),
            experts: Experts::new(&gpu, elements.clone(), rounding.clone())?,
            outputs: Outputs::new(&gpu)?,
            gpu,
            elements,
            rounding,
            kv_cache: KvCache::default(),
            attention: [None, None],
            recurrent: None,
            tables: Tables::default(),
        })
    }
}

impl Storage for Cuda {
    fn read_item(&mut self, pool: CachePool, id: PageId, tokens: usize, out: &mut [u8]) -> Result<()> {
        self.kv_cache.read(&self.gpu, pool, id, out)?;
        if let Some(Some(attention)) = self.attention.get(pool as usize) {
            attention.wipe(out, tokens);
        }
        Ok(())
    }

    fn write_item(&mut self, pool: CachePool, id: PageId, bytes: &[u8]) -> Result<()> {
        self.kv_cache.write(&self.gpu, pool, id, bytes)
    }
}

impl Backend for Cuda {
    type Matrix = Matrix;
    type Vector = Vector;
    type Rows = Rows;

    fn numerics_id(&self) -> String {
        format!("cuda-{KERNEL_VERSION}-sm{}", self.gpu.architecture)
    }

    fn matrix(&mut self, parts: &[Tensor]) -> Result<Matrix> {
        self.library.load(&self.gpu, parts)
    }

    fn vector(&mut self, values: Vec<f32>) -> Result<Vector> {
        Vector::new(&self.gpu, &values)
    }

    fn page_bytes(layers: &[Heads]) -> usize {
        layers.iter().copied().map(attention::layer_bytes).sum()
    }

    fn spare_device_memory(&self) -> Result<u64> {
        self.gpu.spare_memory()
    }

    fn reserve_pages(&mut self, pool: CachePool, layers: &[Heads], count: usize) -> Result<()> {
        self.attention[pool as usize] = Some(Attention::new(&self.gpu, pool, layers)?);
        self.kv_cache.reserve(&self.gpu, pool, Self::page_bytes(layers), count)
    }

    fn storage(&mut self) -> Option<&mut dyn Storage> {
        Some(self)
    }

    fn step(&mut self, batch: &Batch, pass: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let planners = self.attention.iter().flatten().map(|attention| attention.planner);
        self.tables.upload(&self.gpu, batch, &mut self.kv_cache, planners)?;
        pass(self)?;
        self.gpu.stream.end_step()?;
        // Reading waits for a step with outputs. Others must not seem done, or free of errors, too soon.
        if self.tables.outputs == 0 {
            self.gpu.stream.synchronize()?;
        }
        Ok(())
    }

    fn embed(&mut self, table: &Matrix, batch: &Batch, out: &mut Rows) -> Result<()> {
        assert!(batch.tokens().iter().all(|&token| (token as usize) < table.outputs));
        // SAFETY: these are the batch's tokens.
        unsafe { table.embed(&self.gpu, self.tables.tokens, self.tables.rows, out) }
    }

    fn angles(&mut self, frequencies: &Vector, _batch: &Batch, out: &mut Rows) -> Result<()> {
        // SAFETY: each row has a position.
        unsafe {
            self.elements.angles(&self.gpu, frequencies, (self.tables.positions, self.tables.rows), out)
        }
    }

    fn project(&mut self, x: &Rows, norm: &Norm<Self>, weights: &Matrix, out: &mut Rows) -> Result<()> {
        let x = self.rounding.normalize(&self.gpu, x, norm, &mut self.normalized)?;
        self.linear.multiply(&self.gpu, weights, x, Finish::Set, out)
    }

    fn project_add(&mut self, x: &Rows, weights: &Matrix, residual: &mut Rows) -> Result<()> {
        self.linear.multiply(&self.gpu, weights, x, Finish::Add, residual)
    }

    fn keep_output_rows(&mut self, _batch: &Batch, rows: &mut Rows) -> Result<()> {
        self.outputs.keep(&self.gpu, &self.tables, rows);
        Ok(())
    }

    fn read<'a>(&'a mut self, rows: &'a Rows) -> Result<&'a [f32]> {
        self.outputs.read(&self.gpu, rows)
    }

    fn select<'a>(
        &'a mut self,
        rows: &'a Rows,
        _width: usize,
        selections: &[Selection],
    ) -> Result<Vec<Selected<'a>>> {
        self.outputs.select(&self.gpu, rows, selections)
    }
}
