//! Conversations from a file in ShareGPT's format. The users' messages are sent, and the recorded
//! replies only set the lengths to ask for.

use std::path::Path;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde::Deserialize;

use super::shape::Shape;
use super::{Conversation, MESSAGE_OVERHEAD, tokens_after, words};
use crate::load::Error;
use crate::load::exchange::{Message, Reply};
use crate::load::probe::Ruler;

/// Random words that start each conversation, so that it is new to the cache each time it is played.
const MARKER_WORDS: usize = 6;
const BYTES_PER_TOKEN: usize = 4;

#[derive(Deserialize)]
#[serde(expecting = "an object with `conversations`")]
struct Entry {
    #[serde(alias = "messages", alias = "items")]
    conversations: Vec<Line>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `from` and `value`")]
struct Line {
    #[serde(alias = "role")]
    from: Speaker,
    #[serde(alias = "content")]
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
enum Speaker {
    System,
    User,
    Assistant,
    Tool,
}

impl TryFrom<String> for Speaker {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.trim().to_lowercase().as_str() {
            "system" | "developer" => Ok(Self::System),
            "human" | "user" => Ok(Self::User),
            "gpt" | "assistant" | "chatgpt" | "bard" | "bing" | "model" | "function_call" => {
                Ok(Self::Assistant)
            }
            "tool" | "function" | "observation" => Ok(Self::Tool),
            _ => Err(format!("the speaker {name:?} is not `human`, `gpt`, `system` or `tool`")),
        }
    }
}

#[derive(Default)]
pub struct Record {
    system: Option<String>,
    /// What the user said, and the bytes of the reply if there was one.
    turns: Vec<(String, Option<usize>)>,
}

/// A JSON list of conversations, or one on each line.
pub fn read(path: &Path) -> Result<Vec<Record>, Error> {
    let failed = |reason: &dyn std::fmt::Display| Error(format!("cannot read {}: {reason}", path.display()));
    let text = crate::text_file::read(path).map_err(|error| failed(&error))?;
    let entries: Result<Vec<Entry>, _> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(&text),
        false => serde_json::Deserializer::from_str(&text).into_iter().collect(),
    };
    let records = entries.map_err(|error| failed(&error))?.into_iter().map(Record::from);
    let records = Vec::from_iter(records.filter(|record| !record.turns.is_empty()));
    if records.is_empty() {
        return Err(failed(&"no conversation in it has a message from `human` or `user`"));
    }
    Ok(records)
}

impl From<Entry> for Record {
    fn from(entry: Entry) -> Self {
        let mut record = Self::default();
        for Line { from, value } in entry.conversations {
            let Some(text) = value.filter(|text| !text.trim().is_empty()) else { continue };
            match (from, record.turns.last_mut()) {
                (Speaker::System, _) => record.system = Some(text),
                (Speaker::User, _) => record.turns.push((text, None)),
                (Speaker::Assistant, Some((_, reply_bytes))) => *reply_bytes.get_or_insert(0) += text.len(),
                (Speaker::Assistant, None) | (Speaker::Tool, _) => {}
            }
        }
        record
    }
}

/// Those that fit, shuffled, over and over.
pub fn conversations(
    records: &Arc<[Record]>,
    shape: Shape,
    ruler: Ruler,
    seed: u64,
) -> Result<Box<dyn Iterator<Item = Box<dyn Conversation>> + Send>, Error> {
    let (records, marker) = (records.clone(), words::fresh(MARKER_WORDS));
    let count = records.len();
    let start = move |index: usize, marker: &str| {
        let records = records.clone();
        let mut chat = Chat {
            records,
            index,
            shape,
            ruler,
            messages: Vec::new(),
            tokens: ruler.overhead,
            max_tokens: 0,
            turns: 0,
        };
        chat.start(marker).then_some(chat)
    };
    let mut order = Vec::from_iter((0..count).filter(|&index| start(index, &marker).is_some()));
    if order.is_empty() {
        return Err(Error(format!("no conversation in the file starts within {} tokens", shape.prompt.most)));
    }
    order.shuffle(&mut StdRng::seed_from_u64(seed));
    let chats = order.into_iter().cycle().filter_map(move |index| start(index, &words::fresh(MARKER_WORDS)));
    Ok(Box::new(chats.map(|chat| Box::new(chat) as Box<dyn Conversation>)))
}

struct Chat {
    records: Arc<[Record]>,
    index: usize,
    shape: Shape,
    ruler: Ruler,
    messages: Vec<Message>,
    /// An estimate for `messages`, on the high side.
    tokens: usize,
    max_tokens: usize,
    turns: usize,
}

impl Chat {
    fn start(&mut self, marker: &str) -> bool {
        if let Some(content) = self.records[self.index].system.clone() {
            self.push(Message { role: "system", content });
        }
        let fits = self.ask();
        if let Some(first) = self.messages.first_mut() {
            first.content.insert_str(0, &format!("{marker}\n\n"));
        }
        fits
    }

    /// Whether there is a next message, and it fits.
    fn ask(&mut self) -> bool {
        let Some((content, reply_bytes)) = self.records[self.index].turns.get(self.turns).cloned() else {
            return false;
        };
        let Shape { prompt, output, turns, .. } = self.shape;
        let is_too_long = content.len() / BYTES_PER_TOKEN > prompt.most;
        self.push(Message { role: "user", content });
        self.max_tokens =
            reply_bytes.map_or(output.most, |bytes| bytes / BYTES_PER_TOKEN).clamp(output.least, output.most);
        self.turns += 1;
        !is_too_long && self.turns <= turns && self.tokens + self.max_tokens <= self.ruler.room()
    }

    fn push(&mut self, message: Message) {
        // Code and other scripts take about twice the tokens of English, and no byte takes more than one.
        let tokens_per_byte = (2.0 * self.ruler.tokens_per_word / BYTES_PER_TOKEN as f64).min(1.0);
        self.tokens += (message.content.len() as f64 * tokens_per_byte) as usize + MESSAGE_OVERHEAD;
        self.messages.push(message);
    }
}

impl Conversation for Chat {
    fn turn(&self) -> (&[Message], usize) {
        (&self.messages, self.max_tokens)
    }

    fn advance(&mut self, reply: &Reply) -> bool {
        self.tokens = tokens_after(reply, self.tokens);
        self.messages.push(Message { role: "assistant", content: reply.text.clone() });
        self.ask()
    }
}
