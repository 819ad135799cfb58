//! Panels of F16 and BF16 weights, which are held and multiplied as i16.
//!
//! The scale of a group of weights is a power of two, which leaves all but the smallest few BF16 exact. Inputs
//! have a scale for each shorter run, so that an outlier coarsens few others.

use super::pairs::{self, Pair, Step};
use super::prefetch::Ahead;
use super::simd::{Element, LANES, Simd};
use super::tile::{STRIP, STRIP_PANELS, Tile, with_rows};

/// The weights that share a scale. A row's last group may have fewer.
pub const GROUP: usize = 256;
/// The inputs that share a scale, and whose products are summed as integers.
pub const RUN: usize = 64;
/// In a strip, each group's codes follow one step that holds its scales.
const GROUP_STEPS: usize = 1 + GROUP / 2;

type Scales = [[f32; LANES]; STRIP_PANELS];

/// Rows of inputs, whose codes start `stride` apart and which have `runs` scales each.
#[derive(Clone, Copy)]
pub struct Narrowed<'a> {
    pub codes: &'a [Pair],
    pub stride: usize,
    pub scales: &'a [f32],
    pub runs: usize,
}

pub fn strip_bytes(inputs: usize) -> usize {
    (inputs.div_ceil(GROUP) + inputs.div_ceil(2)) * size_of::<Step>()
}

#[inline(always)]
pub fn narrow_row<S: Simd>(simd: S, values: &[f32], codes: &mut [Pair], scales: &mut [f32]) {
    for ((values, codes), scale) in values.chunks(RUN).zip(codes.chunks_mut(RUN / 2)).zip(scales) {
        *scale = pairs::narrow_by_length(simd, values, codes);
    }
}

/// Writes one stored row as the `output`th of `strip`.
#[inline(always)]
pub fn pack_row<S: Simd, E: Element>(simd: S, row: &[u8], output: usize, strip: &mut [u8]) {
    let groups = bytemuck::cast_slice_mut::<_, [Pair; STRIP]>(strip).chunks_mut(GROUP_STEPS);
    let (mut values, mut codes) = ([[0.0; LANES]; GROUP / LANES], [[0; 2]; GROUP / 2]);
    for (stored, steps) in row.chunks(size_of::<[E; GROUP]>()).zip(groups) {
        let mut halves = [[E::zeroed(); LANES]; GROUP / LANES];
        bytemuck::bytes_of_mut(&mut halves)[..stored.len()].copy_from_slice(stored);
        for (values, halves) in values.iter_mut().zip(&halves) {
            *values = simd.to_array(E::load(simd, halves));
        }
        let mut scale = 0.0_f32;
        for run in values.as_flattened().as_chunks::<RUN>().0 {
            scale = scale.max(next_power_of_two(pairs::scale_by_length(simd, run)));
        }
        pairs::narrow_all(simd, values.as_flattened(), scale, &mut codes);
        steps[0][output] = bytemuck::cast(scale);
        steps[1..].iter_mut().zip(codes).for_each(|(step, pair)| step[output] = pair);
    }
}

fn next_power_of_two(value: f32) -> f32 {
    const FRACTION: u32 = (1 << (f32::MANTISSA_DIGITS - 1)) - 1;
    f32::from_bits((value.to_bits() + FRACTION) & !FRACTION)
}

/// The weights of the `output`th output of `strip`.
pub fn read_row(strip: &[u8], output: usize, out: &mut [f32]) {
    let groups = bytemuck::cast_slice::<_, [Pair; STRIP]>(strip).chunks(GROUP_STEPS);
    for (steps, out) in groups.zip(out.chunks_mut(GROUP)) {
        let scale: f32 = bytemuck::cast(steps[0][output]);
        let codes = steps[1..].iter().flat_map(|step| step[output]);
        out.iter_mut().zip(codes).for_each(|(weight, code)| *weight = scale * f32::from(code));
    }
}

/// Sets `out` to the products of `strip` with `rows` rows.
pub fn multiply<S: Simd>(simd: S, inputs: Narrowed<'_>, rows: usize, strip: &[u8], out: &mut Tile) {
    with_rows!(simd: S, rows, tile::<S, ROWS>(simd, inputs, bytemuck::cast_slice(strip), out));
}

#[inline(always)]
fn tile<S: Simd, const ROWS: usize>(simd: S, inputs: Narrowed<'_>, strip: &[Step], out: &mut Tile) {
    let mut sums = [[simd.splat(0.0); STRIP_PANELS]; ROWS];
    for (group, steps) in strip.chunks(GROUP_STEPS).enumerate() {
        let scales: &Scales = bytemuck::from_bytes(bytemuck::bytes_of(&steps[0]));
        Ahead::of(steps).request::<S, ROWS>(simd, 0, size_of::<Step>());
        for (run, codes) in (group * GROUP / RUN..).zip(steps[1..].chunks(RUN / 2)) {
            let (first, ahead) = (&inputs.codes[run * RUN / 2..], Ahead::of(codes));
            let dots = pairs::multiply::<S, ROWS>(simd, first, inputs.stride, codes, ahead);
            for row in 0..ROWS {
                let input_scale = simd.splat(inputs.scales[row * inputs.runs + run]);
                for panel in 0..STRIP_PANELS {
                    let product = simd.mul(dots[row][panel], simd.load(&scales[panel]));
                    sums[row][panel] = simd.mul_add(product, input_scale, sums[row][panel]);
                }
            }
        }
    }
    for row in 0..ROWS {
        for panel in 0..STRIP_PANELS {
            out.0[row][panel] = simd.to_array(sums[row][panel]);
        }
    }
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::super::simd::Portable;
    use super::*;

    #[test]
    fn products_and_rows_are_close_at_any_width_and_beside_an_outlier() {
        for width in [1, 21, GROUP, 2 * GROUP + 65] {
            let wave = |pace: f32| (1..=width).map(move |at| (at as f32 * pace).sin());
            let weights = Vec::from_iter(wave(1.7).map(|value| bf16::from_f32(0.02 * value)));
            let mut inputs = Vec::from_iter(wave(0.9));
            inputs[width - 1] = -3000.0;

            let mut steps = vec![Step::default(); strip_bytes(width) / size_of::<Step>()];
            let strip = bytemuck::cast_slice_mut(&mut steps);
            pack_row::<_, bf16>(Portable, bytemuck::cast_slice(&weights), LANES + 3, strip);
            let mut read = vec![0.0; width];
            read_row(strip, LANES + 3, &mut read);
            for (read, weight) in read.iter().zip(weights.iter().map(|weight| weight.to_f32())) {
                assert!((read - weight).abs() <= if weight.abs() > 1e-3 { 0.0 } else { 4e-6 });
            }

            let (mut codes, mut scales) = (vec![[0; 2]; width.div_ceil(2)], vec![0.0; width.div_ceil(RUN)]);
            narrow_row(Portable, &inputs, &mut codes, &mut scales);
            let mut tile = Tile::default();
            multiply(
                Portable,
                Narrowed { codes: &codes, stride: 0, scales: &scales, runs: 0 },
                1,
                strip,
                &mut tile,
            );
            let exact: f32 = weights.iter().zip(&inputs).map(|(weight, input)| weight.to_f32() * input).sum();
            assert!((tile.0[0][1][3] - exact).abs() < 0.01, "{} for {exact} at {width}", tile.0[0][1][3]);
        }
    }
}
