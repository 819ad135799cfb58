//! Keeps a client's text from spelling control tokens.
//!
//! Quoting swaps the first character of each spelling for a stand-in. The tokenizer looks for control
//! tokens before it normalizes, and its first normalizers swap the stand-ins back. A prompt with quoted
//! messages is thus still tokenized whole, and only the template's own spellings become control tokens.

use std::borrow::Cow;

use serde_json::{Value, json};

/// Starts every stand-in. Unicode sets it aside for a program's internal use.
pub(crate) const MARK: char = '\u{fdd0}';
/// The character after the mark counts up from here, through a private use plane.
const FIRST_INDEX: char = '\u{100000}';

#[derive(Debug)]
pub(crate) struct Quoting {
    /// Sorted, and none starts with another.
    spellings: Vec<String>,
    /// The characters that have a stand-in: the mark itself, then those that start a spelling.
    quoted: Vec<char>,
}

impl Quoting {
    pub fn new(mut spellings: Vec<String>) -> Self {
        spellings.retain(|spelling| !spelling.is_empty());
        spellings.sort_unstable();
        spellings.dedup_by(|longer, shorter| longer.starts_with(shorter.as_str()));
        let initials = spellings.iter().filter_map(|spelling| spelling.chars().next());
        let mut quoted: Vec<char> = [MARK].into_iter().chain(initials).collect();
        quoted.dedup();
        Self { spellings, quoted }
    }

    fn stand_in(&self, original: char) -> String {
        let index = (FIRST_INDEX..).zip(&self.quoted).find(|(_, quoted)| **quoted == original);
        [MARK].into_iter().chain(index.map(|(index, _)| index)).collect()
    }

    /// The normalizers that undo quoting. The mark comes back last, so that it starts no stand-in.
    pub fn normalizers(&self) -> impl Iterator<Item = Value> {
        self.quoted.iter().rev().map(
            |&original| json!({"type": "Replace", "pattern": {"String": self.stand_in(original)}, "content": original}),
        )
    }

    /// Lets any mark in `text` survive the normalizers. Control spellings stay live.
    pub fn quote_marks<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if places_of(MARK, text).next().is_some() {
            text.replace(MARK, &self.stand_in(MARK)).into()
        } else {
            text.into()
        }
    }

    pub fn quote_spellings<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut quoted = String::new();
        let mut copied = 0;
        for (at, initial) in self.spellings_in(text) {
            quoted.push_str(&text[copied..at]);
            quoted.push_str(&self.stand_in(initial));
            copied = at + initial.len_utf8();
        }
        if copied == 0 { text.into() } else { (quoted + &text[copied..]).into() }
    }

    pub fn quote<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.quote_marks(text) {
            Cow::Borrowed(text) => self.quote_spellings(text),
            Cow::Owned(text) => self.quote_spellings(&text).into_owned().into(),
        }
    }

    /// Where spellings start, and with what. One that is cut off by the end of the text counts,
    /// because the template may trim the text and put the rest of the spelling after it.
    pub fn spellings_in(&self, text: &str) -> impl Iterator<Item = (usize, char)> {
        let end = text.trim_end().len();
        let places_of = |&initial: &char| places_of(initial, text).map(move |at| (at, initial));
        let mut found = Vec::from_iter(self.quoted[1..].iter().flat_map(places_of).filter(|&(at, _)| {
            self.starts_with_spelling(&text[at..]) || (at < end && self.begins_a_spelling(&text[at..end]))
        }));
        found.sort_unstable();
        found.into_iter()
    }

    fn starts_with_spelling(&self, text: &str) -> bool {
        let after = self.spellings.partition_point(|spelling| spelling.as_str() <= text);
        self.spellings[..after].last().is_some_and(|spelling| text.starts_with(spelling))
    }

    fn begins_a_spelling(&self, text: &str) -> bool {
        let next = self.spellings.partition_point(|spelling| spelling.as_str() < text);
        self.spellings.get(next).is_some_and(|spelling| spelling.starts_with(text))
    }
}

/// Every turn of a chat comes through here whole, and this is several times quicker than `match_indices`.
fn places_of(character: char, text: &str) -> impl Iterator<Item = usize> {
    let first_byte = character.encode_utf8(&mut [0; 4]).as_bytes()[0];
    memchr::memchr_iter(first_byte, text.as_bytes()).filter(move |&at| text[at..].starts_with(character))
}
