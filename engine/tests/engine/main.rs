//! The engine through its public interface, on the models in `tests/fixtures`.

mod bad_files;
mod exactness;
#[cfg(feature = "cuda")]
mod gpu;
mod parity;
mod quantize;
mod shapes;

use std::path::Path;

use reprise_engine::{Batch, CachePool, Device, Engine, ModelFiles, PAGE_TOKENS, PageId, Result, Threads};
use reprise_testing::fixture;

/// In each pool.
const ITEMS: usize = 256;

/// Both sizes of every family: the folder with the reference logprobs, then other files with the same weights.
fn families() -> impl Iterator<Item = Vec<&'static str>> {
    let table = include_str!("../../../tests/fixtures/families.txt");
    table.lines().flat_map(|family| family.split('|')).map(|size| size.split_whitespace().collect())
}

fn try_load(path: &Path, device: Device, threads: usize) -> Result<Box<dyn Engine>> {
    load_files(&ModelFiles::open(path)?, device, threads)
}

fn load_files(files: &ModelFiles, device: Device, threads: usize) -> Result<Box<dyn Engine>> {
    let mut engine = reprise_engine::load(files, device, &Threads::Unpinned(threads), &|_| ())?;
    CachePool::ALL.into_iter().try_for_each(|pool| engine.reserve(pool, ITEMS))?;
    Ok(engine)
}

fn load(name: &str, device: Device, threads: usize) -> Box<dyn Engine> {
    try_load(&fixture(name), device, threads).unwrap()
}

/// The first window page that a chunk at `position` needs.
fn first_window_page(engine: &dyn Engine, position: usize) -> usize {
    (position + 1).saturating_sub(engine.shape().window) / PAGE_TOKENS
}

/// Evaluates `tokens[start..]` as one chunk, of a sequence that has the first items of each pool.
fn evaluate(engine: &mut dyn Engine, tokens: &[u32], start: usize) -> Vec<f32> {
    let (mut batch, first) = (Batch::default(), first_window_page(engine, start));
    batch.push(&tokens[start..], start, (0..).map(PageId), 1);
    batch.set_window_pages(first, (first as u32..).map(PageId));
    batch.set_state(PageId(0));
    engine.forward(&batch).unwrap().to_vec()
}

/// The logits after each of `positions`, which ascend, evaluating the tokens between as one chunk.
fn logits_at(engine: &mut dyn Engine, tokens: &[u32], positions: &[usize]) -> Vec<Vec<f32>> {
    let starts = std::iter::once(0).chain(positions.iter().map(|position| position + 1));
    positions
        .iter()
        .zip(starts)
        .map(|(&position, start)| evaluate(engine, &tokens[..=position], start))
        .collect()
}
