//! Turns the bytes of a reply into text that is safe to send.

use std::sync::Arc;

/// Holds back unfinished characters and what may yet become a stop string.
///
/// The text and the stop do not depend on how the bytes are split: the stop string that is complete
/// first wins, and of those that end together, the longest.
#[derive(Clone, Debug)]
pub struct TextStream {
    stops: Vec<Stop>,
    /// The start of a character.
    unfinished: Vec<u8>,
    held: String,
    stopped: Option<usize>,
}

impl TextStream {
    /// Empty stop strings are ignored.
    pub fn new(stops: Vec<String>) -> Self {
        let stops = stops.into_iter().filter(|stop| !stop.is_empty()).map(Stop::new).collect();
        Self { stops, unfinished: Vec::new(), held: String::new(), stopped: None }
    }

    /// Returns the text that is now safe to send. Nothing follows a stop string.
    pub fn push(&mut self, bytes: &[u8]) -> String {
        self.unfinished.extend_from_slice(bytes);
        let tail = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let may_continue = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.release(self.unfinished.len() - if may_continue { tail.len() } else { 0 })
    }

    /// The stop string that ended the text.
    pub fn stopped(&self) -> Option<&str> {
        self.stopped.map(|index| &*self.stops[index].text)
    }

    /// Returns what was held back, now that no more bytes will come.
    pub fn finish(&mut self) -> String {
        let text = self.release(self.unfinished.len());
        self.stops.iter_mut().for_each(|stop| stop.matched = 0);
        text + &std::mem::take(&mut self.held)
    }

    /// Decodes the first `count` waiting bytes and returns the text that cannot start a stop string.
    fn release(&mut self, count: usize) -> String {
        let bytes = self.unfinished.drain(..count);
        if self.stopped.is_some() {
            return String::new();
        }
        let scanned = self.held.len();
        self.held.push_str(&String::from_utf8_lossy(bytes.as_slice()));
        for (at, byte) in self.held.bytes().enumerate().skip(scanned) {
            self.stops.iter_mut().for_each(|stop| stop.advance(byte));
            let complete = self.stops.iter().enumerate().filter(|(_, stop)| stop.matched == stop.text.len());
            if let Some((index, stop)) = complete.max_by_key(|(_, stop)| stop.matched) {
                self.stopped = Some(index);
                self.held.truncate(at + 1 - stop.matched);
                return std::mem::take(&mut self.held);
            }
        }
        let undecided = self.stops.iter().map(|stop| stop.matched).max().unwrap_or(0);
        self.held.drain(..self.held.len() - undecided).collect()
    }
}

/// A Knuth-Morris-Pratt matcher, so that the work per byte does not grow with the stop's length.
/// Clones share its tables.
#[derive(Clone, Debug)]
struct Stop {
    text: Arc<str>,
    /// For each prefix of `text`, the longest shorter prefix that it ends with.
    fallback: Arc<Vec<usize>>,
    /// The longest prefix of `text` that the reply ends with.
    matched: usize,
}

impl Stop {
    fn new(text: String) -> Self {
        let mut stop = Self { text: text.into(), fallback: vec![0].into(), matched: 0 };
        for at in 1..stop.text.len() {
            stop.advance(stop.text.as_bytes()[at]);
            Arc::make_mut(&mut stop.fallback).push(stop.matched);
        }
        Self { matched: 0, ..stop }
    }

    fn advance(&mut self, byte: u8) {
        let text = self.text.as_bytes();
        while self.matched > 0 && text[self.matched] != byte {
            self.matched = self.fallback[self.matched - 1];
        }
        self.matched += usize::from(text[self.matched] == byte);
    }
}
