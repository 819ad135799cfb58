//! How much memory each replica's cache gets, and what that buys.

use bytesize::ByteSize;
use reprise_engine::{ModelShape, PAGE_TOKENS};
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::Error;

/// The share of the memory left after the weights that caches take unless told otherwise.
const DEFAULT_SHARE: u64 = 4;
/// Bounds the bookkeeping for tiny models, whose pages are smaller than their entries in the tree.
const MAX_PAGES: u64 = 1 << 20;

/// One replica's part of the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    usual: u64,
    /// What it may grow to for the sake of a context size that was asked for.
    most: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Capacity {
    pub pages: usize,
    pub context: usize,
}

impl Budget {
    /// Divides `available` memory among `replicas`, each with its own copy of the weights.
    pub fn divide(available: u64, replicas: u64, weights: u64, asked: Option<u64>) -> Result<Self, Error> {
        let what = if asked.is_some() { "the weights and the cache" } else { "the weights" };
        let needed = weights.saturating_add(asked.unwrap_or(0)).saturating_mul(replicas);
        if needed > available {
            return Err(Error::OutOfMemory {
                what,
                needed: ByteSize(needed),
                available: ByteSize(available),
            });
        }
        let left = available / replicas - weights;
        Ok(Self { usual: asked.unwrap_or(left / DEFAULT_SHARE), most: asked.unwrap_or(left) })
    }

    /// Without `context`, a request may use as much of the trained context as the cache can hold.
    pub fn capacity(self, shape: ModelShape, context: Option<usize>) -> Result<Capacity, Error> {
        let (page_bytes, least) = (shape.page_bytes as u64, context.unwrap_or(PAGE_TOKENS));
        let needed = (least.div_ceil(PAGE_TOKENS) as u64).saturating_mul(page_bytes);
        let budget = self.most.min(MAX_PAGES * page_bytes);
        if needed > budget {
            return Err(Error::CacheTooSmall {
                context: least,
                needed: ByteSize(needed),
                budget: ByteSize(budget),
            });
        }
        let pages = (self.usual.clamp(needed, budget) / page_bytes) as usize;
        Ok(Capacity { pages, context: context.unwrap_or(shape.trained_context.min(pages * PAGE_TOKENS)) })
    }
}

/// Within the container's limit, if there is one. The page cache counts as available.
pub fn available_memory() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()));
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(in_container.unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: ModelShape = ModelShape {
        vocab_size: 1,
        trained_context: 4096,
        page_bytes: 100,
        window_page_bytes: 0,
        state_bytes: 0,
        window: 0,
        multiply_adds_per_token: 1,
    };

    fn capacity(
        available: u64,
        asked: Option<u64>,
        context: Option<usize>,
    ) -> Result<(usize, usize), String> {
        let capacity =
            Budget::divide(available, 2, 1000, asked).and_then(|budget| budget.capacity(SHAPE, context));
        capacity.map(|capacity| (capacity.pages, capacity.context)).map_err(|error| error.to_string())
    }

    #[test]
    fn by_default_caches_take_a_quarter_of_what_the_weights_leave() {
        assert_eq!(capacity(82_000, None, None), Ok((100, 4096)));
        assert_eq!(capacity(10_000, None, None), Ok((10, 640)));
    }

    #[test]
    fn the_default_grows_to_hold_a_context_that_was_asked_for_but_a_given_budget_does_not() {
        assert_eq!(capacity(10_000, None, Some(1000)), Ok((16, 1000)));
        let refusal = capacity(10_000, Some(1000), Some(1000)).unwrap_err();
        assert!(
            refusal.contains("1000 tokens needs 1.6 KiB") && refusal.contains("only 1000 B"),
            "{refusal}"
        );
    }

    #[test]
    fn what_does_not_fit_in_memory_is_refused() {
        assert!(capacity(1999, None, None).unwrap_err().contains("for the weights,"));
        assert!(capacity(10_000, Some(4001), None).unwrap_err().contains("the weights and the cache"));
    }
}
