//! Features of other servers that reprise lacks. Ignoring them would quietly give a different reply
//! from the one asked for, yet clients send them by habit, so they are refused only when switched on.

use serde_json::Value;

use super::Fields;
use crate::error::ApiError;

/// The values that leave a feature off.
enum Off {
    Number(f64),
    AtMost(f64),
    /// `false`, `""`, `[]` or `{}`.
    Empty,
    /// One of these strings, or an object with it as its `type`.
    Named(&'static [&'static str]),
}

const FEATURES: &[(&str, Off)] = &[
    ("mirostat", Off::Number(0.0)),
    ("adaptive_target", Off::AtMost(0.0)),
    // A chat has taken these two by now.
    ("tools", Off::Empty),
    ("tool_choice", Off::Named(&["none", "auto"])),
    ("functions", Off::Empty),
    ("grammar_lazy", Off::Empty),
    ("structured_outputs", Off::Empty),
    ("guided_json", Off::Empty),
    ("guided_regex", Off::Empty),
    ("guided_choice", Off::Empty),
    ("guided_grammar", Off::Empty),
    ("regex", Off::Empty),
    ("ebnf", Off::Empty),
    ("echo", Off::Empty),
    ("suffix", Off::Empty),
    ("continue_final_message", Off::Empty),
    ("lora", Off::Empty),
];

pub fn refuse(fields: &Fields) -> Result<(), ApiError> {
    match FEATURES.iter().find(|(name, off)| fields.get(name).is_some_and(|value| !off.holds(value))) {
        Some((name, Off::Number(off))) => {
            Err(ApiError::unsupported(name, format!("is not supported, other than {off}")))
        }
        Some((name, _)) => Err(ApiError::unsupported(name, "is not supported")),
        None => Ok(()),
    }
}

impl Off {
    fn holds(&self, value: &Value) -> bool {
        match self {
            Self::Number(off) => value.as_f64() == Some(*off),
            Self::AtMost(off) => value.as_f64().is_some_and(|number| number <= *off),
            Self::Empty => match value {
                Value::String(text) => text.is_empty(),
                Value::Array(items) => items.is_empty(),
                Value::Object(fields) => fields.is_empty(),
                other => other == false,
            },
            Self::Named(names) => names.iter().any(|name| value.get("type").unwrap_or(value) == name),
        }
    }
}
