//! Puts the replies that come back in a chat's history into the form that its template takes.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::messages::REASONING_FIELDS;
use crate::reply::{CallFormat, Format};
use crate::{ParserOptions, ReplyParser, Segment, Syntax};

/// Mistral's templates refuse ids of any other length.
const MISTRAL_ID_LENGTH: usize = 9;

pub(super) fn mend_calls(message: &mut Value, shortens_ids: bool) {
    let shorten = |id: Option<&mut Value>| {
        if let Some(Value::String(id)) = id.filter(|_| shortens_ids) {
            let letters = id.replace(|letter: char| !letter.is_ascii_alphanumeric(), "");
            *id = format!(
                "{:0>MISTRAL_ID_LENGTH$}",
                &letters[letters.len().saturating_sub(MISTRAL_ID_LENGTH)..]
            );
        }
    };
    shorten(message.get_mut("tool_call_id"));
    for call in message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        shorten(call.get_mut("id"));
        let Some(function) = call.get_mut("function").filter(|function| function.is_object()) else {
            continue;
        };
        // A call that was cut short comes back too, and templates need an object.
        function["arguments"] = match function["arguments"].take() {
            Value::String(text) => Value::Object(serde_json::from_str(&text).unwrap_or_default()),
            object @ Value::Object(_) => object,
            _ => json!({}),
        };
    }
}

/// gpt-oss's template refuses the channels in a text.
pub(super) fn read_channels(message: &mut Value, format: Format) {
    let has_channels = |text: &&str| text.trim_start().starts_with("<|") && text.contains("<|channel|>");
    let Some(reply) = message["content"].as_str().filter(has_channels) else { return };
    let syntax = Arc::new(Syntax { format, ..Syntax::default() });
    let mut parser = ReplyParser::new(syntax, ParserOptions::default());
    let (mut reasoning, mut text) = (String::new(), String::new());
    for segment in [parser.push(reply), parser.finish(false)].concat() {
        match segment {
            Segment::Reasoning(more) => reasoning += &more,
            Segment::Text(more) => text += &more,
            Segment::Call(_) | Segment::Arguments(_) => {}
        }
    }
    message["content"] = text.into();
    if !reasoning.is_empty() {
        set_reasoning(message, &reasoning);
    }
}

/// Beside a call, gpt-oss's template refuses to have both, and Gemma's ends the turn after a text.
pub(super) fn move_text_to_reasoning(message: &mut Value, format: CallFormat) {
    let field = |name: &str| message[name].as_str().filter(|text| !text.is_empty());
    let reasoning = REASONING_FIELDS.into_iter().find_map(field);
    let has_place =
        message["tool_calls"].get(0).is_none() || format == CallFormat::Harmony && reasoning.is_none();
    let Some(text) = field("content").filter(|_| !has_place) else { return };
    let both = Vec::from_iter(reasoning.into_iter().chain([text])).join("\n");
    set_reasoning(message, &both);
    message["content"] = "".into();
}

fn set_reasoning(message: &mut Value, reasoning: &str) {
    REASONING_FIELDS.iter().for_each(|name| message[name] = reasoning.into());
}

/// Turns a message with several calls into several, each followed by its result.
pub(super) fn one_call_each(messages: Vec<Value>) -> Vec<Value> {
    let (mut fitted, mut messages) = (Vec::new(), messages.into_iter().peekable());
    while let Some(mut message) = messages.next() {
        let several = message.get_mut("tool_calls").filter(|calls| calls.get(1).is_some());
        let Some(Value::Array(calls)) = several.map(Value::take) else {
            fitted.push(message);
            continue;
        };
        let places = HashMap::<_, _>::from_iter(
            calls.iter().zip(0..).map(|(call, place)| (call["id"].clone(), place)),
        );
        let mut results = vec![Vec::new(); calls.len()];
        // Without ids, they are taken to be in order.
        for (at, result) in std::iter::from_fn(|| messages.next_if(|next| next["role"] == "tool")).enumerate()
        {
            let place = places.get(&result["tool_call_id"]).filter(|_| places.len() == calls.len());
            results[place.copied().unwrap_or(at.min(calls.len() - 1))].push(result);
        }
        for (call, results) in calls.into_iter().zip(results) {
            message["tool_calls"] = Value::Array(vec![call]);
            fitted.push(std::mem::replace(&mut message, json!({"role": "assistant"})));
            fitted.extend(results);
        }
    }
    fitted
}
