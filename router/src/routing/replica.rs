//! How busy a replica is: as it last reported, set right by what this router knows of its own requests.

use reprise_proto::{Load, MAX_WAITING};

pub struct Replica<T> {
    pub label: T,
    /// The new chats that this router has lately sent it, and the prompt tokens that it has lately evaluated
    /// for any router. Both fade.
    pub chats: f64,
    pub written: f64,
    /// Since it started.
    evaluated: Option<u64>,
    pub slots: u32,
    /// This router's requests, from dispatch.
    pub in_flight: u32,
    /// This router's finished requests that a report may still count.
    pub settling: u32,
    foreign_requests: u32,
    /// Prompt tokens still to be evaluated.
    queued: Tokens,
    /// The cache that running and waiting requests need.
    claimed: Tokens,
    /// Seconds for a prompt token, once measured.
    pub pace: Option<f64>,
    /// Whether it fetches a prefix quicker than it evaluates it.
    pub pulls: bool,
    /// In tokens, and the share of that in use.
    pub capacity: usize,
    pub fullness: f64,
}

#[derive(Default)]
struct Tokens {
    /// Of this router's requests, as they were dispatched.
    own: usize,
    reported: usize,
    /// Dispatched, and in no report yet.
    unreported: usize,
}

impl<T> Replica<T> {
    pub fn new(label: T, slots: u32, chats: f64) -> Self {
        Self {
            label,
            chats,
            written: 0.0,
            evaluated: None,
            slots: slots.max(1),
            in_flight: 0,
            settling: 0,
            foreign_requests: 0,
            queued: Tokens::default(),
            claimed: Tokens::default(),
            pace: None,
            pulls: false,
            capacity: usize::MAX,
            fullness: 0.0,
        }
    }

    pub fn report(&mut self, load: &Load) {
        let requests = load.running + load.waiting;
        self.foreign_requests = requests.saturating_sub(self.in_flight + self.settling);
        self.queued.reported = load.queued_prefill_tokens as usize;
        self.claimed.reported = load.claimed_tokens as usize;
        // Otherwise some are still on their way, or fetching their state.
        if requests >= self.in_flight {
            (self.queued.unreported, self.claimed.unreported) = (0, 0);
        }
        let evaluated = load.prompt_tokens.saturating_sub(load.reused_tokens);
        self.written +=
            evaluated.saturating_sub(self.evaluated.replace(evaluated).unwrap_or(evaluated)) as f64;
        self.pace = Some(f64::from(load.prefill_tokens_per_second).recip()).filter(|pace| pace.is_normal());
        self.pulls = load.fetch_tokens_per_second > load.prefill_tokens_per_second;
        if let capacity @ 1.. = load.cache_capacity_tokens {
            (self.capacity, self.fullness) =
                (capacity as usize, load.cache_used_tokens as f64 / capacity as f64);
        }
    }

    pub fn dispatched(&mut self, prompt_tokens: usize, uncached: usize) {
        self.in_flight += 1;
        for (tokens, more) in [(&mut self.queued, uncached), (&mut self.claimed, prompt_tokens)] {
            tokens.own += more;
            tokens.unreported += more;
        }
    }

    pub fn prefilled(&mut self, uncached: usize) {
        self.queued.own -= uncached;
    }

    pub fn finished(&mut self, prompt_tokens: usize) {
        self.in_flight -= 1;
        self.settling += 1;
        self.claimed.own -= prompt_tokens;
    }

    pub fn requests(&self) -> u32 {
        self.in_flight + self.foreign_requests
    }

    pub fn has_room(&self) -> bool {
        self.requests() < self.slots + MAX_WAITING
    }

    pub fn queued(&self) -> usize {
        self.estimate(&self.queued)
    }

    pub fn claimed(&self) -> usize {
        self.estimate(&self.claimed)
    }

    /// A report shows progress, and what other routers have sent. Without those it cannot exceed this
    /// router's own count, so a stale report of a chat's last turn does not drive its next turn away.
    fn estimate(&self, tokens: &Tokens) -> usize {
        let heard = tokens.reported + tokens.unreported;
        if self.foreign_requests > 0 { heard } else { heard.min(tokens.own) }
    }
}
