//! The operations that a forward pass is made of.
//!
//! They are fused where that saves a backend a pass over memory or a barrier between threads.

pub mod candle;
pub mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
pub mod extended;
mod quantized;

use self::extended::Extended;
use crate::files::Tensor;
use crate::{Batch, CachePool, Result, Selected, Selection, Storage};

/// Root-mean-square normalisation.
pub struct Norm<B: Backend> {
    pub weight: B::Vector,
    /// Makes it a layer norm: the mean is subtracted first, and this is added last.
    /// Never in [`Extended::normalize`].
    pub bias: Option<B::Vector>,
    pub epsilon: f32,
}

/// The heads of one attention layer. Each key head has a value head and serves a group of query heads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

impl Heads {
    pub fn group(self) -> usize {
        self.queries / self.keys
    }

    pub fn query_width(self) -> usize {
        self.queries * self.size
    }

    pub fn key_width(self) -> usize {
        self.keys * self.size
    }

    /// What the product of a query and a key is multiplied by.
    pub fn scale(self) -> f32 {
        1.0 / (self.size as f32).sqrt()
    }
}

/// An operation gives its `out` the shape it needs, and may reuse its memory.
pub trait Backend: Extended<Self> + Sized {
    /// Weights, in whatever layout suits the backend.
    type Matrix;
    type Vector;
    /// Activations: one row of f32 for each token.
    type Rows: Default;

    /// Changes whenever the backend would compute different bits.
    fn numerics_id(&self) -> String;

    /// Has the CPU multiply 16-bit weights that are loaded from now on in f32, at half the speed.
    /// A GPU would gain nothing by that, since rounding its keys and values to F16 costs as much accuracy.
    fn require_f32(&mut self) {}

    /// Loads `parts`, which have the same inputs but perhaps not the same type, as one matrix.
    fn matrix(&mut self, parts: &[Tensor]) -> Result<Self::Matrix>;

    fn vector(&mut self, values: Vec<f32>) -> Result<Self::Vector>;

    /// The size of a page that holds keys and values for these attention layers.
    fn page_bytes(layers: &[Heads]) -> usize;

    /// The bytes left for pages, not counting host memory.
    fn spare_device_memory(&self) -> Result<u64> {
        Ok(0)
    }

    fn reserve_pages(&mut self, pool: CachePool, layers: &[Heads], count: usize) -> Result<()>;

    fn storage(&mut self) -> Option<&mut dyn Storage> {
        None
    }

    /// Wraps each forward pass, for a backend that must send the batch ahead of it or wait for its end.
    fn step(&mut self, _batch: &Batch, pass: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        pass(self)
    }

    /// `out` = the row of `table` for each token.
    fn embed(&mut self, table: &Self::Matrix, batch: &Batch, out: &mut Self::Rows) -> Result<()>;

    /// `out` = the cosines, then the sines, of each token's position times `frequencies`.
    fn angles(&mut self, frequencies: &Self::Vector, batch: &Batch, out: &mut Self::Rows) -> Result<()>;

    /// `out` = `weights` · norm(`x`)
    fn project(
        &mut self,
        x: &Self::Rows,
        norm: &Norm<Self>,
        weights: &Self::Matrix,
        out: &mut Self::Rows,
    ) -> Result<()>;

    /// `residual` += `weights` · `x`
    fn project_add(
        &mut self,
        x: &Self::Rows,
        weights: &Self::Matrix,
        residual: &mut Self::Rows,
    ) -> Result<()>;

    /// Drops every row but [`Batch::output_rows`].
    fn keep_output_rows(&mut self, batch: &Batch, rows: &mut Self::Rows) -> Result<()>;

    /// The rows end to end, in host memory.
    fn read<'a>(&'a mut self, rows: &'a Self::Rows) -> Result<&'a [f32]>;

    /// What each of `selections` asks for, of rows that are `width` wide.
    fn select<'a>(
        &'a mut self,
        rows: &'a Self::Rows,
        width: usize,
        selections: &[Selection],
    ) -> Result<Vec<Selected<'a>>> {
        let values = self.read(rows)?;
        Ok(selections
            .iter()
            .map(|selection| selection.apply(&values[selection.row * width..][..width]))
            .collect())
    }
}
