//! The `tojson` filter, which in transformers is Python's `json.dumps`.

use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use crate::quoting::MARK;

struct Writer {
    json: String,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
    ensure_ascii: bool,
}

pub(super) fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<Value>>("indent")?.map(|indent| match indent.as_usize() {
        Some(spaces) => " ".repeat(spaces),
        None => indent.to_string(),
    });
    let (item_separator, key_separator) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()),
        None => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let sort_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false);
    options.assert_all_used()?;
    let mut writer =
        Writer { json: String::new(), indent, item_separator, key_separator, sort_keys, ensure_ascii };
    writer.value(value, 0)?;
    Ok(writer.json)
}

/// As the filter writes it with no options.
pub(super) fn dumps(json: &serde_json::Value) -> String {
    tojson(&Serde(json).into(), Kwargs::from_iter::<[(&str, Value); 0]>([]))
        .expect("JSON can be written as JSON")
}

impl Writer {
    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => self.json += "null",
            ValueKind::Bool => self.json += if value.is_true() { "true" } else { "false" },
            ValueKind::Number if value.is_integer() => self.json += &value.to_string(),
            ValueKind::Number => self.json += &python_float(value.clone().try_into()?),
            ValueKind::String => self.string(value)?,
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => self.container(value, depth)?,
            kind => return Err(failure(format!("tojson cannot write a value that is {kind}"))),
        }
        Ok(())
    }

    fn container(&mut self, container: &Value, depth: usize) -> Result<(), Error> {
        let is_map = container.kind() == ValueKind::Map;
        let mut items: Vec<Value> = container.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.json.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.json += &self.item_separator;
            }
            self.new_line(depth + 1);
            if is_map {
                self.string(item)?;
                self.json += &self.key_separator;
                self.value(&container.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.json.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.json.push('\n');
            self.json += &indent.repeat(depth);
        }
    }

    fn string(&mut self, value: &Value) -> Result<(), Error> {
        let json = serde_json::to_string(&value.to_string()).map_err(failure)?;
        if !self.ensure_ascii {
            self.json += &json;
            return Ok(());
        }
        let mut letters = json.chars();
        while let Some(letter) = letters.next() {
            match letter {
                ' '..='~' => self.json.push(letter),
                // A stand-in must reach the tokenizer as it is.
                MARK => self.json.extend([MARK].into_iter().chain(letters.next())),
                _ => self
                    .json
                    .extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            }
        }
        Ok(())
    }
}

/// Python picks the same digits and notation as Rust, but gives an exponent a sign and two digits.
fn python_float(number: f64) -> String {
    let text = format!("{number:?}");
    match text.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent))) => format!("{digits}e{exponent:+03}"),
        _ => text,
    }
}

pub(super) fn failure(reason: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, reason.to_string())
}
