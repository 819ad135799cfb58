//! NEON with the dot product of Armv8.2: Graviton 2, Ampere Altra, Raspberry Pi 5 and later.
//! A vector is four registers.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::cast;
use half::{bf16, f16};

use super::{LANES, Simd, intrinsics};

#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

#[target_feature(enable = "neon,dotprod")]
#[inline(never)]
fn enter<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// Stable Rust has no intrinsic for it.
#[target_feature(enable = "neon,dotprod")]
#[inline]
fn signed_dot(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

type F32 = [float32x4_t; 4];
type I32 = [int32x4_t; 4];

macro_rules! each {
    (|$quarter:ident| $value:expr) => { each!($quarter, $value; 0 1 2 3) };
    ($quarter:ident, $value:expr; $($index:literal)*) => { [$({ let $quarter: usize = $index; $value }),*] };
}

impl Simd for Neon {
    type F32 = F32;
    type I32 = I32;

    const TILE_ROWS: usize = 4;
    const TILE_SUMS: usize = 4;
    const SIGNED_8_BIT_CODES: bool = true;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` exists only on a processor that has these instructions.
        unsafe { enter(kernel) }
    }

    intrinsics! {
        fn prefetch(address: *const u8) -> () {
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }
        fn prefetch_far(address: *const u8) -> () {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        }

        fn splat(value: f32) -> F32 { [vdupq_n_f32(value); 4] }
        fn load(values: &[f32; LANES]) -> F32 { each!(|i| vld1q_f32(values[4 * i..].as_ptr())) }
        fn load_f16(values: &[f16; LANES]) -> F32 {
            each!(|i| vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(values[4 * i..].as_ptr().cast()))))
        }
        fn load_bf16(values: &[bf16; LANES]) -> F32 {
            each!(|i| vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(values[4 * i..].as_ptr().cast()))))
        }

        fn add(a: F32, b: F32) -> F32 { each!(|i| vaddq_f32(a[i], b[i])) }
        fn sub(a: F32, b: F32) -> F32 { each!(|i| vsubq_f32(a[i], b[i])) }
        fn mul(a: F32, b: F32) -> F32 { each!(|i| vmulq_f32(a[i], b[i])) }
        fn div(a: F32, b: F32) -> F32 { each!(|i| vdivq_f32(a[i], b[i])) }
        fn mul_add(a: F32, b: F32, c: F32) -> F32 { each!(|i| vfmaq_f32(c[i], a[i], b[i])) }
        // NEON's own differ from the others' on NaN and on the sign of zero.
        fn max(a: F32, b: F32) -> F32 { each!(|i| vbslq_f32(vcgtq_f32(a[i], b[i]), a[i], b[i])) }
        fn min(a: F32, b: F32) -> F32 { each!(|i| vbslq_f32(vcltq_f32(a[i], b[i]), a[i], b[i])) }
        fn exchange(a: F32, distance: usize) -> F32 {
            match distance {
                8 | 4 => each!(|i| a[i ^ (distance / 4)]),
                2 => each!(|i| vextq_f32::<2>(a[i], a[i])),
                _ => each!(|i| vrev64q_f32(a[i])),
            }
        }

        fn round(a: F32) -> I32 { each!(|i| vcvtnq_s32_f32(a[i])) }
        fn to_float(a: I32) -> F32 { each!(|i| vcvtq_f32_s32(a[i])) }
        fn bits_as_float(a: I32) -> F32 { each!(|i| vreinterpretq_f32_s32(a[i])) }

        fn splat_int(value: i32) -> I32 { [vdupq_n_s32(value); 4] }
        fn load_bytes(bytes: &[u8; 4 * LANES]) -> I32 { each!(|i| cast(vld1q_u8(bytes[16 * i..].as_ptr()))) }
        fn load_i8(bytes: &[u8; LANES]) -> I32 {
            let bytes = vld1q_s8(bytes.as_ptr().cast());
            let [low, high] = [vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)];
            [vmovl_s16(vget_low_s16(low)), vmovl_high_s16(low), vmovl_s16(vget_low_s16(high)), vmovl_high_s16(high)]
        }
        fn to_i8(a: I32) -> [i8; LANES] {
            let [low, high]: [int8x16_t; 2] = cast(each!(|i| vmovn_s32(a[i])));
            cast(vuzp1q_s8(low, high))
        }
        fn to_i16(a: I32) -> [i16; LANES] { cast(each!(|i| vmovn_s32(a[i]))) }

        fn add_int(a: I32, b: I32) -> I32 { each!(|i| vaddq_s32(a[i], b[i])) }
        fn and(a: I32, b: I32) -> I32 { each!(|i| vandq_s32(a[i], b[i])) }
        fn xor(a: I32, b: I32) -> I32 { each!(|i| veorq_s32(a[i], b[i])) }
        fn shift_left(a: I32, bits: u32) -> I32 { each!(|i| vshlq_s32(a[i], vdupq_n_s32(bits as i32))) }
        fn shift_right(a: I32, bits: u32) -> I32 { each!(|i| cast(vshlq_u32(cast(a[i]), vdupq_n_s32(-(bits as i32))))) }
        fn look_up(table: [u8; 16], bytes: I32) -> I32 { each!(|i| cast(vqtbl1q_u8(cast(table), cast(bytes[i])))) }

        fn dot(_bits: u32, run: I32, codes: I32, inputs: I32) -> I32 { each!(|i| signed_dot(run[i], codes[i], inputs[i])) }
        fn dot_pairs(sum: I32, a: I32, b: I32) -> I32 {
            each!(|i| {
                let (a, b) = (vreinterpretq_s16_s32(a[i]), vreinterpretq_s16_s32(b[i]));
                vaddq_s32(sum[i], vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
            })
        }
    }

    #[inline(always)]
    fn to_array(self, a: F32) -> [f32; LANES] {
        cast(a)
    }

    #[inline(always)]
    fn to_int_array(self, a: I32) -> [i32; LANES] {
        cast(a)
    }
}
