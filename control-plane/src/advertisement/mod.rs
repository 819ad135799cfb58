//! How routers learn what each replica can resume from. Both ends are plain state machines.

mod index;
mod memo;
mod positions;
mod prompt;
mod publisher;

use reprise_proto::CacheEntry;

pub use index::{CacheIndex, OutOfSync};
pub use memo::HashMemo;
pub use positions::{Depths, ReplicaId};
pub use prompt::HashedPrompt;
pub use publisher::Publisher;

/// Sums up a set of entries, whatever order they came in.
#[derive(Clone, Copy, Default)]
struct Digest(u64);

impl Digest {
    /// Adds an entry that was absent, or removes one that was present.
    fn toggle(&mut self, entry: &CacheEntry) {
        self.0 ^= entry.hash;
    }
}
