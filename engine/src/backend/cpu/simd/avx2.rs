//! AVX2 with FMA and F16C. A vector is two registers.

use std::arch::x86_64::*;

use half::{bf16, f16};

use super::{LANES, Simd, align_stack, intrinsics};

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
#[inline(never)]
fn enter<R>(kernel: impl FnOnce() -> R) -> R {
    align_stack();
    kernel()
}

type F32 = [__m256; 2];
type I32 = [__m256i; 2];

macro_rules! both {
    (|$half:ident| $value:expr) => {
        [
            {
                let $half = 0;
                $value
            },
            {
                let $half = 1;
                $value
            },
        ]
    };
}

impl Simd for Avx2 {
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

    /// Narrow codes are summed in 16 bits, two products a call, for as long as that cannot overflow.
    #[inline(always)]
    fn dot_run(bits: u32) -> usize {
        if bits == 8 { usize::MAX } else { 1 << (7 - bits) }
    }

    intrinsics! {
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_far(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }

        fn splat(value: f32) -> F32 { [_mm256_set1_ps(value); 2] }
        fn load(values: &[f32; LANES]) -> F32 { both!(|i| _mm256_loadu_ps(values[8 * i..].as_ptr())) }
        fn load_f16(values: &[f16; LANES]) -> F32 {
            both!(|i| _mm256_cvtph_ps(_mm_loadu_si128(values[8 * i..].as_ptr().cast())))
        }
        fn load_bf16(values: &[bf16; LANES]) -> F32 {
            let widened = both!(|i| _mm256_cvtepu16_epi32(_mm_loadu_si128(values[8 * i..].as_ptr().cast())));
            both!(|i| _mm256_castsi256_ps(_mm256_slli_epi32::<16>(widened[i])))
        }

        fn add(a: F32, b: F32) -> F32 { both!(|i| _mm256_add_ps(a[i], b[i])) }
        fn sub(a: F32, b: F32) -> F32 { both!(|i| _mm256_sub_ps(a[i], b[i])) }
        fn mul(a: F32, b: F32) -> F32 { both!(|i| _mm256_mul_ps(a[i], b[i])) }
        fn div(a: F32, b: F32) -> F32 { both!(|i| _mm256_div_ps(a[i], b[i])) }
        fn mul_add(a: F32, b: F32, c: F32) -> F32 { both!(|i| _mm256_fmadd_ps(a[i], b[i], c[i])) }
        fn max(a: F32, b: F32) -> F32 { both!(|i| _mm256_max_ps(a[i], b[i])) }
        fn min(a: F32, b: F32) -> F32 { both!(|i| _mm256_min_ps(a[i], b[i])) }
        fn exchange(a: F32, distance: usize) -> F32 {
            match distance {
                8 => [a[1], a[0]],
                4 => both!(|i| _mm256_permute2f128_ps::<1>(a[i], a[i])),
                2 => both!(|i| _mm256_permute_ps::<0b01_00_11_10>(a[i])),
                _ => both!(|i| _mm256_permute_ps::<0b10_11_00_01>(a[i])),
            }
        }

        fn round(a: F32) -> I32 { both!(|i| _mm256_cvtps_epi32(a[i])) }
        fn to_float(a: I32) -> F32 { both!(|i| _mm256_cvtepi32_ps(a[i])) }
        fn bits_as_float(a: I32) -> F32 { both!(|i| _mm256_castsi256_ps(a[i])) }

        fn splat_int(value: i32) -> I32 { [_mm256_set1_epi32(value); 2] }
        fn load_bytes(bytes: &[u8; 4 * LANES]) -> I32 {
            both!(|i| _mm256_loadu_si256(bytes[32 * i..].as_ptr().cast()))
        }
        fn load_i8(bytes: &[u8; LANES]) -> I32 {
            both!(|i| _mm256_cvtepi8_epi32(_mm_loadl_epi64(bytes[8 * i..].as_ptr().cast())))
        }

        fn to_i8(a: I32) -> [i8; LANES] {
            let words = both!(|i| _mm_packs_epi32(_mm256_castsi256_si128(a[i]), _mm256_extracti128_si256::<1>(a[i])));
            bytemuck::cast(_mm_packs_epi16(words[0], words[1]))
        }

        fn to_i16(a: I32) -> [i16; LANES] {
            bytemuck::cast(_mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi32(a[0], a[1])))
        }

        fn add_int(a: I32, b: I32) -> I32 { both!(|i| _mm256_add_epi32(a[i], b[i])) }
        fn and(a: I32, b: I32) -> I32 { both!(|i| _mm256_and_si256(a[i], b[i])) }
        fn xor(a: I32, b: I32) -> I32 { both!(|i| _mm256_xor_si256(a[i], b[i])) }
        fn shift_left(a: I32, bits: u32) -> I32 { both!(|i| _mm256_sllv_epi32(a[i], _mm256_set1_epi32(bits as i32))) }
        fn shift_right(a: I32, bits: u32) -> I32 { both!(|i| _mm256_srlv_epi32(a[i], _mm256_set1_epi32(bits as i32))) }
        fn look_up(table: [u8; 16], bytes: I32) -> I32 { both!(|i| _mm256_shuffle_epi8(bytemuck::cast([table; 2]), bytes[i])) }

        fn dot_pairs(sum: I32, a: I32, b: I32) -> I32 { both!(|i| _mm256_add_epi32(sum[i], _mm256_madd_epi16(a[i], b[i]))) }
        fn dot_open(bits: u32, total: I32) -> I32 { if bits == 8 { total } else { [_mm256_setzero_si256(); 2] } }
        fn dot(bits: u32, run: I32, codes: I32, inputs: I32) -> I32 {
            if bits == 8 {
                // Moving the codes' signs to the inputs keeps each pair of products within 16 bits.
                let signed = both!(|i| _mm256_sign_epi8(inputs[i], codes[i]));
                let pairs = both!(|i| _mm256_maddubs_epi16(_mm256_abs_epi8(codes[i]), signed[i]));
                both!(|i| _mm256_add_epi32(run[i], _mm256_madd_epi16(pairs[i], _mm256_set1_epi16(1))))
            } else {
                both!(|i| _mm256_add_epi16(run[i], _mm256_maddubs_epi16(codes[i], inputs[i])))
            }
        }
        fn dot_close(bits: u32, total: I32, run: I32) -> I32 {
            if bits == 8 {
                run
            } else {
                both!(|i| _mm256_add_epi32(total[i], _mm256_madd_epi16(run[i], _mm256_set1_epi16(1))))
            }
        }
    }

    #[inline(always)]
    fn to_array(self, a: F32) -> [f32; LANES] {
        bytemuck::cast(a)
    }

    #[inline(always)]
    fn to_int_array(self, a: I32) -> [i32; LANES] {
        bytemuck::cast(a)
    }
}
