//! Times a cold prefill that saves recurrent states: `cargo run --release --example checkpoints -- MODEL`.

use std::error::Error;
use std::time::Instant;

use reprise_engine::{Batch, Engine, ModelFiles, PAGE_TOKENS, PageId, Pool, Threads};

const PROMPT: usize = 1024;
const CHUNK: usize = 512;
const SPACINGS: [Option<usize>; 4] = [None, Some(256), Some(128), Some(64)];
const ROUNDS: usize = 7;

/// The seconds that the prompt takes, with each state saved into memory that was never touched.
fn prefill(engine: &mut dyn Engine, spacing: Option<usize>) -> Result<f64, Box<dyn Error>> {
    Pool::ALL.into_iter().try_for_each(|pool| engine.reserve(pool, PROMPT / PAGE_TOKENS + 1))?;
    let vocab_size = engine.shape().vocab_size;
    let tokens: Vec<_> = (0..PROMPT).map(|index| (index * 7919 % vocab_size) as u32).collect();
    let (mut batch, start) = (Batch::default(), Instant::now());
    for (position, tokens) in (0..).step_by(CHUNK).zip(tokens.chunks(CHUNK)) {
        batch.clear();
        batch.push(tokens, position, (0..).map(PageId), true);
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

    // The spacings take turns, so that a machine that drifts slows them all alike.
    let mut rounds = [[0.0; SPACINGS.len()]; ROUNDS];
    for round in &mut rounds {
        for (seconds, spacing) in round.iter_mut().zip(SPACINGS) {
            *seconds = prefill(engine, spacing)?;
        }
    }
    for (index, spacing) in SPACINGS.into_iter().enumerate() {
        let rate = median(rounds.iter().map(|round| PROMPT as f64 / round[index]).collect());
        let slower = median(rounds.iter().map(|round| 100.0 * (round[index] / round[0] - 1.0)).collect());
        let saving = spacing.map_or("never".into(), |spacing| format!("every {spacing} tokens"));
        println!("{saving:<20}{rate:>9.1} tokens/s{slower:>+7.1}%");
    }
    Ok(())
}
