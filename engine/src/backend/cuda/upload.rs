//! Reads weights, rearranges them on all cores and sends them to the device.

use std::ops::Range;

use rayon::prelude::*;

use super::gpu::Gpu;
use super::layout::{self, Format, TILE_ROWS};
use super::memory::{Buffer, PinnedBuffer};
use crate::files::{DType, Tensor};
use crate::{ModelFiles, Result};

const STAGING_BYTES: usize = 32 << 20;

pub fn device_bytes(files: &ModelFiles) -> u64 {
    let matrices = files.tensors().values().filter(|tensor| tensor.shape.len() > 1).map(Tensor::as_loaded);
    let bytes = |tensor: Tensor| {
        tensor.rows().div_ceil(TILE_ROWS) * Format::of(tensor.dtype).tile_bytes(tensor.columns())
    };
    matrices.map(bytes).sum::<usize>() as u64
}

/// Sends `tensors`, which share a format and a width, end to end. Returns them, and what to multiply them by.
pub fn upload(gpu: &Gpu, tensors: &[Tensor], staging: &mut PinnedBuffer) -> Result<(Buffer, f32)> {
    let (format, inputs) = (Format::of(tensors[0].dtype), tensors[0].columns());
    let tiles = tensors.iter().map(Tensor::rows).sum::<usize>().div_ceil(TILE_ROWS);
    let (tile_bytes, scale) = (format.tile_bytes(inputs), scale_of(tensors)?);
    let (mut buffer, run) = (Buffer::new(gpu, tiles * tile_bytes)?, (STAGING_BYTES / tile_bytes).max(1));
    for first in (0..tiles).step_by(run) {
        let staged = staging.reserve(gpu, run.min(tiles - first) * tile_bytes)?;
        staged.par_chunks_mut(tile_bytes).enumerate().try_for_each(|(index, tile)| {
            let rows = rows_of(tensors, (first + index) * TILE_ROWS..(first + index + 1) * TILE_ROWS);
            tile.fill(0);
            match format {
                Format::F16 => {
                    layout::pack_floats(&mut read_all(rows, Tensor::read_floats)?, inputs, scale, tile)
                }
                Format::Quantized(dtype) => {
                    layout::pack_quantized(dtype, &read_all(rows, Tensor::read_bytes)?, inputs, tile)
                }
            }
            Result::Ok(())
        })?;
        buffer.write(gpu, first * tile_bytes, staged)?;
    }
    Ok((buffer, scale))
}

/// The power of two that takes the largest weight near the top of F16's range. A BF16 weight then keeps all
/// its bits unless it is two thousand million times smaller.
fn scale_of(tensors: &[Tensor]) -> Result<f32> {
    if tensors.iter().all(|tensor| !matches!(tensor.dtype, DType::F32 | DType::BF16)) {
        return Ok(1.0);
    }
    const EXPONENT: u32 = 0x7F80_0000;
    let rows = tensors.iter().map(Tensor::rows).sum::<usize>();
    let exponents = (0..rows).into_par_iter().step_by(TILE_ROWS).map(|first| {
        let weights = read_all(rows_of(tensors, first..first + TILE_ROWS), Tensor::read_floats)?;
        Result::Ok(weights.iter().fold(0, |most, weight| most.max(weight.to_bits() & EXPONENT)))
    });
    let power = f32::from_bits(exponents.try_reduce(|| 0, |a, b| Ok(a.max(b)))?);
    Ok((power / 16384.0).max(2f32.powi(-60)))
}

/// The parts of `tensors` that are these `rows` of them all.
fn rows_of(tensors: &[Tensor], mut rows: Range<usize>) -> impl Iterator<Item = Tensor> {
    tensors.iter().filter_map(move |tensor| {
        let own = rows.start..rows.end.min(tensor.rows());
        rows = rows.start.saturating_sub(tensor.rows())..rows.end.saturating_sub(tensor.rows());
        (!own.is_empty()).then(|| tensor.select_rows(own.start, own.len(), 1))
    })
}

fn read_all<T>(
    mut parts: impl Iterator<Item = Tensor>,
    read: fn(&Tensor) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let mut all = read(&parts.next().expect("a tile has rows"))?;
    parts.try_for_each(|part| read(&part).map(|values| all.extend(values)))?;
    Ok(all)
}
