//! Tokens per second by the host's clock, with greedy sampling's share of the work. `baseline.py` measures
//! the same for transformers, and the GPU's ceilings.

use std::ops::Range;
use std::time::Instant;

use reprise_engine::{Batch, Engine, PageId, Selection};

use crate::model::Sizes;
use crate::{Result, tokens};

/// What a worker gives a GPU in one step.
const CHUNK: usize = 2048;
const PAGES_PER_STREAM: usize = 9;
pub const PAGES: usize = 64 * PAGES_PER_STREAM;

pub struct Work {
    /// Streams decode after the first, and one stream also after the last.
    prompts: &'static [usize],
    streams: &'static [usize],
    decoded: usize,
}

pub const FULL: Work = Work { prompts: &[512, 4096, 16384], streams: &[1, 8, 16, 32, 64], decoded: 64 };
pub const SHORT: Work = Work { prompts: &[70], streams: &[2], decoded: 1 };

/// Over `positions`, in steps of `chunk` tokens from each of `streams`.
fn run(engine: &mut dyn Engine, streams: Range<usize>, positions: Range<usize>, chunk: usize) -> Result<f64> {
    let (mut batch, start) = (Batch::default(), Instant::now());
    for position in positions.clone().step_by(chunk) {
        batch.clear();
        for stream in streams.clone() {
            let pages = ((stream * PAGES_PER_STREAM) as u32..).map(PageId);
            batch.push(&tokens(engine, stream, position..position + chunk), position, pages, 1);
        }
        engine.start(&batch)?;
        engine.select(&Vec::from_iter((0..streams.len()).map(|row| Selection {
            row,
            top: Some(1),
            mask: None,
        })))?;
    }
    Ok((streams.len() * positions.len()) as f64 / start.elapsed().as_secs_f64())
}

/// The median of three runs, of which the first also warms up.
pub fn rate(engine: &mut dyn Engine, streams: usize, positions: Range<usize>, chunk: usize) -> Result<f64> {
    let mut rates =
        (0..3).map(|_| run(engine, 0..streams, positions.clone(), chunk)).collect::<Result<Vec<_>>>()?;
    rates.sort_by(f64::total_cmp);
    Ok(rates[1])
}

/// `step_bytes` are the weights that each step reads. Neither they nor the operations count attention.
pub fn measure(engine: &mut dyn Engine, sizes: Sizes, step_bytes: usize, work: &Work) -> Result<()> {
    let report = |what: String, rate: f64, per_token: usize, unit| {
        println!("  {what:<44}{rate:>9.1} tokens/s {:>8.3} {unit}", rate * per_token as f64 / 1e12);
    };
    let &Work { prompts, streams, decoded } = work;
    for &length in prompts {
        let rate = rate(engine, 1, 0..length, CHUNK.min(length))?;
        report(format!("prefill {length}"), rate, sizes.prefill_operations(), "TFLOP/s");
    }
    let (short, long) = (prompts[0], prompts[prompts.len() - 1]);
    report(format!("decode after {long}"), rate(engine, 1, long..long + decoded, 1)?, step_bytes, "TB/s");

    for stream in 0..streams[streams.len() - 1] {
        run(engine, stream..stream + 1, 0..short, short)?;
    }
    for &streams in streams {
        let rate = rate(engine, streams, short..short + decoded, 1)?;
        report(format!("decode after {short}, {streams} at once"), rate, step_bytes / streams, "TB/s");
    }
    Ok(())
}
