//! Quantized panels: writing them, reading a row back, and multiplying them with 8-bit inputs.

use std::marker::PhantomData;

use half::f16;

use super::formats::BLOCK;
use super::inputs::InputBlock;
use super::prefetch::Ahead;
use super::simd::{LANES, Simd};
use super::tile::{STRIP_PANELS, Tile, panels_at_once, with_rows};
use crate::backend::quantized::{Codes, FLOAT_CODES, Format, LEVEL_CODES, Layout, Unpacked};

const STEPS: usize = BLOCK / 4;

/// Where the `index`th part of `size` bytes is, in the field that a [`Layout`] puts `at` some offset.
#[inline(always)]
fn field_at(at: usize, size: usize, index: usize) -> usize {
    STRIP_PANELS * at + index * size
}

/// Writes one stored row as the `output`th of `strip`.
pub fn pack_row<F: Format>(row: &[u8], output: usize, strip: &mut [u8]) {
    let layout = F::LAYOUT;
    let mut unpacked = Unpacked::default();
    let blocks = strip.chunks_exact_mut(STRIP_PANELS * layout.bytes());
    for (stored, out) in row.chunks_exact(F::DTYPE.block().1).zip(blocks) {
        F::unpack(stored, &mut unpacked);
        let mut put = |at: usize, bytes: &[u8]| {
            out[field_at(at, bytes.len(), output)..][..bytes.len()].copy_from_slice(bytes);
        };
        put(0, &unpacked.scale[..layout.scale_bytes()]);
        if layout.has_minimums {
            put(2 * LANES, &unpacked.minimum_scale);
        }
        for group in 0..layout.groups() {
            if layout.is_nested() {
                put(layout.multiplier_at(group), &[unpacked.multipliers[group]]);
            }
            if layout.has_minimum_bytes() {
                put(layout.minimum_at(group), &[unpacked.minimums[group]]);
            }
        }
        for (block, codes) in unpacked.codes[..layout.inputs].as_chunks::<BLOCK>().0.iter().enumerate() {
            let words = pack_codes(layout.bits, codes);
            for (index, word) in words[..layout.bits as usize].iter().enumerate() {
                put(layout.codes_at(block) + index * Layout::STEP_BYTES, &word.to_le_bytes());
            }
        }
    }
}

/// Codes narrower than a byte are stored as a low part and a high part.
#[inline(always)]
fn low_bits(bits: u32) -> u32 {
    if bits < 4 { 2 } else { 4 }
}

/// The word, and the bit of each of its bytes, at which `step` has its part of `width` bits.
#[inline(always)]
fn part_at(first_word: u32, width: u32, step: usize) -> (usize, u32) {
    let first_bit = step as u32 * width;
    ((first_word + first_bit / 8) as usize, first_bit % 8)
}

/// The low `bits` bits of each byte.
#[inline(always)]
fn mask(bits: u32) -> u32 {
    ((1 << bits) - 1) * 0x0101_0101
}

#[inline(always)]
fn pack_codes(bits: u32, codes: &[u8]) -> [u32; STEPS] {
    let (mut words, low) = ([0; STEPS], low_bits(bits));
    for (step, codes) in codes.as_chunks().0.iter().enumerate() {
        let codes = u32::from_le_bytes(*codes);
        if bits == 8 {
            words[step] = codes;
        } else {
            let (word, shift) = part_at(0, low, step);
            words[word] |= (codes & mask(low)) << shift;
            let (word, shift) = part_at(low, bits - low, step);
            words[word] |= (codes >> low & mask(bits - low)) << shift;
        }
    }
    words
}

/// One panel of a stored block of a strip.
struct Packed<'a, S, F> {
    simd: S,
    bytes: &'a [u8],
    panel: usize,
    format: PhantomData<F>,
}

impl<'a, S: Simd, F: Format> Packed<'a, S, F> {
    #[inline(always)]
    fn new(simd: S, bytes: &'a [u8], panel: usize) -> Self {
        Self { simd, bytes, panel, format: PhantomData }
    }

    #[inline(always)]
    fn field<const N: usize>(&self, at: usize) -> &[u8; N] {
        self.bytes[field_at(at, N, self.panel)..].first_chunk().expect("the layout lies within its block")
    }

    #[inline(always)]
    fn scaled(&self, scale_at: usize, multipliers_at: usize, nibble: u32) -> S::F32 {
        let simd = self.simd;
        let scale = simd.load_f16(&bytemuck::cast::<[u8; 2 * LANES], [f16; LANES]>(*self.field(scale_at)));
        if !F::LAYOUT.is_nested() {
            return scale;
        }
        let mut multipliers = simd.load_i8(self.field(multipliers_at));
        if F::LAYOUT.shares_multiplier_bytes() {
            multipliers = simd.and(simd.shift_right(multipliers, 4 * nibble), simd.splat_int(0xF));
        }
        simd.mul(scale, simd.to_float(multipliers))
    }

    #[inline(always)]
    fn scale(&self, group: usize) -> S::F32 {
        let simd = self.simd;
        if let Codes::Floats = F::LAYOUT.codes {
            let exponents = simd.and(simd.load_i8(self.field(0)), simd.splat_int(0xFF));
            return simd.bits_as_float(simd.shift_left(exponents, 23));
        }
        self.scaled(0, F::LAYOUT.multiplier_at(group), 0)
    }

    #[inline(always)]
    fn minimum(&self, group: usize) -> S::F32 {
        self.scaled(2 * LANES, F::LAYOUT.minimum_at(group), 1)
    }

    #[inline(always)]
    fn word(&self, block: usize, word: usize) -> S::I32 {
        self.simd.load_bytes(self.field(F::LAYOUT.codes_at(block) + word * Layout::STEP_BYTES))
    }

    /// Four codes for each lane, a byte each.
    #[inline(always)]
    fn codes(&self, block: usize, step: usize) -> S::I32 {
        let (simd, bits) = (self.simd, F::LAYOUT.bits);
        if bits == 8 {
            return self.word(block, step);
        }
        let split = low_bits(bits);
        let (word, shift) = part_at(0, split, step);
        let low =
            simd.and(simd.shift_right(self.word(block, word), shift), simd.splat_int(mask(split) as i32));
        if bits == split {
            return match F::LAYOUT.codes {
                Codes::Integers => low,
                Codes::Floats => simd.look_up(FLOAT_CODES, low),
                Codes::Levels => simd.look_up(LEVEL_CODES, low),
            };
        }
        let (word, shift) = part_at(split, bits - split, step);
        let high = match shift < split {
            true => simd.shift_left(self.word(block, word), split - shift),
            false => simd.shift_right(self.word(block, word), shift - split),
        };
        simd.xor(low, simd.and(high, simd.splat_int((mask(bits) ^ mask(split)) as i32)))
    }
}

/// The weights of the `output`th output of `strip`.
#[inline(always)]
pub fn read_row<S: Simd, F: Format>(simd: S, strip: &[u8], output: usize, out: &mut [f32]) {
    let (layout, panel, lane) = (F::LAYOUT, output / LANES, output % LANES);
    let zero = if layout.has_minimums { 0 } else { 1 << (layout.integer_bits() - 1) };
    for (bytes, out) in
        strip.chunks_exact(STRIP_PANELS * layout.bytes()).zip(out.chunks_exact_mut(layout.inputs))
    {
        let packed = Packed::<S, F>::new(simd, bytes, panel);
        for (group, out) in out.chunks_exact_mut(layout.group).enumerate() {
            let scale = simd.to_array(packed.scale(group))[lane];
            let minimum = if layout.has_minimums { simd.to_array(packed.minimum(group))[lane] } else { 0.0 };
            for (step, out) in (group * layout.group / 4..).zip(out.as_chunks_mut::<4>().0) {
                let codes = simd.to_int_array(packed.codes(step / STEPS, step % STEPS))[lane];
                for (weight, code) in out.iter_mut().zip(codes.to_le_bytes()) {
                    *weight = scale * (i32::from(code) - zero) as f32 - minimum;
                }
            }
        }
    }
}

/// Sets `out` to the products of `strip` with `rows` rows, whose blocks take turns in `inputs`.
pub fn multiply<S: Simd, F: Format>(
    simd: S,
    inputs: &[InputBlock],
    rows: usize,
    strip: &[u8],
    out: &mut Tile,
) {
    with_rows!(simd: S, rows, tile::<S, F, ROWS>(simd, inputs.as_chunks().0, strip, out));
}

#[inline(always)]
fn tile<S: Simd, F: Format, const ROWS: usize>(
    simd: S,
    inputs: &[[InputBlock; ROWS]],
    strip: &[u8],
    out: &mut Tile,
) {
    let (layout, blocks) = (F::LAYOUT, F::LAYOUT.inputs / BLOCK);
    let stored_bytes = STRIP_PANELS * layout.bytes();
    for first in (0..STRIP_PANELS).step_by(panels_at_once::<S>(ROWS)) {
        let mut sums = [[simd.splat(0.0); STRIP_PANELS]; ROWS];
        for (bytes, inputs) in strip.chunks_exact(stored_bytes).zip(inputs.chunks_exact(blocks)) {
            let packed = [Packed::new(simd, bytes, first), Packed::new(simd, bytes, 1)];
            for block in 0..blocks {
                Ahead::of(bytes).request::<S, ROWS>(
                    simd,
                    block * (stored_bytes / blocks),
                    stored_bytes / blocks,
                );
                add_group::<S, F, ROWS, 0>(simd, &packed, block, &inputs[block], &mut sums);
                if layout.group < BLOCK {
                    add_group::<S, F, ROWS, 1>(simd, &packed, block, &inputs[block], &mut sums);
                }
            }
        }
        for row in 0..ROWS {
            for panel in 0..panels_at_once::<S>(ROWS) {
                out.0[row][first + panel] = simd.to_array(sums[row][panel]);
            }
        }
    }
}

/// Repeats a statement for each value. The compiler does not unroll a body this large by itself.
macro_rules! unrolled {
    ($index:ident in $($value:literal)* => $body:expr) => { $({ let $index: usize = $value; $body })* };
}

/// Adds the products of one group of weights, the `GROUP`th of `block`. They are exact until scaled.
#[inline(always)]
fn add_group<S: Simd, F: Format, const ROWS: usize, const GROUP: usize>(
    simd: S,
    packed: &[Packed<'_, S, F>; STRIP_PANELS],
    block: usize,
    inputs: &[InputBlock; ROWS],
    sums: &mut [[S::F32; STRIP_PANELS]; ROWS],
) {
    let (Layout { group: group_size, has_minimums, .. }, bits) = (F::LAYOUT, F::LAYOUT.integer_bits());
    let (steps, signed) = (group_size / 4, bits == 8 && S::SIGNED_8_BIT_CODES);
    let run_length = S::dot_run(bits).min(steps);

    // Starting from −zero × Σ inputs saves subtracting the zero from each code.
    let mut dots = [[simd.splat_int(0); STRIP_PANELS]; ROWS];
    if !has_minimums && !signed {
        for row in 0..ROWS {
            dots[row] = [simd.splat_int(inputs[row].offset(group_size, GROUP, bits)); STRIP_PANELS];
        }
    }
    let mut runs = dots;
    unrolled!(step in 0 1 2 3 4 5 6 7 => if step / steps == GROUP {
        let mut codes = [simd.splat_int(0); STRIP_PANELS];
        for panel in 0..panels_at_once::<S>(ROWS) {
            let flip = if signed { 0x8080_8080_u32 as i32 } else { 0 };
            codes[panel] = simd.xor(packed[panel].codes(block, step), simd.splat_int(flip));
        }
        for row in 0..ROWS {
            let input = simd.splat_int(inputs[row].steps[step]);
            for panel in 0..panels_at_once::<S>(ROWS) {
                let (dot, run) = (&mut dots[row][panel], &mut runs[row][panel]);
                if step.is_multiple_of(run_length) {
                    *run = simd.dot_open(bits, *dot);
                }
                *run = simd.dot(bits, *run, codes[panel], input);
                if (step + 1).is_multiple_of(run_length) {
                    *dot = simd.dot_close(bits, *dot, *run);
                }
            }
        }
    });

    let group = block * (BLOCK / group_size) + GROUP;
    unrolled!(panel in 0 1 => if panel < panels_at_once::<S>(ROWS) {
        let scale = packed[panel].scale(group);
        let minimum = if has_minimums { packed[panel].minimum(group) } else { scale };
        for row in 0..ROWS {
            let mut product = simd.mul(simd.to_float(dots[row][panel]), scale);
            if has_minimums {
                let negated_sum = simd.splat(inputs[row].negated_sum(group_size, GROUP));
                product = simd.mul_add(minimum, negated_sum, product);
            }
            sums[row][panel] = simd.mul_add(product, simd.splat(inputs[row].scale), sums[row][panel]);
        }
    });
}
