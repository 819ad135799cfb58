//! Times the engine alone, for kernel work: `cargo run --release --example speed -- MODEL [WORK [DEVICE]]`.
//! WORK picks the rows that start with it, and the threads are as many as the CPUs that it may use.

use std::error::Error;
use std::time::Instant;

use reprise_engine::{Batch, CachePool, Engine, ModelFiles, PAGE_TOKENS, PageId, Threads};

const LONG: usize = 4096;
const CHUNK: usize = 512;
const DECODED: usize = 64;
const STREAMS: usize = 8;
const PAGES_PER_STREAM: usize = (LONG + DECODED).div_ceil(PAGE_TOKENS);

/// Tokens per second over `positions`, in steps of `chunk` tokens from each of `streams` sequences.
fn rate(
    engine: &mut dyn Engine,
    streams: usize,
    positions: std::ops::Range<usize>,
    chunk: usize,
) -> Result<f64, Box<dyn Error>> {
    let vocab_size = engine.shape().vocab_size;
    let (mut batch, start) = (Batch::default(), Instant::now());
    for position in positions.clone().step_by(chunk) {
        batch.clear();
        for stream in 0..streams {
            // Streams with the same tokens would share their experts.
            let token = |index: usize| ((index * streams + stream) * 7919 % vocab_size) as u32;
            let tokens: Vec<_> = (position..position + chunk).map(token).collect();
            let pages = ((stream * PAGES_PER_STREAM) as u32..).map(PageId);
            batch.push(&tokens, position, pages.clone(), 1);
            batch.set_window_pages(0, pages);
            batch.set_state(PageId(stream as u32));
        }
        engine.forward(&batch)?;
    }
    Ok((streams * positions.len()) as f64 / start.elapsed().as_secs_f64())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let files = ModelFiles::open(arguments.next().ok_or("usage: speed MODEL [WORK [DEVICE]]")?)?;
    let only = arguments.next().unwrap_or_default();
    let device = arguments.next().as_deref().unwrap_or("auto").parse()?;
    let threads = std::thread::available_parallelism()?.get();

    let start = Instant::now();
    let engine = &mut *reprise_engine::load(&files, device, &Threads::Unpinned(threads), &|_| ())?;
    println!("{:<20}{:>9.2} s", "load", start.elapsed().as_secs_f64());
    CachePool::ALL.into_iter().try_for_each(|pool| engine.reserve(pool, STREAMS * PAGES_PER_STREAM))?;
    rate(engine, STREAMS, 0..DECODED, DECODED)?;
    for (work, streams, positions, chunk) in [
        ("prefill 512", 1, 0..CHUNK, CHUNK),
        ("decode, 1 stream", 1, 0..2 * DECODED, 1),
        ("decode, 8 streams", STREAMS, 0..DECODED, 1),
        ("prefill 4096", 1, 0..LONG, CHUNK),
        ("decode after 4096", 1, LONG..LONG + DECODED, 1),
    ] {
        if work.starts_with(&only) {
            println!("{work:<20}{:>9.1} tokens/s", rate(engine, streams, positions, chunk)?);
        }
    }
    Ok(())
}
