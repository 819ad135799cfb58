//! The GPU against the reference backend, and against itself.

use std::ops::Range;

use reprise_engine::{
    Batch, CachePool, Device, Engine, ModelFiles, PAGE_TOKENS, PageId, Selected, Selection,
};

use crate::model::Mix;
use crate::{GPU, Result, load, tokens};

const PAGES_PER_STREAM: usize = 8;

/// A batch of the given positions from streams 0, 1 and so on.
fn batch(engine: &dyn Engine, chunks: impl IntoIterator<Item = Range<usize>>) -> Batch {
    let mut batch = Batch::default();
    for (stream, positions) in chunks.into_iter().enumerate() {
        let pages = ((stream * PAGES_PER_STREAM) as u32..).map(PageId);
        batch.push(&tokens(engine, stream, positions.clone()), positions.start, pages, 1);
    }
    batch
}

/// The largest ‖ours − truth‖ / ‖truth‖ of any row. NaN is larger than all.
fn worst_error(ours: &[f32], truth: &[f32], vocab_size: usize) -> f32 {
    assert_eq!(ours.len(), truth.len());
    let errors = ours.chunks(vocab_size).zip(truth.chunks(vocab_size)).map(|(ours, truth)| {
        let error: f32 = ours.iter().zip(truth).map(|(ours, truth)| (ours - truth).powi(2)).sum();
        (error / truth.iter().map(|truth| truth.powi(2)).sum::<f32>()).sqrt().abs()
    });
    errors.max_by(f32::total_cmp).expect("there are rows")
}

/// K types round their scales to F16 as well as their weights.
fn rounding_limit(mix: Mix) -> f32 {
    if mix.0.contains("_K") { 0.01 } else { 0.005 }
}

fn judge(what: &str, error: f32, limit: f32) -> Result<()> {
    println!("  {what:<44}{error:>9.5}  (limit {limit})");
    if error <= limit { Ok(()) } else { Err(format!("{what}: {error} is over the limit").into()) }
}

/// Runs steps of every size that has a kernel of its own.
pub fn parity(files: &ModelFiles, mix: Mix) -> Result<()> {
    let (mut gpu, mut reference) = (load(files, GPU, 64)?, load(files, Device::Reference, 64)?);
    let steps: [&[usize]; 5] = [&[130, 3, 1], &[1, 35, 1], &[1, 1, 17], &[9, 1, 2], &[1; 3]];
    let (mut done, mut ours, mut truth) = ([0; 3], Vec::new(), Vec::new());
    for lengths in steps {
        let chunks =
            done.iter_mut().zip(lengths).map(|(done, length)| std::mem::replace(done, *done + length)..*done);
        let batch = batch(&*gpu, chunks);
        ours.extend(gpu.forward(&batch)?);
        truth.extend(reference.forward(&batch)?);
    }
    judge(
        "parity with the reference",
        worst_error(&ours, &truth, gpu.shape().vocab_size),
        rounding_limit(mix),
    )
}

/// The logits at the end of a prompt: cold, and resumed from pages that another sequence wrote.
pub fn reuse(engine: &mut dyn Engine, mix: Mix) -> Result<()> {
    const LENGTH: usize = 300;
    let (vocab_size, whole) = (engine.shape().vocab_size, batch(engine, std::iter::once(0..LENGTH)));
    let cold = engine.forward(&whole)?.to_vec();
    judge("the same batch again", worst_error(engine.forward(&whole)?, &cold, vocab_size), 0.0)?;

    for cached in [100, LENGTH - 1] {
        let (shared, first_own) = (cached / PAGE_TOKENS, PAGES_PER_STREAM as u32);
        engine.copy(CachePool::Pages, PageId(shared as u32), PageId(first_own), cached % PAGE_TOKENS)?;
        let mut rest = Batch::default();
        let pages = (0..shared as u32).chain(first_own..).map(PageId);
        rest.push(&tokens(engine, 0, cached..LENGTH), cached, pages, 1);
        let error = worst_error(engine.forward(&rest)?, &cold, vocab_size);
        judge(&format!("warm against cold, {cached} of {LENGTH} cached"), error, 2.0 * rounding_limit(mix))?;
    }

    let selection = Selection { row: 0, top: Some(100), mask: None };
    engine.start(&whole)?;
    match (&engine.select(&[selection])?[0], selection.apply(&cold)) {
        (Selected::Top(ours), Selected::Top(truth)) if ours.tokens == truth.tokens => Ok(()),
        _ => Err("what the GPU selects is not the top of its logits".into()),
    }
}
