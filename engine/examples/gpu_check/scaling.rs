//! How the CPU backend scales, since a GPU host also has many cores.

use reprise_engine::{CachePool, ModelFiles, PAGE_TOKENS, PageId, Threads};

use crate::Result;
use crate::speed::rate;

const LONG: usize = 32768;

pub fn measure(files: &ModelFiles) -> Result<()> {
    let work = [
        ("prefill 256", 1, 0..256, 256),
        ("decode, 1 stream", 1, 256..288, 1),
        ("decode, 16 streams", 16, 256..264, 1),
        ("30 tokens after 32K", 1, LONG..LONG + 30, 30),
    ];
    println!("Tokens per second, and the share of perfect scaling.");
    println!("threads{}", String::from_iter(work.iter().map(|(name, ..)| format!("{name:>22}"))));
    let cpus = std::thread::available_parallelism()?.get();
    let mut alone = Vec::new();
    for threads in (0..).map(|power| 1 << power).take_while(|&threads| threads < cpus).chain([cpus]) {
        let engine = &mut *reprise_engine::load(files, "cpu".parse()?, &Threads::Unpinned(threads), &|_| ())?;
        let pages = LONG / PAGE_TOKENS + 1;
        engine.reserve(CachePool::Pages, pages)?;
        // Pages that were never written would all be one page of zeros to the processor's cache.
        rate(engine, 1, 0..PAGE_TOKENS, PAGE_TOKENS)?;
        (1..pages as u32)
            .try_for_each(|to| engine.copy(CachePool::Pages, PageId(0), PageId(to), PAGE_TOKENS))?;

        print!("{threads:>7}");
        for (column, (_, streams, positions, chunk)) in work.iter().cloned().enumerate() {
            let rate = rate(engine, streams, positions, chunk)?;
            alone.extend((threads == 1).then_some(rate));
            print!("{rate:>16.1}{:>5.0}%", 100.0 * rate / alone[column] / threads as f64);
        }
        println!();
    }
    Ok(())
}
