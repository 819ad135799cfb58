//! The backend for NVIDIA GPUs: our own kernels, compiled when a model loads, and cuBLAS.
//! `docs/gpu.md` says what precision and exactness it has.

#![allow(unsafe_code, reason = "kernel launches, and calls into the driver and cuBLAS")]

mod attention;
mod blas;
mod gpu;
mod layout;
mod linear;
mod program;
mod rows;
mod tables;
mod tasks;

use attention::Attention;
use gpu::{Buffer, Gpu, Kernel};
pub use gpu::{count, pci_address};
use layout::Operand;
use linear::{Finish, Linear, Matrix};
use program::Program;
use rows::Rows;
use tables::Tables;

use super::{Backend, Heads, Norm};
use crate::engine::Loaded;
use crate::files::Tensor;
use crate::{Batch, Engine, ModelFiles, PageId, Pool, Result, Scored, Storage};

/// Raise this with any change to the precision of arithmetic or to the layout of a page.
const KERNEL_VERSION: u32 = 1;

pub fn load(index: usize, files: &ModelFiles, progress: &dyn Fn(u64)) -> Result<Box<dyn Engine>> {
    let gpu = Gpu::open(index)?;
    gpu.require("the model", layout::device_bytes(files))?;
    Loaded::boxed(Cuda::new(gpu, Operand::of(files))?, files, progress)
}

pub struct Vector {
    buffer: Buffer,
    length: usize,
}

struct Cuda {
    gpu: Gpu,
    operand: Operand,
    linear: Linear,
    /// Absent until pages are reserved.
    attention: Option<Attention>,
    tables: Tables,
    angles: Kernel,
    normalize: Kernel,
    keep_rows: Kernel,
    shortlist: Kernel,
    normalized: Rows,
    shortlists: Buffer,
    host_shortlists: Vec<Scored>,
    host_logits: Vec<f32>,
}

impl Cuda {
    fn new(gpu: Gpu, operand: Operand) -> Result<Self> {
        let module = Program::Rows.load(&gpu, operand)?;
        let find = |name| Kernel::find(&module, name);
        Ok(Self {
            linear: Linear::new(&gpu, operand, find("gate")?)?,
            gpu,
            operand,
            attention: None,
            tables: Tables::default(),
            angles: find("angles")?,
            normalize: find("normalize")?,
            keep_rows: find("keep_rows")?,
            shortlist: find("shortlist")?,
            normalized: Rows::default(),
            shortlists: Buffer::default(),
            host_shortlists: Vec::new(),
            host_logits: Vec::new(),
        })
    }

    fn normalize(&mut self, x: &Rows, Norm { weight, epsilon }: &Norm<Self>) -> Result<()> {
        assert_eq!(x.width, weight.length);
        let out = self.normalized.reshape_for_operands(&self.gpu, x.count, x.width)?;
        let (weight, stride) = (weight.buffer.address(), self.normalized.stride());
        // SAFETY: the weights and `out` are as wide as `x`.
        unsafe {
            self.normalize.launch(
                &self.gpu,
                [x.count, 1],
                [&x.floats(), &x.width, &weight, epsilon, &out, &stride],
            )
        }
    }
}

fn reserved(attention: &mut Option<Attention>) -> &mut Attention {
    attention.as_mut().expect("pages are reserved before they are used")
}

/// It has only the one pool.
impl Storage for Cuda {
    fn read_item(&mut self, _pool: Pool, id: PageId, tokens: usize, out: &mut [u8]) -> Result<()> {
        reserved(&mut self.attention).read_page(&self.gpu, id, tokens, out)
    }

    fn write_item(&mut self, _pool: Pool, id: PageId, bytes: &[u8]) -> Result<()> {
        reserved(&mut self.attention).write_page(&self.gpu, id, bytes)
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
        self.linear.load(&self.gpu, parts)
    }

    fn vector(&mut self, values: Vec<f32>) -> Result<Vector> {
        let mut buffer = Buffer::new(&self.gpu, size_of_val(&values[..]))?;
        buffer.write(&self.gpu, 0, &values)?;
        Ok(Vector { buffer, length: values.len() })
    }

    fn page_bytes(layers: &[Heads]) -> usize {
        layers.iter().map(|&heads| attention::layer_halves(heads) * size_of::<u16>()).sum()
    }

    fn spare_device_memory(&self) -> Result<u64> {
        self.gpu.spare_memory()
    }

    fn reserve_pages(&mut self, layers: &[Heads], count: usize) -> Result<()> {
        self.attention = None;
        self.gpu.require("the cache", count.saturating_mul(Self::page_bytes(layers)) as u64)?;
        self.attention = Some(Attention::new(&self.gpu, self.operand, layers, count)?);
        Ok(())
    }

    fn copy_page(&mut self, from: PageId, to: PageId, _tokens: usize) -> Result<()> {
        reserved(&mut self.attention).copy_page(&self.gpu, from, to)
    }

    fn storage(&mut self) -> Option<&mut dyn Storage> {
        Some(self)
    }

    fn step(&mut self, batch: &Batch, pass: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let attention = reserved(&mut self.attention);
        let mut pages = batch.chunks().iter().flat_map(|chunk| batch.pages(chunk));
        assert!(pages.all(|page| page.index() < attention.page_count), "page out of range");
        self.tables.upload(&self.gpu, batch, attention.planner)?;
        pass(self)?;
        // Reading waits for a step with outputs. Others must not seem done, or free of errors, too soon.
        if self.tables.outputs == 0 {
            self.gpu.stream.synchronize()?;
        }
        Ok(())
    }

    fn embed(&mut self, table: &Matrix, batch: &Batch, out: &mut Rows) -> Result<()> {
        // SAFETY: these are the batch's tokens, which the engine has checked against the vocabulary.
        unsafe { table.embed(&self.gpu, self.tables.tokens, batch.tokens().len(), out) }
    }

    fn angles(&mut self, frequencies: &Vector, batch: &Batch, out: &mut Rows) -> Result<()> {
        let (count, Vector { buffer, length }) = (batch.tokens().len(), frequencies);
        let out = out.reshape(&self.gpu, count, 2 * length)?;
        // SAFETY: each row has a position, and room for two values for each frequency.
        unsafe {
            self.angles.launch(
                &self.gpu,
                [count, 1],
                [&buffer.address(), length, &self.tables.positions, &out],
            )
        }
    }

    fn project(&mut self, x: &Rows, norm: &Norm<Self>, weights: &Matrix, out: &mut Rows) -> Result<()> {
        self.normalize(x, norm)?;
        self.linear.multiply(&self.gpu, weights, &self.normalized, Finish::Set, out)
    }

    fn project_gated(
        &mut self,
        x: &Rows,
        norm: &Norm<Self>,
        gate: &Matrix,
        up: &Matrix,
        out: &mut Rows,
    ) -> Result<()> {
        self.normalize(x, norm)?;
        self.linear.multiply_gated(&self.gpu, gate, up, &self.normalized, out)
    }

    fn project_add(&mut self, x: &Rows, weights: &Matrix, residual: &mut Rows) -> Result<()> {
        self.linear.multiply(&self.gpu, weights, x, Finish::Add, residual)
    }

    fn attend(
        &mut self,
        layer: usize,
        qkv: &Rows,
        angles: &Rows,
        _batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        // SAFETY: `step` has checked this batch's pages and made its tables. The layers are the model's.
        unsafe { reserved(&mut self.attention).run(&self.gpu, layer, (qkv, angles), &self.tables, out) }
    }

    fn keep_output_rows(&mut self, _batch: &Batch, rows: &mut Rows) -> Result<()> {
        let Tables { output_rows, outputs, .. } = &self.tables;
        if std::mem::replace(&mut rows.count, *outputs) == *outputs {
            return Ok(());
        }
        let grid = [rows.width.div_ceil(self.keep_rows.threads), 1];
        // SAFETY: the output rows are among `rows`.
        unsafe { self.keep_rows.launch(&self.gpu, grid, [&rows.floats(), &rows.width, output_rows, outputs]) }
    }

    fn read<'a>(&'a mut self, rows: &'a Rows) -> Result<&'a [f32]> {
        self.host_logits.resize(rows.count * rows.width, 0.0);
        rows.buffer.read(&self.gpu, 0, &mut self.host_logits)?;
        Ok(&self.host_logits)
    }

    fn read_top(&mut self, rows: &Rows, count: usize, out: &mut [Vec<Scored>]) -> Result<()> {
        let (outputs, count) = (rows.count, count.min(rows.width));
        let lists = self.shortlists.reserve::<Scored>(&self.gpu, outputs * count)?;
        // SAFETY: there is room for each row's list, which is no longer than the row.
        unsafe {
            self.shortlist.launch(&self.gpu, [outputs, 1], [&rows.floats(), &rows.width, &count, &lists])?
        };
        self.host_shortlists.resize(outputs * count, Scored::default());
        self.shortlists.read(&self.gpu, 0, &mut self.host_shortlists)?;
        for (row, out) in out.iter_mut().enumerate() {
            out.clear();
            out.extend(
                self.host_shortlists[row * count..][..count].iter().filter(|token| token.is_possible()),
            );
        }
        Ok(())
    }
}
