//! Weights of any type, as f32. candle knows most of the types.

use candle_core::Tensor;
use candle_core::quantized::GgmlDType;
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use half::f16;

use super::DEVICE;
use crate::Result;
use crate::files::{self, DType, IQ4_LEVELS};

pub fn dequantize(tensor: &files::Tensor) -> Result<Tensor> {
    let bytes = tensor.read_bytes()?;
    let shaped = |values: Vec<f32>| Ok(Tensor::from_vec(values, &tensor.shape[..], DEVICE)?);
    let dtype = match tensor.dtype {
        DType::F32 => GgmlDType::F32,
        DType::F16 => GgmlDType::F16,
        DType::BF16 => GgmlDType::BF16,
        DType::Q8_0 => GgmlDType::Q8_0,
        DType::Q4_0 => GgmlDType::Q4_0,
        DType::Q5_0 => GgmlDType::Q5_0,
        DType::Q4_1 => GgmlDType::Q4_1,
        DType::Q5_1 => GgmlDType::Q5_1,
        DType::Q2_K => GgmlDType::Q2K,
        DType::Q3_K => GgmlDType::Q3K,
        DType::Q4_K => GgmlDType::Q4K,
        DType::Q5_K => GgmlDType::Q5K,
        DType::Q6_K => GgmlDType::Q6K,
        DType::IQ4_NL => return shaped(bytes.as_chunks().0.iter().flat_map(iq4_nl_values).collect()),
        DType::IQ4_XS => return shaped(bytes.as_chunks().0.iter().flat_map(iq4_xs_values).collect()),
        DType::MXFP4 => return shaped(bytes.as_chunks().0.iter().flat_map(mxfp4_values).collect()),
    };
    Ok(qtensor_from_ggml(dtype, &bytes, tensor.shape.clone(), DEVICE)?.dequantize(DEVICE)?)
}

/// A shared power of two times floats of a sign, two bits of exponent and one of mantissa.
fn mxfp4_values([exponent, codes @ ..]: &[u8; 17]) -> impl Iterator<Item = f32> {
    nibbles(codes).map(|code| {
        let fraction = f32::from(code & 1) / 2.0;
        let size = match i32::from(code >> 1 & 3) {
            0 => fraction,
            own => (1.0 + fraction) * 2f32.powi(own - 1),
        };
        (if code < 8 { size } else { -size }) * 2f32.powi(i32::from(*exponent) - 127)
    })
}

fn nibbles(pairs: &[u8]) -> impl Iterator<Item = u8> {
    pairs.iter().map(|pair| pair & 0xF).chain(pairs.iter().map(|pair| pair >> 4))
}

fn levels(scale: f32, codes: &[u8]) -> impl Iterator<Item = f32> {
    nibbles(codes).map(move |code| scale * f32::from(IQ4_LEVELS[usize::from(code)]))
}

fn iq4_nl_values([low, high, codes @ ..]: &[u8; 18]) -> impl Iterator<Item = f32> {
    levels(f16::from_le_bytes([*low, *high]).into(), codes)
}

/// Each 32 values have a multiplier of six bits, whose top two are stored apart.
fn iq4_xs_values(block: &[u8; 136]) -> impl Iterator<Item = f32> {
    let word = u64::from_le_bytes(block.as_chunks().0[0]);
    let (scale, tops, bottoms) = (f32::from(f16::from_bits(word as u16)), word >> 16, word >> 32);
    block[8..].chunks(16).enumerate().flat_map(move |(group, codes)| {
        let multiplier = 16 * (tops >> (2 * group) & 3) + (bottoms >> (4 * group) & 15);
        levels(scale * (multiplier as f32 - 32.0), codes)
    })
}
