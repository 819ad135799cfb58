//! Plain arrays, for any processor. This is also the definition that the others are tested against.

use std::array::from_fn;

use half::{bf16, f16};

use super::{LANES, Simd};

#[derive(Clone, Copy)]
pub struct Portable;

type F32 = [f32; LANES];
type I32 = [i32; LANES];

macro_rules! lanewise {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty { |$lane:pat_param| $value:expr })*) => {$(
        #[inline]
        fn $name(self, $($argument: $type),*) -> $result {
            from_fn(|$lane| $value)
        }
    )*};
}

impl Simd for Portable {
    type F32 = F32;
    type I32 = I32;

    const TILE_ROWS: usize = 2;
    const TILE_SUMS: usize = 2;
    const SIGNED_8_BIT_CODES: bool = false;

    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    fn prefetch(self, _address: *const u8) {}
    fn prefetch_far(self, _address: *const u8) {}

    lanewise! {
        fn splat(value: f32) -> F32 { |_| value }
        fn load(values: &F32) -> F32 { |i| values[i] }
        fn load_f16(values: &[f16; LANES]) -> F32 { |i| values[i].to_f32() }
        fn load_bf16(values: &[bf16; LANES]) -> F32 { |i| values[i].to_f32() }
        fn to_array(a: F32) -> F32 { |i| a[i] }

        fn add(a: F32, b: F32) -> F32 { |i| a[i] + b[i] }
        fn sub(a: F32, b: F32) -> F32 { |i| a[i] - b[i] }
        fn mul(a: F32, b: F32) -> F32 { |i| a[i] * b[i] }
        fn div(a: F32, b: F32) -> F32 { |i| a[i] / b[i] }
        fn mul_add(a: F32, b: F32, c: F32) -> F32 { |i| a[i].mul_add(b[i], c[i]) }
        fn max(a: F32, b: F32) -> F32 { |i| if a[i] > b[i] { a[i] } else { b[i] } }
        fn min(a: F32, b: F32) -> F32 { |i| if a[i] < b[i] { a[i] } else { b[i] } }
        fn exchange(a: F32, distance: usize) -> F32 { |i| a[i ^ distance] }

        fn round(a: F32) -> I32 { |i| a[i].round_ties_even() as i32 }
        fn to_float(a: I32) -> F32 { |i| a[i] as f32 }
        fn bits_as_float(a: I32) -> F32 { |i| f32::from_bits(a[i] as u32) }

        fn splat_int(value: i32) -> I32 { |_| value }
        fn load_bytes(bytes: &[u8; 4 * LANES]) -> I32 { |i| i32::from_le_bytes(bytes.as_chunks().0[i]) }
        fn load_i8(bytes: &[u8; LANES]) -> I32 { |i| i32::from(bytes[i] as i8) }
        fn to_int_array(a: I32) -> I32 { |i| a[i] }
        fn to_i8(a: I32) -> [i8; LANES] { |i| a[i] as i8 }
        fn to_i16(a: I32) -> [i16; LANES] { |i| a[i] as i16 }

        fn add_int(a: I32, b: I32) -> I32 { |i| a[i].wrapping_add(b[i]) }
        fn and(a: I32, b: I32) -> I32 { |i| a[i] & b[i] }
        fn xor(a: I32, b: I32) -> I32 { |i| a[i] ^ b[i] }
        fn shift_left(a: I32, bits: u32) -> I32 { |i| a[i] << bits }
        fn shift_right(a: I32, bits: u32) -> I32 { |i| (a[i] as u32 >> bits) as i32 }
        fn look_up(table: [u8; 16], bytes: I32) -> I32 {
            |i| i32::from_le_bytes(bytes[i].to_le_bytes().map(|byte| table[usize::from(byte & 0xF)]))
        }
        fn dot_pairs(sum: I32, a: I32, b: I32) -> I32 { |i| sum[i].wrapping_add(dot_pair(a[i], b[i])) }
        fn dot(_bits: u32, run: I32, codes: I32, inputs: I32) -> I32 { |i| run[i] + dot(codes[i], inputs[i]) }
    }
}

#[inline(always)]
fn dot_pair(a: i32, b: i32) -> i32 {
    (i32::from(a as i16) * i32::from(b as i16)).wrapping_add((a >> 16) * (b >> 16))
}

#[inline(always)]
fn dot(codes: i32, inputs: i32) -> i32 {
    let product = |shift: u32| i32::from((codes >> shift) as u8) * i32::from((inputs >> shift) as i8);
    product(0) + product(8) + product(16) + product(24)
}
