//! The limits that the hardware sets, to judge the kernels by.

use std::hint::black_box;
use std::time::Instant;

use super::memory::reserve;
use super::pool::Pool;
use super::simd::{LANES, Simd};
use super::tile::{MAX_ROWS, PREFETCH_BYTES, STRIP_PANELS};
use crate::{Result, Threads};

const MEMORY_BYTES: usize = 1 << 30;
const TASKS: usize = 1024;
const TASK_ROUNDS: usize = 1 << 15;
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
        let (mut pool, mut memory) = (Pool::new(threads)?, reserve(MEMORY_BYTES)?);
        memory.fill(1);
        let mut tasks_per_second = |task: &(dyn Fn(usize) + Sync)| {
            let tries = (0..TRIES).map(|_| {
                let start = Instant::now();
                pool.run(TASKS, |index, _| task(index));
                TASKS as f64 / start.elapsed().as_secs_f64()
            });
            tries.fold(0.0, f64::max)
        };
        let (task_bytes, task_lanes) =
            (MEMORY_BYTES / TASKS, TASK_ROUNDS * S::TILE_ROWS * S::TILE_PANELS * LANES);
        let (byte, float) = (simd.splat_int(black_box(1)), simd.splat(black_box(1.0)));
        let reads = tasks_per_second(&|index| read(simd, &memory[index * task_bytes..][..task_bytes]));
        let bytes = tasks_per_second(&|_| {
            repeat(
                simd,
                byte,
                #[inline(always)]
                |sum| simd.dot(4, sum, sum, byte),
            )
        });
        let floats = tasks_per_second(&|_| {
            repeat(
                simd,
                float,
                #[inline(always)]
                |sum| simd.mul_add(float, float, sum),
            )
        });
        Ok(Self {
            bytes_read: reads * task_bytes as f64,
            byte_products: bytes * (4 * task_lanes) as f64,
            float_products: floats * task_lanes as f64,
        })
    }
}

/// In two streams, as the panels of a strip are read.
fn read<S: Simd>(simd: S, bytes: &[u8]) {
    let (first, second) = bytes.as_chunks().0.split_at(bytes.len() / 128);
    simd.enter(
        #[inline(always)]
        || {
            let mut seen = simd.splat_int(0);
            for lines in first.iter().zip(second) {
                for line in <[_; 2]>::from(lines) {
                    simd.prefetch(line.as_ptr().wrapping_add(PREFETCH_BYTES));
                    seen = simd.xor(seen, simd.load_bytes(line));
                }
            }
            black_box(seen);
        },
    );
}

/// On as many separate sums as a tile has.
fn repeat<S: Simd, T: Copy>(simd: S, start: T, operation: impl Fn(T) -> T) {
    simd.enter(
        #[inline(always)]
        || {
            let mut sums = black_box([start; MAX_ROWS * STRIP_PANELS]);
            for _ in 0..TASK_ROUNDS {
                for index in 0..S::TILE_ROWS * S::TILE_PANELS {
                    sums[index] = operation(sums[index]);
                }
            }
            black_box(sums);
        },
    );
}
