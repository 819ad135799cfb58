//! What a run is asked to do.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Map, Value};

pub struct Plan {
    /// The server's first model if `None`.
    pub model: Option<String>,
    /// Asked of the server if `None`.
    pub context: Option<usize>,
    /// Fields to add to each request. A null takes one away.
    pub extra: Map<String, Value>,
    pub kind: Kind,
    pub file: Option<PathBuf>,
    pub sizes: Sizes,
    /// Conversations that take turns. If `None`, one for each user.
    pub chats: Option<usize>,
    /// Left to the scenario if `None`.
    pub pace: Option<Pace>,
    pub arrivals: Arrivals,
    /// In an open loop, later arrivals wait in the client, on the clock.
    pub max_in_flight: usize,
    /// For how long requests are sent.
    pub duration: Duration,
    pub requests: Option<u64>,
    /// Counted from a request's scheduled arrival.
    pub timeout: Duration,
    pub limits: Limits,
    /// Search for the highest rate, starting from that of `pace`.
    pub sweep: bool,
    /// The share of requests that must meet the limits for a sweep's step to pass.
    pub attainment: f64,
    /// Decides arrival times and lengths, but never the words.
    pub seed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// A closed loop: each user sends a request when its last has ended.
    Users(usize),
    /// An open loop, in requests per second.
    Rate(f64),
    /// An open loop, at a trace's own times.
    Recorded,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Arrivals {
    Poisson,
    Even,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kind {
    /// Unrelated prompts
    Single,
    /// Chats of several turns under shared system prompts
    Chat,
    /// Chats in which replies are regenerated and messages edited
    Edit,
    /// An agent that adds a tool's output each step, and clears old outputs
    Agent,
    /// The conversations of a ShareGPT-format --file
    Sharegpt,
    /// The lengths, shared prefixes and times of a trace in --file
    Replay,
}

/// What is `None` is left to the scenario.
#[derive(Clone, Default)]
pub struct Sizes {
    pub system_tokens: Option<usize>,
    pub system_prompts: Option<usize>,
    pub prompt_tokens: Option<Span>,
    pub output_tokens: Option<Span>,
    pub turns: Option<usize>,
}

/// A number of tokens, or a range of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub least: usize,
    pub most: usize,
}

/// What a request must stay within to count towards goodput.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub ttft: Option<Duration>,
    pub itl: Option<Duration>,
    pub request: Option<Duration>,
}

impl Limits {
    pub(super) fn describe(&self) -> Option<String> {
        let limits = [("first token", self.ttft), ("inter-token", self.itl), ("request", self.request)];
        let given =
            Vec::from_iter(limits.iter().filter_map(|(name, limit)| Some(format!("{name} {:?}", (*limit)?))));
        (!given.is_empty()).then(|| given.join(", "))
    }
}

impl fmt::Display for Pace {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Users(1) => write!(out, "1 user"),
            Self::Users(users) => write!(out, "{users} users"),
            Self::Rate(rate) => write!(out, "{} requests/s", (rate * 1e3).round() / 1e3),
            Self::Recorded => write!(out, "the trace's own times"),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.to_possible_value().unwrap_or_default().get_name())
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { least, most } = self;
        if least == most { write!(out, "{most}") } else { write!(out, "{least}-{most}") }
    }
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (least, most) = text.split_once('-').unwrap_or((text, text));
        match (least.parse::<u32>(), most.parse::<u32>()) {
            (Ok(least @ 1..), Ok(most)) if least <= most => {
                Ok(Self { least: least as usize, most: most as usize })
            }
            _ => Err("it must be a number of tokens, such as 512, or a range, such as 64-1024"),
        }
    }
}
