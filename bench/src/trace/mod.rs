//! Recorded traffic: when requests came, how long they were, and which prefixes they shared.
//!
//! A `.jsonl` file is read in Mooncake's format. A `.json` file, or a folder of them, is read as
//! kv-cache-tester's agent sessions.

mod mooncake;
mod sessions;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Well above any model's context. It bounds the memory that one line of a file can ask for.
const MAX_TOKENS: usize = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// The tokens that each of [`Request::blocks`] stands for.
    pub block_tokens: usize,
    /// In order of arrival, and never empty.
    pub requests: Vec<Request>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// From the trace's first request. Sessions were recorded apart, so each starts at zero.
    pub arrival: Duration,
    /// Set if the trace says which conversation this belongs to.
    pub turn: Option<Turn>,
    /// Both are at least 1.
    pub prompt_tokens: usize,
    pub reply_tokens: usize,
    /// One id for each block of the prompt, the last of which may be short. Two requests of a trace have
    /// an id in common only if they agree up to that block's end. Ids count up from 0.
    pub blocks: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Turn {
    /// Counts up from 0.
    pub session: usize,
    /// Between the end of the session's previous reply and this request.
    pub think_time: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the trace {}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

impl Trace {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut trace = if path.is_dir() {
            sessions::read(&session_files(path).map_err(|cause| Error::new(path, cause))?)?
        } else if is_json(path) {
            sessions::read(&[path.to_owned()])?
        } else {
            mooncake::parse(&read_text(path)?).map_err(|cause| Error::new(path, cause))?
        };
        trace.requests.sort_by_key(|request| request.arrival);
        let first = trace.requests.first().ok_or_else(|| Error::new(path, "it holds no requests"))?.arrival;
        trace.requests.iter_mut().for_each(|request| request.arrival -= first);
        Ok(trace)
    }
}

impl Error {
    fn new(path: &Path, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Numbers blocks by what comes before them too, whatever the file's ids mean.
#[derive(Default)]
struct Numbering {
    known: HashMap<(Option<u32>, u64), u32>,
    issued: u32,
}

impl Numbering {
    /// A short last block may have no id in the file, and is then like no other.
    fn blocks(&mut self, ids: &[u64], tokens: usize, block_tokens: usize) -> Result<Vec<u32>, String> {
        if !(1..=MAX_TOKENS).contains(&tokens) {
            return Err(format!("a prompt has {tokens} tokens, and must have 1 to {MAX_TOKENS}"));
        }
        let count = tokens.div_ceil(block_tokens);
        if !(tokens / block_tokens..=count).contains(&ids.len()) {
            let found = ids.len();
            return Err(format!("{tokens} tokens take {count} hash_ids of {block_tokens} each, not {found}"));
        }
        let mut blocks = Vec::with_capacity(count);
        for index in 0..count {
            let known = |&id| *self.known.entry((blocks.last().copied(), id)).or_insert(self.issued);
            let block = ids.get(index).map(known).unwrap_or(self.issued);
            self.issued = self.issued.max(block + 1);
            blocks.push(block);
        }
        Ok(blocks)
    }
}

fn reply_tokens(recorded: usize) -> Result<usize, String> {
    let too_long = || format!("a reply has {recorded} tokens, and may have {MAX_TOKENS}");
    (recorded <= MAX_TOKENS).then_some(recorded.max(1)).ok_or_else(too_long)
}

fn duration(seconds: f64) -> Result<Duration, String> {
    Duration::try_from_secs_f64(seconds).map_err(|_| format!("{seconds} s is not a time"))
}

fn read_text(path: &Path) -> Result<String, Error> {
    crate::text_file::read(path).map_err(|cause| Error::new(path, cause))
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

fn session_files(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| is_json(file));
    files.sort();
    Ok(files)
}
