//! How weights lie in device memory. `kernels/formats.cuh` reads them.

use std::fmt;
use std::ops::Range;

use candle_core::quantized::{GgmlDType, QTensor};
use half::{bf16, f16};

use super::gpu::{Buffer, Gpu};
use crate::backend::candle::weights::dequantize;
use crate::files::{DType, Tensor};
use crate::{ModelFiles, Result};

/// Rows of weights and of operands are padded with zeros to a multiple of this.
const STEP: usize = 128;
/// Memory is fetched in sectors of this many bytes.
const ROW_ALIGNMENT: usize = 32;
/// The bytes that a block grows by in [`widen_multipliers`].
const WIDENING: usize = 4;
/// Small enough to stay in the host's cache between reading, rearranging and sending.
const UPLOAD_BYTES: usize = 2 << 20;

pub fn padded(inputs: usize) -> usize {
    inputs.next_multiple_of(STEP)
}

/// The type that a model's weights and activations are multiplied in. Sums are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    F16,
    BF16,
}

impl Operand {
    /// BF16 models keep the range they were trained with, though a few of their tensors may be F32. All others
    /// gain by F16's three extra bits.
    pub fn of(files: &ModelFiles) -> Self {
        let bytes_of =
            |dtype| loaded(files).filter(move |tensor| tensor.dtype == dtype).map(|tensor| tensor.bytes());
        let [bf16, f32] = [DType::BF16, DType::F32].map(|dtype| bytes_of(dtype).sum::<usize>() as u64);
        if bf16 + f32 == files.weight_bytes() && bf16 > f32 { Self::BF16 } else { Self::F16 }
    }

    fn round(self, value: f32) -> [u8; 2] {
        match self {
            Self::F16 => f16::from_f32(value).to_le_bytes(),
            Self::BF16 => bf16::from_f32(value).to_le_bytes(),
        }
    }
}

fn loaded(files: &ModelFiles) -> impl Iterator<Item = Tensor> {
    files.tensors().values().map(Tensor::as_loaded)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Operands,
    Quantized(DType),
}

/// The name of the struct in `formats.cuh`.
impl fmt::Display for Format {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operands => out.write_str("Operands"),
            Self::Quantized(dtype) => write!(out, "{dtype:?}"),
        }
    }
}

impl Format {
    /// The rarer types have no kernels, and become Q8_0.
    pub fn of(dtype: DType) -> Self {
        use DType::*;
        match dtype {
            F32 | F16 | BF16 => Self::Operands,
            Q8_0 | Q4_0 | Q5_0 | Q4_K | Q5_K | Q6_K | MXFP4 => Self::Quantized(dtype),
            Q4_1 | Q5_1 | Q2_K | Q3_K | IQ4_NL | IQ4_XS => Self::Quantized(Q8_0),
        }
    }

    pub fn row_bytes(self, inputs: usize) -> usize {
        let (block_values, block_bytes) = match self {
            Self::Operands => DType::F16.block(),
            Self::Quantized(dtype @ (DType::Q4_K | DType::Q5_K)) => {
                (dtype.block().0, dtype.block().1 + WIDENING)
            }
            Self::Quantized(dtype) => dtype.block(),
        };
        (padded(inputs).div_ceil(block_values) * block_bytes).next_multiple_of(ROW_ALIGNMENT)
    }
}

pub fn device_bytes(files: &ModelFiles) -> u64 {
    let bytes = |tensor: Tensor| tensor.rows() * Format::of(tensor.dtype).row_bytes(tensor.columns());
    loaded(files).map(bytes).sum::<usize>() as u64
}

/// Sends `tensors`, which share a format and a width, to the device end to end.
pub fn upload(gpu: &Gpu, tensors: &[Tensor], operand: Operand) -> Result<Buffer> {
    let row_bytes = Format::of(tensors[0].dtype).row_bytes(tensors[0].columns());
    let mut buffer = Buffer::new(gpu, tensors.iter().map(Tensor::rows).sum::<usize>() * row_bytes)?;
    let (mut stored, mut arranged, mut offset) = (Vec::new(), Vec::new(), 0);
    let run = UPLOAD_BYTES.div_ceil(row_bytes);
    for tensor in tensors {
        for first in (0..tensor.rows()).step_by(run) {
            let rows = first..tensor.rows().min(first + run);
            arranged.clear();
            arranged.resize(rows.len() * row_bytes, 0);
            let dtype = read_rows(tensor, rows.clone(), &mut stored)?;
            for (row, out) in stored.chunks(stored.len() / rows.len()).zip(arranged.chunks_mut(row_bytes)) {
                arrange(dtype, tensor.columns(), operand, row, out);
            }
            buffer.write(gpu, offset, &arranged)?;
            offset += arranged.len();
        }
    }
    Ok(buffer)
}

/// Returns the type that `out` has, which is one with kernels.
fn read_rows(tensor: &Tensor, rows: Range<usize>, out: &mut Vec<u8>) -> Result<DType> {
    match Format::of(tensor.dtype) {
        Format::Quantized(dtype) if dtype != tensor.dtype => {
            let values = dequantize(&tensor.select_rows(rows.start, rows.len(), 1))?;
            *out = QTensor::quantize(&values, GgmlDType::Q8_0)?.data()?.into_owned();
            Ok(dtype)
        }
        _ => tensor.read_rows(rows, out).map(|()| tensor.dtype),
    }
}

fn arrange(dtype: DType, inputs: usize, operand: Operand, row: &[u8], out: &mut [u8]) {
    let (block_values, block_bytes) = dtype.block();
    let blocks = padded(inputs) / block_values;
    let planes = |fields, out| split_into_planes(row, fields, blocks, out);
    let widened = |fields, out| split_into_planes(&widen_multipliers(row, block_bytes), fields, blocks, out);
    match dtype {
        DType::F32 => convert(row, |bits| operand.round(f32::from_le_bytes(bits)), out),
        DType::BF16 if operand == Operand::F16 => {
            convert(row, |bits| operand.round(bf16::from_le_bytes(bits).into()), out)
        }
        DType::F16 | DType::BF16 => out[..row.len()].copy_from_slice(row),
        DType::Q8_0 => planes(&[2..34, 0..2], out),
        DType::Q4_0 => planes(&[2..18, 0..2], out),
        DType::Q5_0 => planes(&[6..22, 2..6, 0..2], out),
        DType::Q4_K => widened(&[20..148, 4..20, 0..4], out),
        DType::Q5_K => widened(&[52..180, 20..52, 4..20, 0..4], out),
        DType::Q6_K => planes(&[0..128, 128..192, 192..208, 208..210], out),
        DType::MXFP4 => planes(&[1..17, 0..1], out),
        other => unreachable!("{other:?} has become Q8_0"),
    }
}

fn convert<const N: usize>(row: &[u8], round: impl Fn([u8; N]) -> [u8; 2], out: &mut [u8]) {
    for (stored, out) in row.as_chunks().0.iter().zip(out.as_chunks_mut().0) {
        *out = round(*stored);
    }
}

/// Q4_K and Q5_K pack two 6-bit multipliers for each of eight groups into twelve bytes. Unpacking them on the
/// GPU takes as many instructions as the weights do, so they get a byte each, a group's two side by side.
fn widen_multipliers(row: &[u8], block_bytes: usize) -> Vec<u8> {
    let mut wide = Vec::with_capacity(row.len() / block_bytes * (block_bytes + WIDENING));
    for block in row.chunks_exact(block_bytes) {
        let (scales, minimums, shared) = (&block[4..8], &block[8..12], &block[12..16]);
        wide.extend(&block[..4]);
        wide.extend((0..4).flat_map(|i| [scales[i] & 0x3F, minimums[i] & 0x3F]));
        wide.extend(
            (0..4).flat_map(|i| {
                [shared[i] & 0xF | scales[i] >> 6 << 4, shared[i] >> 4 | minimums[i] >> 6 << 4]
            }),
        );
        wide.extend(&block[16..]);
    }
    wide
}

/// Puts the first of `fields` of every block side by side, then the second, and so on. Each plane has room
/// for `blocks`.
fn split_into_planes(row: &[u8], fields: &[Range<usize>], blocks: usize, mut out: &mut [u8]) {
    let block_bytes = fields.iter().map(Range::len).sum();
    for field in fields {
        let (plane, rest) = out.split_at_mut(blocks * field.len());
        for (block, out) in row.chunks_exact(block_bytes).zip(plane.chunks_exact_mut(field.len())) {
            out.copy_from_slice(&block[field.clone()]);
        }
        out = rest;
    }
}
