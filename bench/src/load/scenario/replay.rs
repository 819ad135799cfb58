//! A trace's requests as text: each block's id becomes words, so prompts share what the trace's did.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::{Conversation, Workload, words};
use crate::load::Error;
use crate::load::exchange::{Message, Reply};
use crate::load::probe::Ruler;
use crate::trace::{Request, Trace};

/// For the least that a prompt and a reply are rounded up to.
const ROUNDING: usize = 8;

pub struct Replay(Arc<Trace>);

impl Replay {
    pub fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self(Arc::new(Trace::read(path).map_err(|error| Error(error.to_string()))?)))
    }

    /// Sessions were recorded apart, so they have no common clock.
    pub fn has_times(&self) -> bool {
        self.0.requests.iter().all(|request| request.turn.is_none())
    }

    /// One factor for all lengths, at which the longest request fits.
    pub fn scale(&self, ruler: Ruler) -> Result<f64, Error> {
        let longest =
            self.0.requests.iter().map(|request| request.prompt_tokens + request.reply_tokens).max();
        match ruler.room().saturating_sub(ruler.overhead + ROUNDING) {
            0 => Err(Error(format!("a context of {} has no room for a prompt", ruler.context))),
            room => Ok((room as f64 / longest.unwrap_or(1) as f64).min(1.0)),
        }
    }

    pub fn workload(&self, ruler: Ruler) -> Result<Workload, Error> {
        let (trace, scale) = (self.0.clone(), self.scale(ruler)?);
        let start = move |salt, turns: Vec<usize>| {
            let (trace, turns) = (trace.clone(), turns.into_iter());
            let mut session = Session { trace, turns, salt, scale, ruler, prompt: None, max_tokens: 0 };
            session.write_next();
            Box::new(session) as Box<dyn Conversation>
        };
        let requests = &self.0.requests;
        if self.has_times() {
            let salt = rand::random();
            let conversations = Box::new((0..requests.len()).map(move |index| start(salt, vec![index])));
            let times = Some(requests.iter().map(|request| request.arrival).collect());
            return Ok(Workload { conversations, times });
        }
        let mut sessions = BTreeMap::<_, Vec<_>>::new();
        for (index, request) in requests.iter().enumerate() {
            sessions.entry(request.turn.map(|turn| turn.session)).or_default().push(index);
        }
        // Each time round has words of its own.
        let round = move |salt| sessions.clone().into_values().map(move |turns| (salt, turns));
        let rounds = std::iter::repeat_with(rand::random).flat_map(round);
        Ok(Workload {
            conversations: Box::new(rounds.map(move |(salt, turns)| start(salt, turns))),
            times: None,
        })
    }
}

struct Session {
    trace: Arc<Trace>,
    /// Places in the trace.
    turns: std::vec::IntoIter<usize>,
    salt: u64,
    scale: f64,
    ruler: Ruler,
    prompt: Option<Message>,
    max_tokens: usize,
}

impl Session {
    fn write_next(&mut self) -> bool {
        let Some(index) = self.turns.next() else { return false };
        let Request { prompt_tokens, reply_tokens, blocks, .. } = &self.trace.requests[index];
        let words_before = |block: usize| match (block * self.trace.block_tokens).min(*prompt_tokens) {
            0 => 0,
            tokens => self.ruler.words((tokens as f64 * self.scale) as usize),
        };
        let mut content = String::new();
        for (place, &id) in blocks.iter().enumerate() {
            let mut random = SmallRng::seed_from_u64(self.salt ^ u64::from(id));
            words::append(&mut content, words_before(place + 1) - words_before(place), &mut random);
        }
        self.prompt = Some(Message { role: "user", content });
        self.max_tokens = (*reply_tokens as f64 * self.scale).ceil() as usize;
        true
    }
}

impl Conversation for Session {
    fn turn(&self) -> (&[Message], usize) {
        (self.prompt.as_slice(), self.max_tokens)
    }

    fn advance(&mut self, _: &Reply) -> bool {
        self.write_next()
    }
}
