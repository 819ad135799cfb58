//! Whether to fetch a position from another tier, or to evaluate its tokens.

use std::time::Duration;

use reprise_engine::{CachePool, PAGE_TOKENS};

use super::{Cache, Footprint, Resumption};

/// A transfer this much slower than evaluating is still made: it leaves the cores to other requests.
const GRACE_SECONDS: f64 = 0.01;
/// A modest figure for two copies within the host and one over PCIe.
const HOST_BYTES_PER_SECOND: f64 = 5e9;
const MIN_TOKENS_GAINED: usize = 16;
/// Shorter steps say more about memory bandwidth than about the speed of prefill.
const MIN_TOKENS_TO_MEASURE: usize = 64;
const SMOOTHING: f32 = 0.2;

/// The speeds of the two ways to reach a position.
#[derive(Clone, Copy)]
pub struct Speeds {
    transfer_bytes_per_second: f64,
    /// A moving average. Until it has been measured, fetching is taken to be quicker.
    prefill_tokens_per_second: Option<f32>,
}

impl Speeds {
    pub fn new(transfer_bytes_per_second: f64) -> Self {
        Self { transfer_bytes_per_second, prefill_tokens_per_second: None }
    }

    /// For fetching from host memory.
    pub fn within_host(self) -> Self {
        Self { transfer_bytes_per_second: self.transfer_bytes_per_second.max(HOST_BYTES_PER_SECOND), ..self }
    }

    pub fn prefill_tokens_per_second(&self) -> Option<f32> {
        self.prefill_tokens_per_second
    }

    pub fn measure(&mut self, step_tokens: usize, elapsed: Duration) {
        if step_tokens >= MIN_TOKENS_TO_MEASURE {
            let speed = step_tokens as f32 / elapsed.as_secs_f32();
            let average = self.prefill_tokens_per_second.get_or_insert(speed);
            *average += SMOOTHING * (speed - *average);
        }
    }
}

impl Cache {
    /// Of a long prefix, whose pages outweigh its checkpoint.
    pub fn fetch_tokens_per_second(&self, speeds: Speeds) -> f32 {
        let pages = speeds.transfer_bytes_per_second / self.footprint.bytes(CachePool::Pages) as f64;
        (pages * PAGE_TOKENS as f64) as f32
    }
}

impl Footprint {
    /// The first page to fetch on the way from `local` to `position`, if fetching is worth it.
    pub fn first_page_to_fetch(&self, local: Resumption, position: usize, speeds: Speeds) -> Option<usize> {
        let gained = position.checked_sub(local.position).filter(|&gained| gained >= MIN_TOKENS_GAINED)?;
        let first_page = local.matched / PAGE_TOKENS;
        let seconds = self.bytes_to_fetch(first_page, position) as f64 / speeds.transfer_bytes_per_second;
        let is_quicker = |speed: f32| seconds < gained as f64 / f64::from(speed) + GRACE_SECONDS;
        speeds.prefill_tokens_per_second.is_none_or(is_quicker).then_some(first_page)
    }

    pub fn bytes_to_fetch(&self, first_page: usize, position: usize) -> usize {
        let cache_chunks = self.chunks_of(usize::MAX / 2, first_page, position);
        self.transfer_bytes(cache_chunks.iter().flat_map(|cache_chunk| &cache_chunk.items))
    }
}
