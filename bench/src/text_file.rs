//! Reads a text file as editors save it.

use std::io;
use std::path::Path;

/// Drops a byte order mark.
pub fn read(path: &Path) -> io::Result<String> {
    let not_text = |_| io::Error::new(io::ErrorKind::InvalidData, "it is not in UTF-8");
    let mut text = String::from_utf8(std::fs::read(path)?).map_err(not_text)?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}
