//! The built-in workload: chats of several turns, under a few system prompts.

use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::trace::{Request, Trace, Turn};

const BLOCK_TOKENS: usize = 64;

/// Ranges are drawn from evenly. Lengths are in tokens.
pub struct Chats {
    pub count: usize,
    pub system_prompts: usize,
    pub system_tokens: usize,
    pub turns: RangeInclusive<usize>,
    pub message_tokens: RangeInclusive<usize>,
    pub reply_tokens: RangeInclusive<usize>,
    pub think_seconds: RangeInclusive<f64>,
}

impl Default for Chats {
    fn default() -> Self {
        Self {
            count: 200,
            system_prompts: 4,
            system_tokens: 2048,
            turns: 1..=9,
            message_tokens: 50..=4000,
            reply_tokens: 50..=450,
            think_seconds: 2.0..=30.0,
        }
    }
}

impl Chats {
    pub fn trace(&self, seed: u64) -> Trace {
        let (mut random, mut requests) = (StdRng::seed_from_u64(seed), Vec::new());
        let system_blocks = self.system_tokens / BLOCK_TOKENS;
        let mut fresh_blocks = (self.system_prompts * system_blocks) as u32..;
        for session in 0..self.count {
            let first_block = (session % self.system_prompts * system_blocks) as u32;
            let mut blocks = Vec::from_iter((first_block..).take(system_blocks));
            let (mut length, mut arrival) = (self.system_tokens, Duration::ZERO);
            for turn in 0..random.random_range(self.turns.clone()) {
                let think_seconds =
                    if turn == 0 { 0.0 } else { random.random_range(self.think_seconds.clone()) };
                let think_time = Duration::from_secs_f64(think_seconds);
                let prompt_tokens = length + random.random_range(self.message_tokens.clone());
                let reply_tokens = random.random_range(self.reply_tokens.clone());
                blocks
                    .extend(fresh_blocks.by_ref().take(prompt_tokens.div_ceil(BLOCK_TOKENS) - blocks.len()));
                arrival += think_time;
                let turn = Some(Turn { session, think_time });
                requests.push(Request { arrival, turn, prompt_tokens, reply_tokens, blocks: blocks.clone() });
                blocks.truncate(prompt_tokens / BLOCK_TOKENS);
                length = prompt_tokens + reply_tokens;
            }
        }
        requests.sort_by_key(|request| request.arrival);
        Trace { block_tokens: BLOCK_TOKENS, requests }
    }
}
