//! A reply, before any dialect has written it.

use std::time::{SystemTime, UNIX_EPOCH};

use reprise_proto::{Miss, Token};
use reprise_text::Segment;
use serde::Serialize;
use serde_json::{Value, json};

/// What one choice has to say.
pub enum Output {
    /// The named worker has it. This comes again whenever it moves.
    Dispatched(String),
    Progress(Progress),
    Piece(Piece),
    End(Ending),
}

/// How far a prompt has been evaluated, in tokens.
#[derive(Serialize)]
pub struct Progress {
    pub total: u32,
    pub cache: u32,
    /// The cached ones included.
    pub processed: u32,
    pub time_ms: u64,
}

/// Some of a reply, or all of it. Text may lag behind its tokens, while a character is unfinished
/// or a stop string may be under way.
#[derive(Default)]
pub struct Piece {
    /// Of a raw prompt's reply.
    pub text: String,
    /// Of a chat's.
    pub segments: Vec<Segment>,
    pub tokens: Vec<Token>,
    /// So far, if the request wants timings with every token.
    pub work: Option<Work>,
}

impl Piece {
    pub fn append(&mut self, next: Self) {
        self.text += &next.text;
        next.segments.into_iter().for_each(|segment| segment.append_to(&mut self.segments));
        self.tokens.extend(next.tokens);
    }
}

#[derive(Clone)]
pub enum Finish {
    EndOfReply,
    StopString(String),
    /// A call that is cut short, by whatever, counts as this too.
    Length,
    ToolCalls,
}

impl Finish {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::EndOfReply | Self::StopString(_) => "stop",
            Self::Length => "length",
            Self::ToolCalls => "tool_calls",
        }
    }
}

/// The work done for a request, and where.
#[derive(Clone, Default)]
pub struct Work {
    pub worker: String,
    pub replica: u32,
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    /// What routing expected to be cached.
    pub expected_tokens: usize,
    pub matched_tokens: usize,
    pub miss: Option<Miss>,
    pub generated_tokens: usize,
    /// A choice's first token comes from the prompt's last step, and each of the others takes one.
    pub decode_steps: usize,
    pub prompt_ms: f64,
    pub generation_ms: f64,
    /// How often it went on at another worker, and the tokens evaluated again for that.
    pub moves: usize,
    pub replayed_tokens: usize,
}

impl Work {
    /// Together with another choice for the same prompt, which counts once.
    pub fn with_choice(self, other: Self) -> Self {
        Self {
            cached_tokens: self.cached_tokens.min(other.cached_tokens),
            matched_tokens: self.matched_tokens.min(other.matched_tokens),
            miss: self.miss.or(other.miss),
            generated_tokens: self.generated_tokens + other.generated_tokens,
            decode_steps: self.decode_steps + other.decode_steps,
            prompt_ms: self.prompt_ms.max(other.prompt_ms),
            generation_ms: self.generation_ms.max(other.generation_ms),
            moves: self.moves + other.moves,
            replayed_tokens: self.replayed_tokens + other.replayed_tokens,
            ..self
        }
    }

    /// Together with the work for another prompt, done side by side.
    pub fn with_prompt(self, other: Self) -> Self {
        Self {
            prompt_tokens: self.prompt_tokens + other.prompt_tokens,
            cached_tokens: self.cached_tokens + other.cached_tokens,
            matched_tokens: self.matched_tokens + other.matched_tokens,
            expected_tokens: self.expected_tokens + other.expected_tokens,
            ..self.with_choice(other)
        }
    }

    /// Why fewer tokens were reused than matched.
    pub fn miss_reason(&self) -> Option<&'static str> {
        self.miss.map(|miss| match miss {
            Miss::NoCheckpoint => "no_checkpoint",
            Miss::WindowEvicted => "window_evicted",
            Miss::CacheSkipped => "cache_prompt_off",
            Miss::Unspecified => "unknown",
        })
    }

    /// llama-server's `timings`, with the match, the worker and the replica.
    pub fn timings(&self) -> Value {
        let ratio = |a: f64, b: f64| if b > 0.0 { a / b } else { 0.0 };
        let evaluated = self.prompt_tokens.saturating_sub(self.cached_tokens);
        let steps = self.decode_steps as f64;
        json!({
            "cache_n": self.cached_tokens,
            "matched_n": self.matched_tokens,
            "miss_reason": self.miss_reason(),
            "prompt_n": evaluated,
            "prompt_ms": self.prompt_ms,
            "prompt_per_token_ms": ratio(self.prompt_ms, evaluated as f64),
            "prompt_per_second": ratio(1e3 * evaluated as f64, self.prompt_ms),
            "predicted_n": self.generated_tokens,
            "predicted_ms": self.generation_ms,
            "predicted_per_token_ms": ratio(self.generation_ms, steps),
            "predicted_per_second": ratio(1e3 * steps, self.generation_ms),
            "worker": self.worker,
            "replica": self.replica,
            "moves": self.moves,
            "replayed_n": self.replayed_tokens,
        })
    }
}

pub struct Ending {
    pub finish: Finish,
    pub work: Work,
    pub reasoning_tokens: usize,
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
