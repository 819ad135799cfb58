//! Every operation spelled out on candle tensors in f32. It shares no arithmetic with the `cpu` backend,
//! dequantization included, so each is a check on the other.

use std::collections::HashMap;

use candle_core::quantized::GgmlDType;
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::{D, Device, Tensor};

use super::{Backend, Heads, Norm};
use crate::files::{self, DType};
use crate::{Batch, PAGE_TOKENS, PageId, Result};

const DEVICE: &Device = &Device::Cpu;

#[derive(Default)]
pub struct Candle {
    layers: Vec<Heads>,
    /// For each page and layer, `[tokens, keys then values]`, as far as it has been written.
    pages: HashMap<(PageId, usize), Tensor>,
    host: Vec<f32>,
}

pub struct Rows(Tensor);

impl Default for Rows {
    fn default() -> Self {
        Self(Tensor::new(0f32, DEVICE).expect("a scalar fits in memory"))
    }
}

impl Backend for Candle {
    type Matrix = Tensor;
    type Vector = Tensor;
    type Rows = Rows;

    fn numerics_id(&self) -> String {
        "reference-1".into()
    }

    fn matrix(&mut self, parts: &[files::Tensor]) -> Result<Tensor> {
        Ok(Tensor::cat(&parts.iter().map(dequantize).collect::<Result<Vec<_>>>()?, 0)?)
    }

    fn vector(&mut self, values: Vec<f32>) -> Result<Tensor> {
        Ok(Tensor::new(values, DEVICE)?)
    }

    fn page_bytes(layers: &[Heads]) -> usize {
        layers.iter().map(|heads| PAGE_TOKENS * 2 * heads.key_width() * size_of::<f32>()).sum()
    }

    fn reserve_pages(&mut self, layers: &[Heads], _count: usize) -> Result<()> {
        self.layers = layers.to_vec();
        self.pages.clear();
        Ok(())
    }

    fn copy_page(&mut self, from: PageId, to: PageId, tokens: usize) -> Result<()> {
        for layer in 0..self.layers.len() {
            self.pages.insert((to, layer), self.pages[&(from, layer)].narrow(0, 0, tokens)?);
        }
        Ok(())
    }

    fn embed(&mut self, table: &Tensor, batch: &Batch, out: &mut Rows) -> Result<()> {
        out.0 = table.index_select(&Tensor::new(batch.tokens(), DEVICE)?, 0)?;
        Ok(())
    }

    fn angles(&mut self, frequencies: &Tensor, batch: &Batch, out: &mut Rows) -> Result<()> {
        let positions = Tensor::from_iter(batch.positions().map(|position| position as f32), DEVICE)?;
        let angles = positions.unsqueeze(1)?.broadcast_mul(frequencies)?;
        out.0 = Tensor::cat(&[angles.cos()?, angles.sin()?], 1)?;
        Ok(())
    }

    fn project(&mut self, x: &Rows, norm: &Norm<Self>, weights: &Tensor, out: &mut Rows) -> Result<()> {
        out.0 = normalize(&x.0, norm)?.matmul(&weights.t()?)?;
        Ok(())
    }

    fn project_gated(
        &mut self,
        x: &Rows,
        norm: &Norm<Self>,
        gate: &Tensor,
        up: &Tensor,
        out: &mut Rows,
    ) -> Result<()> {
        let x = normalize(&x.0, norm)?;
        out.0 = (x.matmul(&gate.t()?)?.silu()? * x.matmul(&up.t()?)?)?;
        Ok(())
    }

    fn project_add(&mut self, x: &Rows, weights: &Tensor, residual: &mut Rows) -> Result<()> {
        residual.0 = (&residual.0 + x.0.matmul(&weights.t()?)?)?;
        Ok(())
    }

    fn attend(
        &mut self,
        layer: usize,
        qkv: &Rows,
        angles: &Rows,
        batch: &Batch,
        out: &mut Rows,
    ) -> Result<()> {
        let heads = self.layers[layer];
        let (query_width, key_width) = (heads.query_width(), heads.key_width());
        let queries = rotate(&qkv.0.narrow(1, 0, query_width)?, &angles.0)?;
        let keys = rotate(&qkv.0.narrow(1, query_width, key_width)?, &angles.0)?;
        let values = qkv.0.narrow(1, query_width + key_width, key_width)?;
        let fresh = Tensor::cat(&[keys, values], 1)?;

        let mut attended = Vec::new();
        for chunk in batch.chunks() {
            let own = |rows: &Tensor| rows.narrow(0, chunk.rows.start, chunk.rows.len());
            let stored = self.append(layer, batch.pages(chunk), chunk.position, &own(&fresh)?)?;
            attended.push(attention(&own(&queries)?, &stored, heads)?);
        }
        out.0 = Tensor::cat(&attended, 0)?;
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

impl Candle {
    /// Writes `fresh` at `position` of a sequence, and returns the sequence's keys and values so far.
    fn append(&mut self, layer: usize, pages: &[PageId], position: usize, fresh: &Tensor) -> Result<Tensor> {
        let mut parts = Vec::new();
        for (page, start) in pages.iter().zip((0..position).step_by(PAGE_TOKENS)) {
            parts.push(self.pages[&(*page, layer)].narrow(0, 0, PAGE_TOKENS.min(position - start))?);
        }
        parts.push(fresh.clone());
        let whole = Tensor::cat(&parts, 0)?;
        for (index, page) in pages.iter().enumerate().skip(position / PAGE_TOKENS) {
            let start = index * PAGE_TOKENS;
            let written = whole.narrow(0, start, PAGE_TOKENS.min(whole.dim(0)? - start))?;
            self.pages.insert((*page, layer), written.force_contiguous()?);
        }
        Ok(whole)
    }
}

fn dequantize(tensor: &files::Tensor) -> Result<Tensor> {
    let dtype = match tensor.dtype {
        DType::F32 => GgmlDType::F32,
        DType::F16 => GgmlDType::F16,
        DType::BF16 => GgmlDType::BF16,
        DType::Q8_0 => GgmlDType::Q8_0,
        DType::Q4_0 => GgmlDType::Q4_0,
        DType::Q5_0 => GgmlDType::Q5_0,
        DType::Q4_K => GgmlDType::Q4K,
        DType::Q5_K => GgmlDType::Q5K,
        DType::Q6_K => GgmlDType::Q6K,
    };
    let mut bytes = Vec::new();
    tensor.read_rows(0..tensor.rows(), &mut bytes)?;
    Ok(qtensor_from_ggml(dtype, &bytes, tensor.shape.clone(), DEVICE)?.dequantize(DEVICE)?)
}

fn normalize(x: &Tensor, norm: &Norm<Candle>) -> Result<Tensor> {
    let root_mean_square = (x.sqr()?.mean_keepdim(1)? + f64::from(norm.epsilon))?.sqrt()?;
    Ok(x.broadcast_div(&root_mean_square)?.broadcast_mul(&norm.weight)?)
}

fn rotate(x: &Tensor, angles: &Tensor) -> Result<Tensor> {
    let (rows, head_size) = angles.dims2()?;
    let halves = x.reshape((rows, (), head_size))?.chunk(2, D::Minus1)?;
    let angles = angles.unsqueeze(1)?.chunk(2, D::Minus1)?;
    let (cos, sin) = (&angles[0], &angles[1]);
    let first = (halves[0].broadcast_mul(cos)? - halves[1].broadcast_mul(sin)?)?;
    let second = (halves[1].broadcast_mul(cos)? + halves[0].broadcast_mul(sin)?)?;
    Ok(Tensor::cat(&[first, second], D::Minus1)?.flatten_from(1)?)
}

/// Causal attention of `queries`, which are the last tokens of the sequence in `stored`.
fn attention(queries: &Tensor, stored: &Tensor, heads: Heads) -> Result<Tensor> {
    let (rows, length) = (queries.dim(0)?, stored.dim(0)?);
    let by_head = |x: &Tensor| x.reshape((x.dim(0)?, (), heads.size))?.transpose(0, 1)?.contiguous();
    let queries = by_head(queries)?.reshape((heads.keys, heads.group() * rows, heads.size))?;
    let stored = by_head(stored)?.chunk(2, 0)?;

    let hidden = (length - rows..length)
        .flat_map(|query| (0..length).map(move |key| if key > query { f32::NEG_INFINITY } else { 0.0 }));
    let mask = Tensor::from_iter(hidden, DEVICE)?.reshape((rows, length))?.repeat((heads.group(), 1))?;
    let scores = (queries.matmul(&stored[0].t()?)? * f64::from(heads.scale()))?.broadcast_add(&mask)?;
    let weights = scores.broadcast_sub(&scores.max_keepdim(D::Minus1)?)?.exp()?;
    let weights = weights.broadcast_div(&weights.sum_keepdim(D::Minus1)?)?;
    let attended = weights.matmul(&stored[1])?.reshape((heads.queries, rows, heads.size))?;
    Ok(attended.transpose(0, 1)?.flatten_from(1)?)
}
