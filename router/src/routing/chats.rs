//! A count of new chats that fades with time.

use std::time::Duration;

pub const HALF_LIFE: Duration = Duration::from_secs(60);

pub struct RecentChats {
    count: f64,
    counted_at: Duration,
}

impl RecentChats {
    pub fn new(count: f64, now: Duration) -> Self {
        Self { count, counted_at: now }
    }

    pub fn at(&self, now: Duration) -> f64 {
        self.count * (-now.saturating_sub(self.counted_at).div_duration_f64(HALF_LIFE)).exp2()
    }

    pub fn add(&mut self, chats: u32, now: Duration) {
        *self = Self::new(self.at(now) + f64::from(chats), now);
    }
}
