//! Times routing decisions for 8K-token prompts over 1,000 replicas, in the thread's CPU time (Linux only).
//!
//! `cargo run --release --example decision`

use std::collections::VecDeque;
use std::time::Duration;

use reprise_control_plane::{HashedPrompt, Publisher};
use reprise_proto::{Load, PrefixHash};
use reprise_router::routing::Routing;

const REPLICAS: usize = 1000;
const CHATS_PER_REPLICA: usize = 10;
const PROMPT_TOKENS: usize = 8192;
/// Every replica holds this much of each chat.
const SYSTEM_TOKENS: usize = 2048;
const TURN_TOKENS: usize = 256;
const IN_FLIGHT: usize = 4000;
const DECISIONS: usize = 10_000;

/// The kernel brings it up to date every few milliseconds, which is fine for a batch.
fn cpu_time() -> Duration {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").expect("this needs Linux");
    Duration::from_nanos(
        statistics.split(' ').next().and_then(|field| field.parse().ok()).expect("nanoseconds"),
    )
}

/// Runs of one token each, with their ends.
fn prompt(runs: &[(usize, usize)]) -> HashedPrompt {
    let mut tokens = Vec::with_capacity(PROMPT_TOKENS);
    runs.iter().for_each(|&(token, end)| tokens.resize(end, token as u32));
    HashedPrompt::new(PrefixHash::root("model", b""), tokens)
}

fn main() {
    let (mut routing, mut now) = (Routing::default(), Duration::ZERO);
    let history = |chat: usize| [(0, SYSTEM_TOKENS), (1 + chat, PROMPT_TOKENS - TURN_TOKENS)];
    let load = Load {
        cache_used_tokens: 400_000,
        cache_capacity_tokens: 400_000,
        prefill_tokens_per_second: 15_000.0,
        fetch_tokens_per_second: 20_000.0,
        ..Load::default()
    };
    for replica in 0..REPLICAS {
        let chats = (0..CHATS_PER_REPLICA).map(|chat| prompt(&history(chat * REPLICAS + replica)));
        let mut publisher = Publisher::new(0);
        publisher.update(chats.flat_map(|chat| chat.entries_after(0)).collect(), vec![], load);
        let id = routing.add_replica(replica, 16, now);
        routing.advertise(id, &publisher.snapshot(), now).expect("a snapshot stands alone");
    }

    let new = |index: usize| ((1 << 20) + index, PROMPT_TOKENS);
    let cases: [(&str, &dyn Fn(usize) -> HashedPrompt); 3] = [
        ("a follow-up turn", &|index| prompt(&[history(index)[0], history(index)[1], new(index)])),
        ("a new chat under the system prompt", &|index| prompt(&[(0, SYSTEM_TOKENS), new(index)])),
        ("nothing cached", &|index| prompt(&[new(index)])),
    ];
    let mut tickets = VecDeque::new();
    for (name, make) in cases {
        let started = cpu_time();
        let prompts = Vec::from_iter((0..DECISIONS).map(make));
        let hashed = cpu_time();
        for prompt in &prompts {
            now += Duration::from_millis(1);
            let ticket = routing.route(prompt, |_| true, |_, _| true, now).expect("there is room").ticket;
            routing.prefilled(ticket);
            tickets.push_back(ticket);
            if tickets.len() > IN_FLIGHT {
                routing.finish(tickets.pop_front().expect("it is not empty"), now);
            }
        }
        let each = |time: Duration| time.as_secs_f64() * 1e6 / DECISIONS as f64;
        let (deciding, hashing) = (each(cpu_time() - hashed), each(hashed - started));
        println!(
            "{name}: {deciding:.0} µs to decide and keep count, after {hashing:.0} µs to make and hash it"
        );
    }
}
