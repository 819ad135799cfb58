//! Mooncake's format: one JSON object a line.

use serde::Deserialize;

use super::{Numbering, Request, Trace, duration, reply_tokens};

const BLOCK_TOKENS: usize = 512;

#[derive(Deserialize)]
#[serde(expecting = "an object with timestamp, input_length, output_length and hash_ids")]
struct Line {
    /// In milliseconds.
    timestamp: f64,
    input_length: usize,
    output_length: usize,
    hash_ids: Vec<u64>,
}

pub fn parse(text: &str) -> Result<Trace, String> {
    let mut numbering = Numbering::default();
    let mut request = |text: &str| {
        let line: Line =
            serde_json::from_str(text).map_err(|error| error.to_string().replace(" line 1 ", " "))?;
        Ok::<_, String>(Request {
            arrival: duration(line.timestamp / 1000.0)?,
            turn: None,
            prompt_tokens: line.input_length,
            reply_tokens: reply_tokens(line.output_length)?,
            blocks: numbering.blocks(&line.hash_ids, line.input_length, BLOCK_TOKENS)?,
        })
    };
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    let requests =
        lines.map(|(line, number)| request(line).map_err(|cause| format!("line {number}: {cause}")));
    Ok(Trace { block_tokens: BLOCK_TOKENS, requests: requests.collect::<Result<_, _>>()? })
}
