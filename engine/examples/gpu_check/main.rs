//! Checks and times GPU 0 on random weights at Llama-3.1-8B's sizes. It needs no downloads.
//!
//! `cargo run --release -p reprise-engine --features cuda --example gpu_check [-- WORD...]`
//!
//! `parity`, `reuse` and `speed` choose among those three, and names such as `Q4_K_M` among the types.
//! `small` takes sizes that the emulator can bear. Two words do something else: `scaling` times the CPU
//! backend on more and more threads, and `write` saves the Q4_K_M model as `random.gguf`, for a server to
//! load.

mod checks;
mod gguf;
mod model;
mod scaling;
mod speed;

use model::{MIXES, Q4_K_M, Sizes};
use reprise_engine::{CachePool, Device, Engine, ModelFiles, Threads};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const GPU: Device = Device::Cuda(0);
const LLAMA_8B: Sizes =
    Sizes { layers: 32, width: 4096, inner_width: 14336, query_heads: 32, key_heads: 8, vocab_size: 128_256 };
const SMALL: Sizes =
    Sizes { layers: 2, width: 256, inner_width: 2304, query_heads: 2, key_heads: 1, vocab_size: 2100 };
const PARTS: [&str; 3] = ["parity", "reuse", "speed"];
/// The types that get the whole model unless others are named.
const WHOLE_BY_DEFAULT: [&str; 3] = ["BF16", "Q8_0", "Q4_K_M"];

fn load(files: &ModelFiles, device: Device, pages: usize) -> Result<Box<dyn Engine>> {
    let mut engine = reprise_engine::load(files, device, &Threads::Unpinned(1), &|_| ())?;
    engine.reserve(CachePool::Pages, pages)?;
    Ok(engine)
}

/// Arbitrary tokens, which differ from stream to stream.
fn tokens(engine: &dyn Engine, stream: usize, positions: std::ops::Range<usize>) -> Vec<u32> {
    let vocab_size = engine.shape().vocab_size;
    positions.map(|position| ((position * 7919 + stream * 104_729) % vocab_size) as u32).collect()
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let (names, has) = (MIXES.map(|mix| mix.0), |word: &str| words.iter().any(|given| given == word));
    let known = [&PARTS[..], &names, &["small", "scaling", "write"]].concat();
    if let Some(word) = words.iter().find(|word| !known.contains(&word.as_str())) {
        return Err(format!("{word} is none of {}", known.join(", ")).into());
    }
    let chosen = |word, among: &[&str]| has(word) || !among.iter().any(|other| has(other));
    let sizes = if has("small") { SMALL } else { LLAMA_8B };
    if has("write") {
        return sizes.write(Q4_K_M, "random.gguf".as_ref());
    }
    if has("scaling") {
        return scaling::measure(
            &Sizes { layers: sizes.layers.min(4), vocab_size: 2100, ..sizes }.open(Q4_K_M)?,
        );
    }

    for mix in MIXES.into_iter().filter(|mix| chosen(mix.0, &names)) {
        let [parity, reuse, speed] = PARTS.map(|part| chosen(part, &PARTS));
        let is_loaded_whole = (reuse || speed) && (has(mix.0) || WHOLE_BY_DEFAULT.contains(&mix.0));
        if parity || is_loaded_whole {
            println!("{}", mix.0);
        }
        if parity {
            // The reference holds all weights as f32 in host memory, so it gets less of the model.
            let cut = Sizes { layers: 2, vocab_size: sizes.vocab_size.min(8192), ..sizes };
            checks::parity(&cut.open(mix)?, mix)?;
        }
        if is_loaded_whole {
            let files = sizes.open(mix)?;
            let start = std::time::Instant::now();
            let engine = &mut *load(&files, GPU, speed::PAGES)?;
            println!(
                "  {:<44}{:>9.1} s",
                "loading, with the check against the CPU",
                start.elapsed().as_secs_f32()
            );
            if reuse {
                checks::reuse(engine, mix)?;
            }
            if speed {
                let step_bytes = files.weight_bytes() as usize - sizes.embedding_bytes(mix);
                speed::measure(
                    engine,
                    sizes,
                    step_bytes,
                    if has("small") { &speed::SHORT } else { &speed::FULL },
                )?;
            }
        }
    }
    Ok(())
}
