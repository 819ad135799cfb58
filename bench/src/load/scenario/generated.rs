//! The scenarios that are made up: single turns, chats, chats with second thoughts, and agents.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::shape::Shape;
use super::{Conversation, MESSAGE_OVERHEAD, tokens_after, words};
use crate::load::exchange::{Message, Reply};
use crate::load::probe::Ruler;
use crate::load::{Kind, Span};

/// An agent clears the outputs of all but its latest steps, every so many steps.
const STEPS_BETWEEN_CLEARINGS: usize = 8;
const STEPS_KEPT: usize = 2;
const CLEARED: &str = "[cleared]";

pub fn conversations(
    kind: Kind,
    shape: Shape,
    ruler: Ruler,
    seed: u64,
) -> Box<dyn Iterator<Item = Box<dyn Conversation>> + Send> {
    let system = |_| Message { role: "system", content: words::fresh(ruler.words(shape.system_tokens)) };
    let systems = Vec::from_iter((0..shape.system_prompts).filter(|_| shape.system_tokens > 0).map(system));
    let mut random = StdRng::seed_from_u64(seed);
    let mut place = random.random::<f64>();
    Box::new((0..).map(move |index| {
        // Steps of the golden ratio cover the range evenly, so short runs have the same mean length.
        place = (place + 0.618_033_988_749_895).fract();
        let messages = Vec::from_iter(systems.get(index % shape.system_prompts).cloned());
        let overhead = if messages.is_empty() { ruler.overhead } else { 0 };
        let random = StdRng::from_rng(&mut random);
        let mut chat = Chat {
            kind,
            shape,
            ruler,
            random,
            messages,
            tokens: shape.system_tokens,
            max_tokens: 0,
            turns: 1,
        };
        chat.ask(pick(shape.prompt, place).saturating_sub(overhead));
        Box::new(chat) as Box<dyn Conversation>
    }))
}

/// `place` is from 0 up to 1.
fn pick(Span { least, most }: Span, place: f64) -> usize {
    least + (place * (most - least + 1) as f64) as usize
}

struct Chat {
    kind: Kind,
    shape: Shape,
    ruler: Ruler,
    /// For lengths and choices.
    random: StdRng,
    /// Any system prompt, and then the user and the assistant by turns.
    messages: Vec<Message>,
    /// An estimate for `messages`.
    tokens: usize,
    max_tokens: usize,
    turns: usize,
}

impl Conversation for Chat {
    fn turn(&self) -> (&[Message], usize) {
        (&self.messages, self.max_tokens)
    }

    fn advance(&mut self, reply: &Reply) -> bool {
        if self.turns == self.shape.turns {
            return false;
        }
        match (self.kind, self.turns % 4) {
            // The same request again, as from a "regenerate" button.
            (Kind::Edit, 2) => {}
            (Kind::Edit, 0) => self.edit(),
            _ => self.continue_after(reply),
        }
        self.turns += 1;
        self.has_room()
    }
}

impl Chat {
    fn ask(&mut self, tokens: usize) {
        self.messages.push(Message { role: "user", content: words::fresh(self.ruler.words(tokens)) });
        self.tokens += tokens + MESSAGE_OVERHEAD;
        self.max_tokens = pick(self.shape.output, self.random.random());
    }

    fn has_room(&self) -> bool {
        self.tokens + self.max_tokens <= self.ruler.room()
    }

    fn continue_after(&mut self, reply: &Reply) {
        self.tokens = tokens_after(reply, self.tokens);
        self.messages.push(Message { role: "assistant", content: reply.text.clone() });
        let tokens = pick(self.shape.prompt, self.random.random());
        self.ask(tokens);
        if self.kind == Kind::Agent
            && (self.turns.is_multiple_of(STEPS_BETWEEN_CLEARINGS) || !self.has_room())
        {
            self.clear_old_outputs();
        }
    }

    /// Rewrites one of the user's messages from some word on, and drops what followed it.
    fn edit(&mut self) {
        let turns_back = self.random.random_range(0..self.messages.len().div_ceil(2));
        self.messages.truncate(self.messages.len() - 2 * turns_back);
        let Some(Message { content, .. }) = self.messages.last_mut() else { return };
        let count = content.split(' ').count();
        let kept = self.random.random_range(0..count);
        *content = Vec::from_iter(content.split(' ').take(kept)).join(" ");
        words::append(content, count - kept, &mut rand::rng());
    }

    fn clear_old_outputs(&mut self) {
        // The first message from the user is the task. The others are tools' outputs.
        let outputs = self.messages.iter_mut().filter(|message| message.role == "user").skip(1);
        for output in Vec::from_iter(outputs).into_iter().rev().skip(STEPS_KEPT) {
            let words = std::mem::replace(&mut output.content, CLEARED.into()).matches(' ').count();
            self.tokens = self.tokens.saturating_sub((words as f64 * self.ruler.tokens_per_word) as usize);
        }
    }
}
