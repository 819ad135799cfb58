//! The text that has come and is not yet understood. No answer here depends on how it was split.

/// No name of a tool or of a parameter is longer.
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Default)]
pub(super) struct Input {
    buffer: String,
    at: usize,
    /// A place that the parser may yet go back to.
    bookmark: Option<usize>,
    pub ended: bool,
}

impl Input {
    pub fn push(&mut self, text: &str) {
        let unneeded = self.bookmark.unwrap_or(self.at);
        self.buffer.drain(..unneeded);
        self.at -= unneeded;
        self.bookmark = self.bookmark.map(|_| 0);
        self.buffer += text;
    }

    pub fn rest(&self) -> &str {
        &self.buffer[self.at..]
    }

    pub fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    pub fn next(&mut self) -> Option<char> {
        self.peek().inspect(|letter| self.at += letter.len_utf8())
    }

    /// Gives the character after the whitespace, and leaves it.
    pub fn skip_whitespace(&mut self) -> Option<char> {
        self.at = self.buffer.len() - self.rest().trim_start().len();
        self.peek()
    }

    /// Whether `marker` comes next. `None` if it is too early to say.
    pub fn sees(&self, marker: &str) -> Option<bool> {
        let is_there = self.rest().starts_with(marker);
        (is_there || self.ended || !marker.starts_with(self.rest())).then_some(is_there)
    }

    /// As `sees`, and passes the marker.
    pub fn eat(&mut self, marker: &str) -> Option<bool> {
        self.sees(marker).inspect(|&is_there| self.at += if is_there { marker.len() } else { 0 })
    }

    /// Takes the text that is certainly before any of `markers`. True if one comes next.
    pub fn until(&mut self, markers: &[impl AsRef<str>]) -> (&str, bool) {
        let start = self.at;
        let found = loop {
            let sight =
                markers.iter().map(|marker| self.sees(marker.as_ref())).find(|&seen| seen != Some(false));
            if sight.is_some() || self.next().is_none() {
                break sight == Some(Some(true));
            }
        };
        (&self.buffer[start..self.at], found)
    }

    /// Adds to `name` what is before `marker`. Says whether the marker comes next, or the name is too long.
    pub fn name(&mut self, name: &mut String, marker: &str) -> Option<bool> {
        while !self.sees(marker)? {
            if name.len() > MAX_NAME_BYTES {
                return Some(false);
            }
            name.push(self.next()?);
        }
        Some(true)
    }

    pub fn set_bookmark(&mut self) {
        self.bookmark = Some(self.at);
    }

    pub fn has_bookmark(&self) -> bool {
        self.bookmark.is_some()
    }

    pub fn drop_bookmark(&mut self) {
        self.bookmark = None;
    }

    pub fn rewind(&mut self) {
        self.at = self.bookmark.take().unwrap_or(self.at);
    }

    /// Takes what has been passed since the bookmark.
    pub fn since_bookmark(&mut self) -> &str {
        &self.buffer[self.bookmark.take().unwrap_or(self.at)..self.at]
    }
}
