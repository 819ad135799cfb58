//! Loops over logits that the compiler vectorises, and that give the same bits at any vector width.

const LANES: usize = 16;
/// Sums are taken in single precision within a block, and in double precision across blocks.
pub const BLOCK: usize = 256;

/// Compiles `work` for AVX2 as well, and runs that where the processor has it.
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if let Some(avx2) = pulp::x86::V3::try_new() {
        return avx2.vectorize(work);
    }
    work()
}

/// Finite even if no logit is.
pub fn highest(logits: &[f32]) -> f32 {
    vectorized(
        #[inline(always)]
        || reduce(logits, f32::MIN, higher),
    )
}

/// Passes over a NaN in `other`, in one instruction.
pub fn higher(known: f32, other: f32) -> f32 {
    if other > known { other } else { known }
}

/// The sum of `term` over each block of logits. It must inline to be fast.
pub fn block_sums(logits: &[f32], term: impl Fn(f32) -> f32 + Copy) -> impl Iterator<Item = f64> {
    logits.chunks(BLOCK).map(move |block| {
        vectorized(
            #[inline(always)]
            || {
                // A copy of its own, which no store in the loop can alias.
                let (mut terms, term) = ([0.0; BLOCK], term);
                for (slot, &logit) in terms.iter_mut().zip(block) {
                    *slot = term(logit);
                }
                reduce(&terms, 0.0, |sum, term| sum + term).into()
            },
        )
    })
}

#[inline(always)]
fn reduce(values: &[f32], start: f32, step: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    let (runs, tail) = values.as_chunks::<LANES>();
    for run in runs {
        for lane in 0..LANES {
            lanes[lane] = step(lanes[lane], run[lane]);
        }
    }
    // Or the compiler would narrow the loop above to the width of the last step below.
    let mut lanes = std::hint::black_box(lanes);
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = step(lanes[lane], lanes[lane + width]);
        }
    }
    tail.iter().fold(lanes[0], |all, &value| step(all, value))
}
