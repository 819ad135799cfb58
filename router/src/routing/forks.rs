//! Tells a prefix that many chats share from one chat's own history.
//!
//! A chat moves on, so each of its turns leaves the cache at a new position. New chats under one
//! system prompt all leave it at the same one.

use std::collections::HashMap;
use std::time::Duration;

use reprise_control_plane::HashedPrompt;
use reprise_proto::BLOCK_TOKENS;

use super::HALF_LIFE;

/// How many requests may leave from a position before the next shows it to be shared. A tail is
/// mostly the end of a turn, from which edits of the next message leave too, so it is given more.
const PRIVATE_FORKS_AT_EDGE: u32 = 1;
const PRIVATE_FORKS_AT_TAIL: u32 = 3;
const MAX_POSITIONS: usize = 1 << 16;

/// Where a request leaves the cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fork {
    /// Nothing is cached: a new chat.
    Root,
    /// It goes on with an earlier chat.
    Private,
    /// A new chat under a shared prefix. `uncounted_chats` earlier ones were taken for private.
    Shared { uncounted_chats: u32 },
}

impl Fork {
    pub fn uncounted_chats(self) -> f64 {
        if let Self::Shared { uncounted_chats } = self { uncounted_chats.into() } else { 0.0 }
    }
}

/// Counts by position. A count that is not raised for two generations is forgotten.
#[derive(Default)]
pub struct Forks {
    current: HashMap<u64, u32>,
    previous: HashMap<u64, u32>,
    current_since: Duration,
}

impl Forks {
    pub fn record(&mut self, prompt: &HashedPrompt, depth: usize, now: Duration) -> Fork {
        if depth == 0 {
            return Fork::Root;
        }
        if depth == prompt.last_position() {
            // The same prompt again does not branch.
            return Fork::Private;
        }
        let earlier = self.count(prompt.entry(depth).hash, now);
        let allowed =
            if depth.is_multiple_of(BLOCK_TOKENS) { PRIVATE_FORKS_AT_EDGE } else { PRIVATE_FORKS_AT_TAIL };
        if earlier < allowed {
            return Fork::Private;
        }
        Fork::Shared { uncounted_chats: if earlier == allowed { allowed } else { 0 } }
    }

    /// Returns the count before this one.
    fn count(&mut self, position: u64, now: Duration) -> u32 {
        if now >= self.current_since + HALF_LIFE || self.current.len() >= MAX_POSITIONS {
            self.previous = std::mem::take(&mut self.current);
            self.current_since = now;
        }
        let count =
            self.current.entry(position).or_insert_with(|| self.previous.remove(&position).unwrap_or(0));
        std::mem::replace(count, count.saturating_add(1))
    }
}
