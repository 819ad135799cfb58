//! Times a cold prefill that saves recurrent states: `cargo run --release --example checkpoints -- MODEL`.

use std::error::Error;
use std::time::Instant;

use reprise_engine::{Batch, CachePool, Engine, ModelFiles, PAGE_TOKENS, PageId, Threads};

const PROMPT: usize = 1024;
const CHUNK: usize = 512;
const SPACINGS: [usize; 3] = [256, 128, 64];
const ROUNDS: usize = 5;

/// The seconds that the prompt takes.
fn prefill(engine: &mut dyn Engine, spacing: Option<usize>) -> Result<f64, Box<dyn Error>> {
    let vocab_size = engine.shape().vocab_size;
    let tokens: Vec<_> = (0..PROMPT).map(|index| (index * 7919 % vocab_size) as u32).collect();
    let (mut batch, start) = (Batch::default(), Instant::now());
    for (position, tokens) in (0..).step_by(CHUNK).zip(tokens.chunks(CHUNK)) {
        batch.clear();
        batch.push(tokens, position, (0..).map(PageId), 1);
        batch.set_window_pages(0, (0..).map(PageId));
        batch.set_state(PageId(0));
        if let Some(spacing) = spacing {
            for saved in (position + spacing..=position + CHUNK).step_by(spacing) {
                batch.save_state(saved, PageId((saved / spacing) as u32));
            }
        }
        engine.forward(&batch)?;
    }
    Ok(start.elapsed().as_secs_f64())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<(), Box<dyn Error>> {
    let files = ModelFiles::open(std::env::args().nth(1).ok_or("usage: checkpoints MODEL")?)?;
    let threads = Threads::Unpinned(std::thread::available_parallelism()?.get());
    let engine = &mut *reprise_engine::load(&files, "cpu".parse()?, &threads, &|_| ())?;
    println!("a state has {:.1} MiB", engine.shape().state_bytes as f64 / f64::from(1 << 20));

    let items = PROMPT / PAGE_TOKENS + 1;
    CachePool::ALL.into_iter().try_for_each(|pool| engine.reserve(pool, items))?;
    println!("without saving, {:.1} tokens/s", PROMPT as f64 / prefill(engine, None)?);

    println!("{:<20}{:>18}{:>18}", "slowdown, saving", "untouched memory", "reused memory");
    for spacing in SPACINGS {
        let (mut untouched, mut reused) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            engine.reserve(CachePool::States, items)?;
            // Each round has its own baseline, so that a machine that drifts slows both alike.
            let plain = prefill(engine, None)?;
            for slowdowns in [&mut untouched, &mut reused] {
                slowdowns.push(100.0 * (prefill(engine, Some(spacing))? / plain - 1.0));
            }
        }
        println!(
            "{:<20}{:>+17.1}%{:>+17.1}%",
            format!("every {spacing} tokens"),
            median(untouched),
            median(reused)
        );
    }
    Ok(())
}
