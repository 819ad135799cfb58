//! Every operation spelled out on candle tensors in f32. It shares no arithmetic with the `cpu` backend,
//! dequantization included, so each is a check on the other.

mod attention;
mod extended;
mod recurrent;
mod weights;

use std::collections::HashMap;

use candle_core::{D, Device, Tensor};

use super::extended::Recurrence;
use super::{Backend, Heads, Norm};
use crate::files;
use crate::{Batch, CachePool, PAGE_TOKENS, PageId, Result};

const DEVICE: &Device = &Device::Cpu;

#[derive(Default)]
pub struct Candle {
    heads: HashMap<CachePool, Vec<Heads>>,
    recurrences: Vec<Recurrence>,
    /// A page has `[tokens, keys then values]` for each layer, as far as it has been written.
    /// A state has two parts for each layer: the latest inputs of its convolution, and what it scans.
    items: HashMap<(CachePool, PageId), HashMap<usize, Tensor>>,
    host: Vec<f32>,
}

pub struct Matrix {
    weights: Tensor,
    bias: Tensor,
}

impl Matrix {
    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.contiguous()?.matmul(&self.weights.t()?)?.broadcast_add(&self.bias)?)
    }
}

pub struct Rows(pub Tensor);

impl Default for Rows {
    fn default() -> Self {
        Self(Tensor::new(0f32, DEVICE).expect("a scalar fits in memory"))
    }
}

impl Backend for Candle {
    type Matrix = Matrix;
    type Vector = Tensor;
    type Rows = Rows;

    fn numerics_id(&self) -> String {
        "reference-1".into()
    }

    fn matrix(&mut self, parts: &[files::Tensor]) -> Result<Matrix> {
        let weights = Tensor::cat(&parts.iter().map(weights::dequantize).collect::<Result<Vec<_>>>()?, 0)?;
        Ok(Matrix { weights, bias: Tensor::new(0f32, DEVICE)? })
    }

    fn vector(&mut self, values: Vec<f32>) -> Result<Tensor> {
        Ok(Tensor::new(values, DEVICE)?)
    }

    fn page_bytes(layers: &[Heads]) -> usize {
        layers.iter().map(|heads| PAGE_TOKENS * 2 * heads.key_width() * size_of::<f32>()).sum()
    }

    fn reserve_pages(&mut self, pool: CachePool, layers: &[Heads], _count: usize) -> Result<()> {
        self.heads.insert(pool, layers.to_vec());
        Ok(())
    }

    fn embed(&mut self, table: &Matrix, batch: &Batch, out: &mut Rows) -> Result<()> {
        out.0 = table.weights.index_select(&Tensor::new(batch.tokens(), DEVICE)?, 0)?;
        Ok(())
    }

    fn angles(&mut self, frequencies: &Tensor, batch: &Batch, out: &mut Rows) -> Result<()> {
        let positions = Tensor::from_iter(batch.positions().map(|position| position as f32), DEVICE)?;
        let angles = positions.unsqueeze(1)?.broadcast_mul(frequencies)?;
        out.0 = Tensor::cat(&[angles.cos()?, angles.sin()?], 1)?;
        Ok(())
    }

    fn project(&mut self, x: &Rows, norm: &Norm<Self>, weights: &Matrix, out: &mut Rows) -> Result<()> {
        out.0 = weights.apply(&normalize(&x.0, norm)?)?;
        Ok(())
    }

    fn project_add(&mut self, x: &Rows, weights: &Matrix, residual: &mut Rows) -> Result<()> {
        residual.0 = (&residual.0 + weights.apply(&x.0)?)?;
        Ok(())
    }

    fn keep_output_rows(&mut self, batch: &Batch, rows: &mut Rows) -> Result<()> {
        let kept = Tensor::from_iter(batch.output_rows().map(|row| row as u32), DEVICE)?;
        rows.0 = rows.0.index_select(&kept, 0)?;
        Ok(())
    }

    fn read<'a>(&'a mut self, rows: &'a Rows) -> Result<&'a [f32]> {
        self.host = rows.0.flatten_all()?.to_vec1()?;
        Ok(&self.host)
    }
}

fn normalize(x: &Tensor, norm: &Norm<Candle>) -> Result<Tensor> {
    let x = if norm.bias.is_some() { x.broadcast_sub(&x.mean_keepdim(1)?)? } else { x.clone() };
    let root_mean_square = (x.sqr()?.mean_keepdim(1)? + f64::from(norm.epsilon))?.sqrt()?;
    let scaled = x.broadcast_div(&root_mean_square)?.broadcast_mul(&norm.weight)?;
    Ok(norm.bias.iter().try_fold(scaled, |scaled, bias| scaled.broadcast_add(bias))?)
}

fn softmax(x: &Tensor) -> Result<Tensor> {
    let weights = x.broadcast_sub(&x.max_keepdim(D::Minus1)?)?.exp()?;
    Ok(weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?)
}
