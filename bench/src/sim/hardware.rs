//! What a simulated worker is made of, and how long its steps take.

use std::path::Path;
use std::time::Duration;

use reprise_engine::{Batch, ModelShape, PAGE_TOKENS};
use reprise_worker::cache::{Cache, Footprint};
use reprise_worker::scheduler::{Limits, Scheduler};
use serde::{Deserialize, Serialize};

use super::Error;
use crate::text_file;

/// What an H100 is taken to reach: about 80% of its memory bandwidth, and 60% and 45% of its arithmetic.
const H100_BYTES_PER_SECOND: f64 = 2.6e12;
const H100_MATRIX_FLOPS: f64 = 600e12;
const H100_ATTENTION_FLOPS: f64 = 450e12;
/// To and from main memory that is not pinned.
const H100_COPY_BYTES_PER_SECOND: f64 = 12e9;
/// Operations for each byte of keys and values that a query meets, with four queries to a key.
const ATTENTION_FLOPS_PER_BYTE: f64 = 4.0;

pub const MODEL_ID: &str = "simulated";

/// The sizes of a model's state, at 16 bits.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum State {
    /// Llama 3.1 8B: 128 KiB a token
    Dense,
    /// gpt-oss-20b: 24 KiB a token, and as much again within a window of 128
    Window,
    /// Nemotron-H-8B: 16 KiB a token, and 99 MiB of recurrent state
    Hybrid,
}

impl State {
    pub fn shape(self) -> ModelShape {
        let pages = |kib_per_token: usize, multiply_adds_per_token| ModelShape {
            page_bytes: (kib_per_token * PAGE_TOKENS) << 10,
            multiply_adds_per_token,
            ..ModelShape::default()
        };
        match self {
            Self::Dense => pages(128, 7_500_000_000),
            Self::Window => {
                let full = pages(24, 3_600_000_000);
                ModelShape { window: 128, window_page_bytes: full.page_bytes, ..full }
            }
            Self::Hybrid => ModelShape { state_bytes: 99 << 20, ..pages(16, 7_500_000_000) },
        }
    }
}

/// A step takes the sum of these, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Costs {
    /// Once: reading the weights.
    pub step: f64,
    /// For each sequence that gets a token: the output matrix and sampling.
    pub output: f64,
    /// For each token evaluated.
    pub token: f64,
    /// For each token evaluated times each before it in its sequence,
    pub pair: f64,
    /// or, if that comes to more, for reading each of those once.
    pub key: f64,
    /// For each byte of a transfer. The replica's own thread copies it, so the next step waits.
    pub copied_byte: f64,
    /// The scheduler takes larger steps there.
    pub gpu: bool,
}

impl Costs {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let error = |cause: String| Error::Costs { path: path.to_owned(), cause };
        let text = text_file::read(path).map_err(|cause| error(cause.to_string()))?;
        let costs: Self = serde_json::from_str(&text).map_err(|cause| error(cause.to_string()))?;
        let times = [costs.step, costs.output, costs.token, costs.pair, costs.key, costs.copied_byte];
        let is_sane =
            costs.step + costs.token >= 1e-9 && times.iter().all(|time| (0.0..=60.0).contains(time));
        is_sane
            .then_some(costs)
            .ok_or_else(|| error("times must be 0 to 60 s, and step or token above 0".into()))
    }

    /// An estimate from the card's specifications.
    pub fn h100(shape: ModelShape) -> Self {
        let twice_the_weights = 2.0 * shape.multiply_adds_per_token as f64;
        let key_bytes = (shape.page_bytes / PAGE_TOKENS) as f64;
        Self {
            step: twice_the_weights / H100_BYTES_PER_SECOND,
            output: 10e-6,
            token: twice_the_weights / H100_MATRIX_FLOPS,
            pair: ATTENTION_FLOPS_PER_BYTE * key_bytes / H100_ATTENTION_FLOPS,
            key: key_bytes / H100_BYTES_PER_SECOND,
            copied_byte: 1.0 / H100_COPY_BYTES_PER_SECOND,
            gpu: true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub shape: ModelShape,
    pub costs: Costs,
    pub slots: usize,
    pub cache_bytes: usize,
    /// Zero for no disk tier.
    pub disk_bytes: usize,
    /// From a disk or a peer, and to a disk.
    pub transfer_bytes_per_second: f64,
    /// Each simulated token stands for this many, and so does each step. Times and bytes stay real.
    pub scale: usize,
}

impl Hardware {
    pub fn footprint(&self) -> Footprint {
        let Self { shape, scale, .. } = *self;
        let window = shape.window.div_ceil(scale);
        // A checkpoint keeps its size, though its window may now be less than a page.
        let window_bytes = shape.window.div_ceil(PAGE_TOKENS) * shape.window_page_bytes;
        let scaled = ModelShape {
            page_bytes: shape.page_bytes * scale,
            window_page_bytes: window_bytes / window.div_ceil(PAGE_TOKENS).max(1),
            window,
            multiply_adds_per_token: shape.multiply_adds_per_token * scale,
            ..shape
        };
        Footprint::new(scaled, self.limits().prefill_tokens / scale)
    }

    pub fn scheduler<T>(&self) -> Scheduler<T> {
        let cache = Cache::new(MODEL_ID.into(), Default::default(), self.footprint(), self.cache_bytes);
        Scheduler::new(cache, self.limits())
    }

    pub fn step_seconds(&self, batch: &Batch) -> f64 {
        let (Costs { step, output, token, pair, key, .. }, scale) = (self.costs, self.scale as f64);
        let chunks = batch.chunks().iter().map(|chunk| {
            let rows = chunk.rows.len() as f64;
            let context = scale * (chunk.position as f64 + rows / 2.0);
            chunk.outputs as f64 * output + rows * token + context * (rows * pair).max(key)
        });
        scale * (step + chunks.sum::<f64>())
    }

    pub fn transfer_time(&self, bytes: usize) -> Duration {
        Duration::from_secs_f64(bytes as f64 / self.transfer_bytes_per_second)
    }

    fn limits(&self) -> Limits {
        Limits::new(self.slots, self.costs.gpu)
    }
}
