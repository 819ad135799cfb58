//! AVX-512 with VNNI: Xeons from Cascade Lake on, and Zen 4 and later.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::{bf16, f16};

use super::{LANES, Simd, align_stack, intrinsics};

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
#[inline(never)]
fn enter<R>(kernel: impl FnOnce() -> R) -> R {
    align_stack();
    kernel()
}

impl Simd for Avx512 {
    type F32 = __m512;
    type I32 = __m512i;

    const TILE_ROWS: usize = 8;
    const TILE_SUMS: usize = 16;
    const SIGNED_8_BIT_CODES: bool = false;

    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `self` exists only on a processor that has these instructions.
        unsafe { enter(kernel) }
    }

    intrinsics! {
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        fn prefetch_far(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }

        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(values: &[f32; LANES]) -> __m512 { _mm512_loadu_ps(values.as_ptr()) }
        fn load_f16(values: &[f16; LANES]) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(values.as_ptr().cast())) }
        fn load_bf16(values: &[bf16; LANES]) -> __m512 {
            let widened = _mm512_cvtepu16_epi32(_mm256_loadu_si256(values.as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(widened))
        }
        fn to_array(a: __m512) -> [f32; LANES] { transmute::<__m512, [f32; LANES]>(a) }

        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn max(a: __m512, b: __m512) -> __m512 { _mm512_max_ps(a, b) }
        fn min(a: __m512, b: __m512) -> __m512 { _mm512_min_ps(a, b) }
        fn exchange(a: __m512, distance: usize) -> __m512 {
            match distance {
                8 => _mm512_shuffle_f32x4::<0b01_00_11_10>(a, a),
                4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(a, a),
                2 => _mm512_permute_ps::<0b01_00_11_10>(a),
                _ => _mm512_permute_ps::<0b10_11_00_01>(a),
            }
        }

        fn round(a: __m512) -> __m512i { _mm512_cvtps_epi32(a) }
        fn to_float(a: __m512i) -> __m512 { _mm512_cvtepi32_ps(a) }
        fn bits_as_float(a: __m512i) -> __m512 { _mm512_castsi512_ps(a) }

        fn splat_int(value: i32) -> __m512i { _mm512_set1_epi32(value) }
        fn load_bytes(bytes: &[u8; 4 * LANES]) -> __m512i { _mm512_loadu_si512(bytes.as_ptr().cast()) }
        fn load_i8(bytes: &[u8; LANES]) -> __m512i { _mm512_cvtepi8_epi32(_mm_loadu_si128(bytes.as_ptr().cast())) }
        fn to_int_array(a: __m512i) -> [i32; LANES] { transmute::<__m512i, [i32; LANES]>(a) }
        fn to_i8(a: __m512i) -> [i8; LANES] { bytemuck::cast(_mm512_cvtepi32_epi8(a)) }
        fn to_i16(a: __m512i) -> [i16; LANES] { bytemuck::cast(_mm512_cvtepi32_epi16(a)) }

        fn add_int(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shift_left(a: __m512i, bits: u32) -> __m512i { _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn shift_right(a: __m512i, bits: u32) -> __m512i { _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32)) }
        fn look_up(table: [u8; 16], bytes: __m512i) -> __m512i {
            _mm512_shuffle_epi8(transmute::<[[u8; 16]; 4], __m512i>([table; 4]), bytes)
        }
        // No sum saturates, and the compiler would split the plain instruction into two.
        fn dot_pairs(sum: __m512i, a: __m512i, b: __m512i) -> __m512i { _mm512_dpwssds_epi32(sum, a, b) }
        fn dot(_bits: u32, run: __m512i, codes: __m512i, inputs: __m512i) -> __m512i {
            _mm512_dpbusd_epi32(run, codes, inputs)
        }
    }
}
