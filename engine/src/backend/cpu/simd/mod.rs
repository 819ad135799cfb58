//! Sixteen-lane vectors, in as many registers as an instruction set needs for that.
//!
//! Kernels are written once against [`Simd`]. Every operation is exact or correctly rounded, and
//! reductions have one fixed order, so all implementations give the same bits.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

use half::{bf16, f16};
#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
pub use portable::Portable;

pub const LANES: usize = 16;

/// A value of this type proves that the processor has the instructions.
pub trait Simd: Copy + Send + Sync + 'static {
    type F32: Copy + Sync;
    /// Sixteen i32, pairs of i16, or groups of four bytes.
    type I32: Copy + Sync;

    /// The most rows in a tile, and the vectors of sums that stay in registers.
    const TILE_ROWS: usize;
    const TILE_SUMS: usize;
    /// Whether [`Simd::dot`] takes 8-bit codes as signed, because unsigned ones would overflow it.
    const SIGNED_8_BIT_CODES: bool;

    /// Runs `kernel`, which must be `#[inline(always)]`, compiled for this instruction set.
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R;

    /// A hint to start loading a cache line. The address need not be valid.
    fn prefetch(self, address: *const u8);
    /// The same into the L2 cache, which can wait for several times as many lines at once.
    fn prefetch_far(self, address: *const u8);

    fn splat(self, value: f32) -> Self::F32;
    fn load(self, values: &[f32; LANES]) -> Self::F32;
    fn load_f16(self, values: &[f16; LANES]) -> Self::F32;
    fn load_bf16(self, values: &[bf16; LANES]) -> Self::F32;
    fn to_array(self, a: Self::F32) -> [f32; LANES];

    fn add(self, a: Self::F32, b: Self::F32) -> Self::F32;
    fn sub(self, a: Self::F32, b: Self::F32) -> Self::F32;
    fn mul(self, a: Self::F32, b: Self::F32) -> Self::F32;
    fn div(self, a: Self::F32, b: Self::F32) -> Self::F32;
    /// `a × b + c`, rounded once.
    fn mul_add(self, a: Self::F32, b: Self::F32, c: Self::F32) -> Self::F32;
    /// `b` if either is NaN.
    fn max(self, a: Self::F32, b: Self::F32) -> Self::F32;
    /// `b` if either is NaN.
    fn min(self, a: Self::F32, b: Self::F32) -> Self::F32;

    /// To the nearest integer, ties to even.
    fn round(self, a: Self::F32) -> Self::I32;
    fn to_float(self, a: Self::I32) -> Self::F32;
    fn bits_as_float(self, a: Self::I32) -> Self::F32;

    fn splat_int(self, value: i32) -> Self::I32;
    fn load_bytes(self, bytes: &[u8; 4 * LANES]) -> Self::I32;
    /// Sign-extends each byte to a lane.
    fn load_i8(self, bytes: &[u8; LANES]) -> Self::I32;
    fn to_int_array(self, a: Self::I32) -> [i32; LANES];
    /// For lanes that fit.
    fn to_i8(self, a: Self::I32) -> [i8; LANES];
    fn to_i16(self, a: Self::I32) -> [i16; LANES];

    fn add_int(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn and(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn xor(self, a: Self::I32, b: Self::I32) -> Self::I32;
    fn shift_left(self, a: Self::I32, bits: u32) -> Self::I32;
    fn shift_right(self, a: Self::I32, bits: u32) -> Self::I32;
    /// Replaces each byte, which must be below 16, with its entry in `table`.
    fn look_up(self, table: [u8; 16], bytes: Self::I32) -> Self::I32;

    /// Adds to each lane the products of its four `codes` of `bits` bits with four signed `inputs`.
    /// A run of at most [`Simd::dot_run`] calls goes between [`Simd::dot_open`] and [`Simd::dot_close`],
    /// which lets an implementation keep narrower sums meanwhile.
    fn dot(self, bits: u32, run: Self::I32, codes: Self::I32, inputs: Self::I32) -> Self::I32;

    #[inline(always)]
    fn dot_run(_bits: u32) -> usize {
        usize::MAX
    }

    #[inline(always)]
    fn dot_open(self, _bits: u32, total: Self::I32) -> Self::I32 {
        total
    }

    #[inline(always)]
    fn dot_close(self, _bits: u32, _total: Self::I32, run: Self::I32) -> Self::I32 {
        run
    }

    /// Adds to each lane the products of its two i16 in `a` with the two in `b`.
    fn dot_pairs(self, sum: Self::I32, a: Self::I32, b: Self::I32) -> Self::I32;

    /// Swaps each lane with the one whose index differs in the bit `distance`: 1, 2, 4 or 8.
    fn exchange(self, a: Self::F32, distance: usize) -> Self::F32;

    #[inline(always)]
    fn sum_lanes(self, mut a: Self::F32) -> f32 {
        for distance in [8, 4, 2, 1] {
            a = self.add(a, self.exchange(a, distance));
        }
        self.to_array(a)[0]
    }

    #[inline(always)]
    fn max_lane(self, mut a: Self::F32) -> f32 {
        for distance in [8, 4, 2, 1] {
            a = self.max(a, self.exchange(a, distance));
        }
        self.to_array(a)[0]
    }

    /// Up to sixteen values, and zeros after them.
    #[inline(always)]
    fn load_padded(self, values: &[f32]) -> Self::F32 {
        let mut padded = [0.0; LANES];
        match values.first_chunk() {
            Some(whole) => return self.load(whole),
            None => padded[..values.len()].copy_from_slice(values),
        }
        self.load(&padded)
    }

    /// As many lanes as `out` has room for.
    #[inline(always)]
    fn store_partial(self, a: Self::F32, out: &mut [f32]) {
        match out.first_chunk_mut() {
            Some(whole) => *whole = self.to_array(a),
            None => out.copy_from_slice(&self.to_array(a)[..out.len()]),
        }
    }

    /// x × sigmoid(`steepness` × x)
    #[inline(always)]
    fn swish(self, x: Self::F32, steepness: f32) -> Self::F32 {
        self.div(x, self.add(self.splat(1.0), self.exp(self.mul(x, self.splat(-steepness)))))
    }

    #[inline(always)]
    fn silu(self, x: Self::F32) -> Self::F32 {
        self.swish(x, 1.0)
    }

    #[inline(always)]
    fn sigmoid(self, x: Self::F32) -> Self::F32 {
        self.div(self.splat(1.0), self.add(self.splat(1.0), self.exp(self.sub(self.splat(0.0), x))))
    }

    /// The approximation with tanh, written as a sigmoid.
    #[inline(always)]
    fn gelu(self, x: Self::F32) -> Self::F32 {
        const SLOPE: f32 = std::f32::consts::FRAC_2_SQRT_PI * std::f32::consts::SQRT_2;
        let steepness = self.mul_add(self.mul(x, x), self.splat(0.044715 * SLOPE), self.splat(SLOPE));
        self.mul(x, self.sigmoid(self.mul(x, steepness)))
    }

    /// ln(1 + eˣ), as max(x, 0) + 2 artanh(u / (2 + u)) with u = exp(−|x|).
    #[inline(always)]
    fn softplus(self, x: Self::F32) -> Self::F32 {
        let u = self.exp(self.min(x, self.sub(self.splat(0.0), x)));
        let ratio = self.div(u, self.add(self.splat(2.0), u));
        let (square, mut series) = (self.mul(ratio, ratio), self.splat(2.0 / 15.0));
        for odd in [13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
            series = self.mul_add(series, square, self.splat(2.0 / odd));
        }
        self.mul_add(series, ratio, self.max(x, self.splat(0.0)))
    }

    /// Within 2 ulp of eˣ.
    #[inline(always)]
    fn exp(self, x: Self::F32) -> Self::F32 {
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;

        let x = self.min(self.splat(88.0), self.max(self.splat(-64.0), x));
        let exponent = self.round(self.mul(x, self.splat(std::f32::consts::LOG2_E)));
        let twos = self.to_float(exponent);
        let rest = self.mul_add(twos, self.splat(-LN_2_LOW), self.mul_add(twos, self.splat(-LN_2_HIGH), x));
        let mut series = self.splat(1.0 / 5040.0);
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = self.mul_add(series, rest, self.splat(1.0 / factorial));
        }
        self.scale_by_power(series, exponent)
    }

    /// Within 3 × 10⁻⁶ of 2ˣ, and quicker, for weights that will be rounded to 15 bits. x is not above 0.
    #[inline(always)]
    fn rough_exp2(self, x: Self::F32) -> Self::F32 {
        let x = self.max(self.splat(-92.0), x);
        let exponent = self.round(x);
        let rest = self.sub(x, self.to_float(exponent));
        // The least worst relative error from −½ to ½.
        let mut series = self.splat(0.009_582_853);
        for coefficient in [0.055_906_426, 0.240_240_99, 0.693_124_2, 1.0] {
            series = self.mul_add(series, rest, self.splat(coefficient));
        }
        self.scale_by_power(series, exponent)
    }

    /// x × 2 to the `exponent`, or exactly zero below about 10⁻²⁰: subnormal numbers are slow.
    #[inline(always)]
    fn scale_by_power(self, x: Self::F32, exponent: Self::I32) -> Self::F32 {
        const FLOOR: f32 = 1e-20;

        let power = self.bits_as_float(self.shift_left(self.add_int(exponent, self.splat_int(127)), 23));
        self.max(self.splat(0.0), self.mul_add(x, power, self.splat(-FLOOR)))
    }
}

/// A number that weights are stored as.
pub trait Element: bytemuck::Pod + Sync {
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> S::F32;
}

impl Element for f32 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> S::F32 {
        simd.load(values)
    }
}

impl Element for f16 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> S::F32 {
        simd.load_f16(values)
    }
}

impl Element for bf16 {
    #[inline(always)]
    fn load<S: Simd>(simd: S, values: &[Self; LANES]) -> S::F32 {
        simd.load_bf16(values)
    }
}

/// Without an aligned local, the compiler spills vectors across cache lines, and reading one back stalls.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn align_stack() {
    #[repr(align(64))]
    struct Line(#[expect(dead_code, reason = "only its place matters")] u8);
    let line = std::mem::MaybeUninit::<Line>::uninit();
    std::hint::black_box(&line);
}

/// Implements methods of [`Simd`] whose bodies are intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $result {
            // SAFETY: `self` exists only on a processor that has these instructions, and no body
            // touches memory but through its references.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;

#[cfg(test)]
mod tests {
    use super::*;

    fn exp(x: f32) -> f32 {
        Portable.exp(Portable.splat(x))[0]
    }

    #[test]
    fn exp_is_accurate() {
        for x in (-2500..8700).map(|step| step as f32 / 100.0) {
            let exact = f64::from(x).exp();
            assert!((f64::from(exp(x)) / exact - 1.0).abs() < 2.4e-7, "exp({x})");
        }
    }

    #[test]
    fn softplus_is_accurate() {
        for x in (-2500..10_000).map(|step| step as f32 / 100.0) {
            let (ours, exact) = (Portable.softplus(Portable.splat(x))[0], f64::from(x).exp().ln_1p());
            assert!((f64::from(ours) / exact - 1.0).abs() < 4e-7, "softplus({x})");
        }
    }

    #[test]
    fn rough_exp2_is_close_and_gives_masked_scores_no_weight_and_the_maximum_a_weight_of_one() {
        let exp2 = |x| Portable.rough_exp2(Portable.splat(x))[0];
        for x in (-4000..0).map(|step| step as f32 / 100.0) {
            assert!((exp2(x) / x.exp2() - 1.0).abs() < 3.2e-6, "exp2({x})");
        }
        assert_eq!([exp2(f32::NEG_INFINITY), exp2(f32::MIN), exp2(0.0)], [0.0, 0.0, 1.0]);
    }
}
