//! How busy a replica is: this router's requests as it counts them, and others' as last reported.

use reprise_proto::{Load, MAX_WAITING};

use super::chats::RecentChats;

/// Roughly how long a request holds its slot, in prompt tokens: a reply of 200 at a tenth of the speed.
const SLOT_TURN_TOKENS: f64 = 2000.0;

pub struct Replica<T> {
    pub label: T,
    pub chats: RecentChats,
    /// This router's requests, from dispatch.
    pub in_flight: u32,
    /// Their prompt tokens that are still to be evaluated.
    pub queued: usize,
    /// This router's finished requests that a report may still count.
    pub settling: u32,
    /// Prompt tokens a second, once measured.
    pub speed: Option<f64>,
    slots: u32,
    foreign_requests: u32,
    foreign_queued: f64,
}

impl<T> Replica<T> {
    pub fn new(label: T, slots: u32, chats: RecentChats) -> Self {
        Self {
            label,
            chats,
            in_flight: 0,
            queued: 0,
            settling: 0,
            speed: None,
            slots: slots.max(1),
            foreign_requests: 0,
            foreign_queued: 0.0,
        }
    }

    /// Takes only what this router cannot account for, so that a stale report of a chat's last turn
    /// does not drive its next turn away.
    pub fn report(&mut self, load: &Load) {
        let reported = load.running + load.waiting;
        self.foreign_requests = reported.saturating_sub(self.in_flight + self.settling);
        let foreign_share = f64::from(self.foreign_requests) / f64::from(reported.max(1));
        self.foreign_queued = load.queued_prefill_tokens as f64 * foreign_share;
        self.speed = Some(f64::from(load.prefill_tokens_per_second)).filter(|speed| speed.is_normal());
    }

    pub fn requests(&self) -> u32 {
        self.in_flight + self.foreign_requests
    }

    pub fn has_room(&self) -> bool {
        self.requests() < self.slots + MAX_WAITING
    }

    /// What a new request would wait for, in prompt tokens: others' prompts, and a free slot.
    pub fn backlog(&self) -> f64 {
        let turns = f64::from((self.requests() + 1).saturating_sub(self.slots)) / f64::from(self.slots);
        self.queued as f64 + self.foreign_queued + turns * SLOT_TURN_TOKENS
    }
}
