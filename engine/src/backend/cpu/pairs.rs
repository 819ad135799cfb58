//! The arithmetic of attention and of 16-bit weights: products of i16, two to a lane, which AVX-512 does at
//! twice the rate of f32.
//!
//! Sums are exact in i32, because each side is scaled so that none can overflow.

use super::prefetch::Ahead;
use super::simd::{LANES, Simd};
use super::tile::{STRIP_PANELS, panels_at_once};
use crate::PAGE_TOKENS;

pub type Pair = [i16; 2];
/// Two consecutive inputs of each of a strip's outputs.
pub type Step = [[Pair; LANES]; STRIP_PANELS];

/// The product of two vectors this long is within i32, with room for their rounding.
const MAX_LENGTH: f32 = 46_000.0;
/// Likewise that of any i16 with weights that sum to this, none of which then overflows either.
const MAX_SUM: f32 = 32_760.0;
/// Keeps the inverse of a scale finite.
const FLOOR: f32 = 1e-30;

/// The products of `strip` with rows that start `stride` apart.
#[inline(always)]
pub fn multiply<S: Simd, const ROWS: usize>(
    simd: S,
    inputs: &[Pair],
    stride: usize,
    strip: &[Step],
    ahead: Ahead,
) -> [[S::F32; STRIP_PANELS]; ROWS] {
    assert!((ROWS - 1) * stride + strip.len() <= inputs.len());
    let mut products = [[simd.splat(0.0); STRIP_PANELS]; ROWS];
    for first in (0..STRIP_PANELS).step_by(panels_at_once::<S>(ROWS)) {
        let mut sums = [[simd.splat_int(0); STRIP_PANELS]; ROWS];
        for (step, panels) in strip.iter().enumerate() {
            let mut stored = [simd.splat_int(0); STRIP_PANELS];
            for panel in 0..panels_at_once::<S>(ROWS) {
                ahead.request::<S, ROWS>(simd, 64 * (STRIP_PANELS * step + first + panel), 64);
                stored[panel] = simd.load_bytes(bytemuck::cast_ref(&panels[first + panel]));
            }
            for row in 0..ROWS {
                // SAFETY: in bounds by the assertion above.
                let input =
                    simd.splat_int(bytemuck::cast(unsafe { *inputs.get_unchecked(row * stride + step) }));
                for panel in 0..panels_at_once::<S>(ROWS) {
                    sums[row][panel] = simd.dot_pairs(sums[row][panel], stored[panel], input);
                }
            }
        }
        for row in 0..ROWS {
            for panel in 0..panels_at_once::<S>(ROWS) {
                products[row][first + panel] = simd.to_float(sums[row][panel]);
            }
        }
    }
    products
}

/// For a value. The ceiling keeps a masked token's weight at zero rather than NaN.
#[inline(always)]
pub fn scale_by_largest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut largest = simd.splat(FLOOR);
    for values in values.chunks(LANES) {
        let values = simd.load_padded(values);
        largest = simd.max(simd.max(values, simd.sub(simd.splat(0.0), values)), largest);
    }
    simd.max_lane(largest).min(f32::MAX) / f32::from(i16::MAX)
}

/// For both sides of a product: a query and a key, or inputs and weights.
#[inline(always)]
pub fn scale_by_length<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut squares = simd.splat(0.0);
    for values in values.chunks(LANES) {
        squares = simd.mul_add(simd.load_padded(values), simd.load_padded(values), squares);
    }
    scale_by_largest(simd, values).max(simd.sum_lanes(squares).sqrt() / MAX_LENGTH)
}

/// Up to sixteen values, and zeros after them.
#[inline(always)]
pub fn narrow<S: Simd>(simd: S, values: &[f32], scale: f32) -> [i16; LANES] {
    simd.to_i16(simd.round(simd.mul(simd.load_padded(values), simd.splat(1.0 / scale))))
}

/// Returns the scale.
#[inline(always)]
pub fn narrow_by_length<S: Simd>(simd: S, values: &[f32], out: &mut [Pair]) -> f32 {
    let scale = scale_by_length(simd, values);
    narrow_all(simd, values, scale, out);
    scale
}

#[inline(always)]
pub fn narrow_all<S: Simd>(simd: S, values: &[f32], scale: f32, out: &mut [Pair]) {
    for (values, out) in values.chunks(LANES).zip(out.as_flattened_mut().chunks_mut(LANES)) {
        let codes = narrow(simd, values, scale);
        match out.first_chunk_mut() {
            Some(whole) => *whole = codes,
            None => out.copy_from_slice(&codes[..out.len()]),
        }
    }
}

/// The weights of a page's values, none of which is negative.
pub type Weights = [[f32; LANES]; PAGE_TOKENS / LANES];

#[inline(always)]
pub fn scale_by_sum<S: Simd>(simd: S, weights: &Weights) -> f32 {
    let low = simd.add(simd.load(&weights[0]), simd.load(&weights[1]));
    let high = simd.add(simd.load(&weights[2]), simd.load(&weights[3]));
    simd.sum_lanes(simd.add(low, high)).max(FLOOR) * (1.0 / MAX_SUM)
}

#[inline(always)]
pub fn narrow_weights<S: Simd>(simd: S, weights: &Weights, scale: f32, out: &mut [i16; PAGE_TOKENS]) {
    for (weights, out) in weights.iter().zip(out.as_chunks_mut().0) {
        *out = narrow(simd, weights, scale);
    }
}

#[cfg(test)]
mod tests {
    use super::super::simd::Portable;
    use super::*;

    /// Of `inputs` with a strip whose every output has the codes `stored`.
    fn product(inputs: &[Pair], stored: &[Pair]) -> f32 {
        let strip = Vec::from_iter(stored.iter().map(|&pair| [[pair; LANES]; STRIP_PANELS]));
        multiply::<_, 1>(Portable, inputs, 0, &strip, Ahead::of(&strip))[0][0][0]
    }

    #[test]
    fn a_query_equal_to_its_key_does_not_overflow() {
        let spike = Vec::from_iter((0..64).map(|at| if at == 5 { -90.0 } else { 0.0 }));
        for values in [vec![3.0; 512], vec![-7.0; 2], vec![0.5; 21], spike] {
            let mut codes = vec![[0; 2]; values.len().div_ceil(2)];
            let scale = narrow_by_length(Portable, &values, &mut codes);
            let exact = values.iter().map(|value| value * value).sum::<f32>();
            assert!((product(&codes, &codes) * scale * scale / exact - 1.0).abs() < 1e-3, "{values:?}");
        }
    }

    #[test]
    fn even_or_lone_weights_on_the_largest_values_do_not_overflow() {
        let mut lone = [[0.0; LANES]; 4];
        lone[2][3] = 64.0;
        for weights in [[[1.0; LANES]; 4], lone] {
            let mut codes = [0; PAGE_TOKENS];
            let scale = scale_by_sum(Portable, &weights);
            narrow_weights(Portable, &weights, scale, &mut codes);
            let sum = product(codes.as_chunks().0, &[[-i16::MAX; 2]; PAGE_TOKENS / 2]) * scale;
            assert!((sum / (-64.0 * f32::from(i16::MAX)) - 1.0).abs() < 1e-3);
        }
    }
}
