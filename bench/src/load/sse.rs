//! Server-sent events out of bytes that arrive in any pieces.

use super::endpoint::Failure;

const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
}

impl Events {
    /// The data of each event that `bytes` completes.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Failure> {
        let mut events = Vec::new();
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(part);
            if self.line.len() + self.data.len() > MAX_EVENT_BYTES {
                return Err(Failure::new("bad reply", "an event is over 16 MiB"));
            }
            if !part.ends_with(b"\n") {
                break;
            }
            match self.line.trim_ascii() {
                [] if !self.data.is_empty() => events.push(std::mem::take(&mut self.data)),
                line => self.data.extend(line.strip_prefix(b"data:").unwrap_or_default().trim_ascii()),
            }
            self.line.clear();
        }
        Ok(events)
    }
}
