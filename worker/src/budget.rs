//! How much memory each replica's cache gets, and what that buys.

use bytesize::ByteSize;
use reprise_engine::PAGE_TOKENS;

use crate::Error;
use crate::cache::Footprint;

/// The share of the memory left after the weights that caches take unless told otherwise.
const DEFAULT_SHARE: u64 = 4;
/// Kept for a replica's activations and buffers, whatever the model.
const WORKING_BYTES: u64 = 128 << 20;
/// A further part of the weights' size: they grow a few percent when repacked, and activations with them.
const WORKING_SHARE: u64 = 16;

/// One replica's part of the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    usual: u64,
    /// What it may grow to for the sake of a context size that was asked for.
    most: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Capacity {
    pub bytes: usize,
    pub context: usize,
}

impl Budget {
    /// Divides `available` memory among `replicas`, each with its own copy of the weights.
    pub fn divide(available: u64, replicas: u64, weights: u64, asked: Option<u64>) -> Result<Self, Error> {
        let what = if asked.is_some() { "the weights and the cache" } else { "the weights" };
        let fixed = weights + weights / WORKING_SHARE + WORKING_BYTES;
        let needed = fixed.saturating_add(asked.unwrap_or(0)).saturating_mul(replicas);
        if needed > available {
            return Err(Error::OutOfMemory {
                what,
                replicas,
                needed: ByteSize(needed),
                available: ByteSize(available),
            });
        }
        let left = available / replicas - fixed;
        Ok(Self { usual: asked.unwrap_or(left / DEFAULT_SHARE), most: asked.unwrap_or(left) })
    }

    /// What two limits on the same replica both allow.
    pub fn min(self, other: Self) -> Self {
        Self { usual: self.usual.min(other.usual), most: self.most.min(other.most) }
    }

    /// Whether enough is left for a cache that this copy of the weights is worth its memory.
    pub fn is_roomy(self, weights: u64) -> bool {
        self.most >= weights / DEFAULT_SHARE
    }

    /// A GPU has no other use for what it can `spare`.
    pub fn on_gpu(spare: u64, asked: Option<u64>) -> Self {
        let bytes = asked.unwrap_or(spare);
        Self { usual: bytes, most: bytes }
    }

    /// Without `context`, a request may use as much of the trained context as the cache can hold.
    pub fn capacity(
        self,
        footprint: Footprint,
        trained_context: usize,
        context: Option<usize>,
    ) -> Result<Capacity, Error> {
        let least = context.unwrap_or(PAGE_TOKENS);
        let needed = footprint.budget_for(least) as u64;
        if needed > self.most {
            return Err(Error::CacheTooSmall {
                context: least,
                needed: ByteSize(needed),
                budget: ByteSize(self.most),
            });
        }
        let bytes = self.usual.max(needed) as usize;
        Ok(Capacity { bytes, context: context.unwrap_or(trained_context.min(footprint.tokens_in(bytes))) })
    }
}

#[cfg(test)]
mod tests {
    use reprise_engine::ModelShape;

    use super::*;

    const KIB: u64 = 1024;

    /// In KiB, for two replicas whose weights take 85 each when loaded, and pages of 10. Gives the budget and the context.
    fn capacity(available: u64, asked: Option<u64>, context: Option<usize>) -> Result<(u64, usize), String> {
        let footprint = Footprint::new(ModelShape { page_bytes: 10 << 10, ..ModelShape::default() }, 512);
        let budget =
            Budget::divide(available * KIB + 2 * WORKING_BYTES, 2, 80 * KIB, asked.map(|asked| asked * KIB));
        let capacity = budget.and_then(|budget| budget.capacity(footprint, 4096, context));
        capacity
            .map(|capacity| (capacity.bytes as u64 / KIB, capacity.context))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn by_default_caches_take_a_quarter_of_what_the_weights_leave() {
        assert_eq!(capacity(8170, None, None), Ok((1000, 4096)));
        assert_eq!(capacity(970, None, None), Ok((100, 576)));
    }

    #[test]
    fn the_default_grows_to_hold_a_context_that_was_asked_for_but_a_given_budget_does_not() {
        assert_eq!(capacity(970, None, Some(1000)), Ok((170, 1000)));
        let refusal = capacity(970, Some(100), Some(1000)).unwrap_err();
        assert!(
            refusal.contains("1000 tokens needs 170.0 KiB") && refusal.contains("only 100.0 KiB"),
            "{refusal}"
        );
    }

    #[test]
    fn what_does_not_fit_in_memory_is_refused() {
        assert!(capacity(169, None, None).unwrap_err().contains("for the weights of 2"));
        assert!(capacity(970, Some(401), None).unwrap_err().contains("the weights and the cache"));
    }
}
