//! Each quantized type's [`Format`]: where in a stored block its scales and codes lie.

use std::array::from_fn;

use super::{Codes, Format, Layout, Unpacked};
use crate::files::DType;

const fn flat(bits: u32) -> Layout {
    Layout { bits, inputs: 32, group: 32, has_minimums: false, codes: Codes::Integers }
}

pub struct Q8;
pub struct Q4;
pub struct Q5;
pub struct Q4Offset;
pub struct Q5Offset;
pub struct Q2K;
pub struct Q3K;
pub struct Q4K;
pub struct Q5K;
pub struct Q6K;
pub struct Iq4;
pub struct Iq4Nested;
pub struct Mxfp4;

impl Format for Q8 {
    const DTYPE: DType = DType::Q8_0;
    const LAYOUT: Layout = flat(8);

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[..2]);
        out.codes.iter_mut().zip(&block[2..34]).for_each(|(code, signed)| *code = signed ^ 0x80);
    }
}

impl Format for Q4 {
    const DTYPE: DType = DType::Q4_0;
    const LAYOUT: Layout = flat(4);

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[..2]);
        split_nibbles(&block[2..18], &mut out.codes);
    }
}

impl Format for Q5 {
    const DTYPE: DType = DType::Q5_0;
    const LAYOUT: Layout = flat(5);

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[..2]);
        five_bits(&block[2..22], &mut out.codes);
    }
}

impl Format for Q4Offset {
    const DTYPE: DType = DType::Q4_1;
    const LAYOUT: Layout = Layout { has_minimums: true, ..flat(4) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        scale_and_offset(block, out);
        split_nibbles(&block[4..20], &mut out.codes);
    }
}

impl Format for Q5Offset {
    const DTYPE: DType = DType::Q5_1;
    const LAYOUT: Layout = Layout { has_minimums: true, ..flat(5) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        scale_and_offset(block, out);
        five_bits(&block[4..24], &mut out.codes);
    }
}

impl Format for Q2K {
    const DTYPE: DType = DType::Q2_K;
    const LAYOUT: Layout = Layout { inputs: 256, group: 16, has_minimums: true, ..flat(2) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[80..82]);
        out.minimum_scale.copy_from_slice(&block[82..84]);
        out.multipliers.copy_from_slice(&block[..16]);
        two_bits(&block[16..80], &mut out.codes);
    }
}

impl Format for Q3K {
    const DTYPE: DType = DType::Q3_K;
    const LAYOUT: Layout = Layout { inputs: 256, group: 16, ..flat(3) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[108..110]);
        split_nibbles(&block[96..104], &mut out.multipliers);
        for (group, multiplier) in out.multipliers.iter_mut().enumerate() {
            let high = block[104 + group % 4] >> (group / 4 * 2) & 3;
            *multiplier = (*multiplier | high << 4).wrapping_sub(32);
        }
        two_bits(&block[32..96], &mut out.codes);
        add_top_bits(&block[..32], 2, &mut out.codes);
    }
}

impl Format for Q4K {
    const DTYPE: DType = DType::Q4_K;
    const LAYOUT: Layout = Layout { inputs: 256, has_minimums: true, ..flat(4) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        unpack_with_minimums(&block[..16], &block[16..144], out);
    }
}

impl Format for Q5K {
    const DTYPE: DType = DType::Q5_K;
    const LAYOUT: Layout = Layout { bits: 5, ..Q4K::LAYOUT };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        unpack_with_minimums(&block[..16], &block[48..176], out);
        add_top_bits(&block[16..48], 4, &mut out.codes);
    }
}

impl Format for Q6K {
    const DTYPE: DType = DType::Q6_K;
    const LAYOUT: Layout = Layout { inputs: 256, group: 16, ..flat(6) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[208..210]);
        out.multipliers.copy_from_slice(&block[192..208]);
        for (half, codes) in out.codes.as_chunks_mut::<128>().0.iter_mut().enumerate() {
            split_nibbles(&block[64 * half..][..64], codes);
            for (quarter, codes) in codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
                let high = &block[128 + 32 * half..][..32];
                codes.iter_mut().zip(high).for_each(|(code, high)| *code |= (high >> (2 * quarter) & 3) << 4);
            }
        }
    }
}

impl Format for Iq4 {
    const DTYPE: DType = DType::IQ4_NL;
    const LAYOUT: Layout = Layout { codes: Codes::Levels, ..flat(4) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        Q4::unpack(block, out);
    }
}

impl Format for Iq4Nested {
    const DTYPE: DType = DType::IQ4_XS;
    const LAYOUT: Layout = Layout { inputs: 256, ..Iq4::LAYOUT };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        out.scale.copy_from_slice(&block[..2]);
        for (group, codes) in out.codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            let low = block[4 + group / 2] >> (group % 2 * 4) & 0xF;
            let high = block[2 + group / 4] >> (group % 4 * 2) & 3;
            out.multipliers[group] = (low | high << 4).wrapping_sub(32);
            split_nibbles(&block[8 + 16 * group..][..16], codes);
        }
    }
}

impl Format for Mxfp4 {
    const DTYPE: DType = DType::MXFP4;
    const LAYOUT: Layout = Layout { codes: Codes::Floats, ..flat(4) };

    fn unpack(block: &[u8], out: &mut Unpacked) {
        // Halved, as the codes are doubled. The two smallest scales, below 10⁻³⁷, become zero.
        out.scale[0] = block[0].saturating_sub(1);
        split_nibbles(&block[1..17], &mut out.codes);
    }
}

/// All the low nibbles, then all the high ones.
#[inline(always)]
fn split_nibbles(packed: &[u8], codes: &mut [u8]) {
    let (low, high) = codes.split_at_mut(packed.len());
    for ((low, high), byte) in low.iter_mut().zip(high).zip(packed) {
        (*low, *high) = (byte & 0xF, byte >> 4);
    }
}

/// Thirty-two top bits, then the nibbles.
#[inline(always)]
fn five_bits(packed: &[u8], codes: &mut [u8]) {
    split_nibbles(&packed[4..], codes);
    for (index, code) in codes[..32].iter_mut().enumerate() {
        *code |= (packed[index / 8] >> (index % 8) & 1) << 4;
    }
}

/// Each 32 bytes hold four runs of 32 codes.
#[inline(always)]
fn two_bits(packed: &[u8], codes: &mut [u8; 256]) {
    for (run, codes) in codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        codes
            .iter_mut()
            .zip(&packed[run / 4 * 32..])
            .for_each(|(code, byte)| *code = byte >> (run % 4 * 2) & 3);
    }
}

/// The 32 bytes of `packed` hold one more bit of eight runs of 32 codes.
#[inline(always)]
fn add_top_bits(packed: &[u8], bit: u32, codes: &mut [u8; 256]) {
    for (run, codes) in codes.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        codes.iter_mut().zip(packed).for_each(|(code, byte)| *code |= (byte >> run & 1) << bit);
    }
}

/// The offset is added where a minimum is subtracted, so its sign is flipped.
#[inline(always)]
fn scale_and_offset(block: &[u8], out: &mut Unpacked) {
    (out.scale, out.minimum_scale) = ([block[0], block[1]], [block[2], block[3] ^ 0x80]);
}

/// What Q4_K and Q5_K share: two f16, sixteen 6-bit multipliers in twelve bytes, and the low nibbles.
#[inline(always)]
fn unpack_with_minimums(header: &[u8], nibbles: &[u8], out: &mut Unpacked) {
    out.scale.copy_from_slice(&header[..2]);
    out.minimum_scale.copy_from_slice(&header[2..4]);
    let six_bits = |own: &[u8], shift: u32| -> [u8; 8] {
        from_fn(|group| match group {
            0..4 => own[group] & 0x3F,
            _ => (header[8 + group] >> shift & 0xF) | (own[group - 4] >> 6) << 4,
        })
    };
    out.multipliers[..8].copy_from_slice(&six_bits(&header[4..8], 0));
    out.minimums = six_bits(&header[8..12], 4);
    for (packed, codes) in nibbles.as_chunks::<32>().0.iter().zip(out.codes.as_chunks_mut::<64>().0) {
        split_nibbles(packed, codes);
    }
}
