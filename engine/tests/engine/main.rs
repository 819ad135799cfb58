//! The engine through its public interface, on the models in `tests/fixtures`.

mod bad_files;
mod exactness;
#[cfg(feature = "cuda")]
mod gpu;
mod parity;

use std::path::{Path, PathBuf};

use reprise_engine::{Batch, Device, Engine, ModelFiles, PageId, Pool, Result, Threads};

const PAGES: usize = 64;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

fn try_load(path: &Path, device: Device, threads: usize) -> Result<Box<dyn Engine>> {
    let mut engine =
        reprise_engine::load(&ModelFiles::open(path)?, device, &Threads::Unpinned(threads), &|_| ())?;
    engine.reserve(Pool::Pages, PAGES)?;
    Ok(engine)
}

fn load(name: &str, device: Device, threads: usize) -> Box<dyn Engine> {
    try_load(&fixture(name), device, threads).unwrap()
}

/// The logits after each of `positions`, which ascend, evaluating the tokens between as one chunk.
fn logits_at(engine: &mut dyn Engine, tokens: &[u32], positions: &[usize]) -> Vec<Vec<f32>> {
    let mut done = 0;
    let logits = positions.iter().map(|&position| {
        let mut batch = Batch::default();
        batch.push(&tokens[done..=position], done, (0..).map(PageId), true);
        done = position + 1;
        engine.forward(&batch).unwrap().to_vec()
    });
    logits.collect()
}
