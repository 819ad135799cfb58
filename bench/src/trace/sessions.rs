//! kv-cache-tester's format: one agent's conversation a file, with ids that are local to the file.

use std::path::PathBuf;

use serde::Deserialize;

use super::{Error, Numbering, Request, Trace, Turn, duration, read_text, reply_tokens};

#[derive(Deserialize)]
struct Session {
    block_size: usize,
    requests: Vec<Entry>,
}

/// Times are in seconds.
#[derive(Deserialize)]
struct Entry {
    t: f64,
    r#in: usize,
    out: usize,
    hash_ids: Vec<u64>,
    think_time: Option<f64>,
}

pub fn read(files: &[PathBuf]) -> Result<Trace, Error> {
    let (mut trace, mut numbering) = (Trace { block_tokens: 0, requests: Vec::new() }, Numbering::default());
    for (session, file) in files.iter().enumerate() {
        numbering.known.clear();
        add(&mut trace, &mut numbering, session, &read_text(file)?)
            .map_err(|cause| Error::new(file, cause))?;
    }
    Ok(trace)
}

fn add(trace: &mut Trace, numbering: &mut Numbering, session: usize, text: &str) -> Result<(), String> {
    let Session { block_size, requests } = serde_json::from_str(text).map_err(|error| {
        format!("not an agent session ({error}); a file with one request a line must be named *.jsonl")
    })?;
    if block_size == 0 || (session > 0 && block_size != trace.block_tokens) {
        return Err(format!("block_size is {block_size}; it must be above 0, and the same in every file"));
    }
    trace.block_tokens = block_size;
    let mut previous = None;
    for (entry, number) in requests.into_iter().zip(1..) {
        let gap = (entry.t - previous.replace(entry.t).unwrap_or(entry.t)).max(0.0);
        let mut request = || {
            Ok::<_, String>(Request {
                arrival: duration(entry.t)?,
                turn: Some(Turn { session, think_time: duration(entry.think_time.unwrap_or(gap).max(0.0))? }),
                prompt_tokens: entry.r#in,
                reply_tokens: reply_tokens(entry.out)?,
                blocks: numbering.blocks(&entry.hash_ids, entry.r#in, block_size)?,
            })
        };
        trace.requests.push(request().map_err(|cause| format!("request {number}: {cause}"))?);
    }
    Ok(())
}
