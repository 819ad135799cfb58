//! Tokens per second by the host's clock, with greedy sampling's share of the work. `baseline.py` measures
//! the same for transformers, and the GPU's ceilings.

use std::ops::Range;
use std::time::Instant;

use reprise_engine::{Batch, Engine, PAGE_TOKENS, PageId};

use crate::model::Sizes;
use crate::{Result, tokens};

const PROMPT: usize = 512;
const DECODED: usize = 64;
const LONG_PROMPT: usize = 16384;
/// What a worker gives a GPU in one step.
const CHUNK: usize = 2048;
const STREAMS: [usize; 5] = [1, 8, 16, 32, 64];
const PAGES_PER_STREAM: usize = (PROMPT + DECODED) / PAGE_TOKENS;
pub const PAGES: usize = STREAMS[STREAMS.len() - 1] * PAGES_PER_STREAM;

/// Over `positions`, in steps of `chunk` tokens from each of `streams`.
fn run(engine: &mut dyn Engine, streams: Range<usize>, positions: Range<usize>, chunk: usize) -> Result<f64> {
    let (mut batch, start) = (Batch::default(), Instant::now());
    for position in positions.clone().step_by(chunk) {
        batch.clear();
        for stream in streams.clone() {
            let pages = ((stream * PAGES_PER_STREAM) as u32..).map(PageId);
            batch.push(&tokens(engine, stream, position..position + chunk), position, pages, 1);
        }
        engine.forward_top(&batch, 1)?;
    }
    Ok((streams.len() * positions.len()) as f64 / start.elapsed().as_secs_f64())
}

/// The median of three runs, of which the first also warms up.
fn rate(engine: &mut dyn Engine, streams: usize, positions: Range<usize>, chunk: usize) -> Result<f64> {
    let mut rates =
        (0..3).map(|_| run(engine, 0..streams, positions.clone(), chunk)).collect::<Result<Vec<_>>>()?;
    rates.sort_by(f64::total_cmp);
    Ok(rates[1])
}

/// `step_bytes` are the weights that each step reads. Neither they nor the operations count attention.
pub fn measure(engine: &mut dyn Engine, sizes: Sizes, step_bytes: usize) -> Result<()> {
    let report = |what: String, rate: f64, per_token: usize, unit| {
        println!("  {what:<44}{rate:>9.1} tokens/s {:>8.3} {unit}", rate * per_token as f64 / 1e12);
    };
    for length in [PROMPT, 2 * CHUNK, LONG_PROMPT] {
        let rate = rate(engine, 1, 0..length, CHUNK.min(length))?;
        report(format!("prefill {length}"), rate, sizes.prefill_operations(), "TFLOP/s");
    }
    let long = rate(engine, 1, LONG_PROMPT..LONG_PROMPT + DECODED, 1)?;
    report(format!("decode after {LONG_PROMPT}"), long, step_bytes, "TB/s");

    for first in (0..PAGES / PAGES_PER_STREAM).step_by(CHUNK / PROMPT) {
        run(engine, first..first + CHUNK / PROMPT, 0..PROMPT, PROMPT)?;
    }
    for streams in STREAMS {
        let rate = rate(engine, streams, PROMPT..PROMPT + DECODED, 1)?;
        report(format!("decode after {PROMPT}, {streams} at once"), rate, step_bytes / streams, "TB/s");
    }
    Ok(())
}
