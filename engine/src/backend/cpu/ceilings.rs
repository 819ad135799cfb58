//! The limits that the hardware sets, to judge the kernels by.

use std::hint::black_box;
use std::time::Instant;

use super::memory::reserve;
use super::prefetch::Ahead;
use super::simd::{LANES, Simd};
use super::thread_pool::ThreadPool;
use super::tile::{MAX_ROWS, STRIP_PANELS};
use crate::{Result, Threads};

const MEMORY_BYTES: usize = 1 << 30;
const TASKS: usize = 1024;
const TASK_ROUNDS: usize = 1 << 14;
const TRIES: usize = 7;

/// Each is for one second of all the threads, at the best of several tries.
#[derive(Clone, Copy, Debug)]
pub struct Ceilings {
    pub bytes_read: f64,
    /// Multiply-adds in registers, with no scales to apply.
    pub byte_products: f64,
    pub float_products: f64,
}

impl Ceilings {
    pub(super) fn measure<S: Simd>(simd: S, threads: &Threads) -> Result<Self> {
        let (mut pool, mut memory) = (ThreadPool::new(threads)?, reserve(MEMORY_BYTES)?);
        memory.fill(1);
        let mut tasks_per_second = |task: &(dyn Fn(usize) + Sync)| {
            let tries = (0..TRIES).map(|_| {
                let start = Instant::now();
                pool.run(TASKS, |index, _| task(index));
                TASKS as f64 / start.elapsed().as_secs_f64()
            });
            tries.fold(0.0, f64::max)
        };
        let (task_bytes, task_lanes) = (MEMORY_BYTES / TASKS, TASK_ROUNDS * S::TILE_SUMS * LANES);
        let (byte, float) = (simd.splat_int(black_box(1)), simd.splat(black_box(1.0)));
        let reads = tasks_per_second(&|index| read(simd, &memory[index * task_bytes..][..task_bytes]));
        let bytes = tasks_per_second(&|_| {
            repeat(
                simd,
                byte,
                #[inline(always)]
                |sum, other| simd.dot(4, sum, sum, other),
            )
        });
        let floats = tasks_per_second(&|_| {
            repeat(
                simd,
                float,
                #[inline(always)]
                |sum, other| simd.mul_add(other, other, sum),
            )
        });
        Ok(Self {
            bytes_read: reads * task_bytes as f64,
            byte_products: bytes * (4 * task_lanes) as f64,
            float_products: floats * task_lanes as f64,
        })
    }
}

fn read<S: Simd>(simd: S, bytes: &[u8]) {
    simd.enter(
        #[inline(always)]
        || {
            let mut seen = simd.splat_int(0);
            for line in bytes.as_chunks().0 {
                Ahead::of(line).request::<S, MAX_ROWS>(simd, 0, line.len());
                seen = simd.xor(seen, simd.load_bytes(line));
            }
            black_box(simd.sum_lanes(simd.to_float(seen)));
        },
    );
}

/// On as many separate sums as a tile has.
fn repeat<S: Simd, T: Copy>(simd: S, start: T, operation: impl Fn(T, T) -> T) {
    simd.enter(
        #[inline(always)]
        || {
            // The array must not be seen by `black_box`, or it would not stay in registers.
            let mut sums = [start; MAX_ROWS * STRIP_PANELS];
            for index in 0..S::TILE_SUMS {
                sums[index] = black_box(start);
            }
            for _ in 0..TASK_ROUNDS {
                for index in 0..S::TILE_SUMS {
                    sums[index] = operation(sums[index], start);
                }
            }
            let mut total = start;
            for index in 0..S::TILE_SUMS {
                total = operation(total, sums[index]);
            }
            black_box(total);
        },
    );
}
