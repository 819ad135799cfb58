//! The two limits that code completion puts on a reply's lines: on their indentation, and on time.

use crate::request::Settings;

#[derive(Default)]
pub struct Lines {
    /// Of a line after the first that has had nothing but blanks so far.
    indent: Option<u32>,
}

impl Lines {
    /// Takes the reply's next `text`, and cuts it short if a limit is reached. True if one is.
    pub fn cut(&mut self, text: &mut String, elapsed_ms: f64, settings: &Settings) -> bool {
        let is_late = settings.time_limit_ms.is_some_and(|limit| elapsed_ms > limit.into());
        let end = text.bytes().enumerate().find_map(|(at, byte)| {
            self.indent = match byte {
                b'\n' if is_late => return Some(at + 1),
                b'\n' => Some(0),
                b'\r' => self.indent,
                b' ' | b'\t' => self.indent.map(|indent| indent + 1),
                _ if self.indent.is_some_and(|indent| indent < settings.min_indent) => return Some(at),
                _ => None,
            };
            None
        });
        end.inspect(|&end| text.truncate(end)).is_some()
    }
}
