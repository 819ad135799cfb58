//! Functions of single values, over whole rows.

use super::Rows;
use super::memory::Divided;
use super::simd::{LANES, Simd};
use super::thread_pool::ThreadPool;
use crate::backend::extended::ActivationFunction;

const TASK_VALUES: usize = 16 << 10;

#[inline(always)]
fn apply<S: Simd>(simd: S, function: ActivationFunction, x: S::F32) -> S::F32 {
    match function {
        ActivationFunction::Scaled(factor) => simd.mul(x, simd.splat(factor)),
        ActivationFunction::Capped(cap) => {
            let share = simd.sigmoid(simd.mul(x, simd.splat(2.0 / cap)));
            simd.mul_add(share, simd.splat(2.0 * cap), simd.splat(-cap))
        }
        ActivationFunction::Sigmoid => simd.sigmoid(x),
        ActivationFunction::Silu => simd.silu(x),
        ActivationFunction::Gelu => simd.gelu(x),
    }
}

pub fn apply_activation<S: Simd>(simd: S, pool: &mut ThreadPool, function: ActivationFunction, x: &mut Rows) {
    let (length, values) = (x.count * x.width, Divided::new(x.values_mut()));
    pool.run(length.div_ceil(TASK_VALUES), |task, _| {
        // SAFETY: each task has its own values.
        let values = unsafe { values.part(task * TASK_VALUES, TASK_VALUES.min(length - task * TASK_VALUES)) };
        simd.enter(
            #[inline(always)]
            || {
                for values in values.chunks_mut(LANES) {
                    simd.store_partial(apply(simd, function, simd.load_padded(values)), values);
                }
            },
        );
    });
}

pub fn gate<S: Simd>(
    simd: S,
    pool: &mut ThreadPool,
    function: ActivationFunction,
    gates: &Rows,
    first: usize,
    x: &mut Rows,
) {
    let (count, width, values) = (x.count, x.width, Divided::new(x.values_mut()));
    pool.run_batched(count, TASK_VALUES.div_ceil(width), |row| {
        // SAFETY: each task has its own rows.
        let (values, gates) = (unsafe { values.part(row * width, width) }, gates.row(row));
        simd.enter(
            #[inline(always)]
            || {
                for (index, values) in values.chunks_mut(LANES).enumerate() {
                    let gates = match gates {
                        [only] => simd.splat(*only),
                        _ => simd.load_padded(&gates[first + index * LANES..][..values.len()]),
                    };
                    simd.store_partial(
                        simd.mul(simd.load_padded(values), apply(simd, function, gates)),
                        values,
                    );
                }
            },
        );
    });
}
