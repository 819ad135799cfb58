//! A request to the Responses API, as a chat.

use serde_json::{Map, Value, json};

use super::tools::{INPUT, Tools, function_name};
use crate::dialect::translation::{self, NO_IMAGES, list};
use crate::error::ApiError;
use crate::parse::Fields;
use crate::request::Request;

/// They need the server to keep responses or prompts.
const STATEFUL: [&str; 4] = ["previous_response_id", "conversation", "background", "prompt"];
const NOTHING_IS_STORED: &str =
    "is not supported, as nothing is stored: send the whole conversation in `input`";

pub fn read(fields: &mut Fields) -> Result<(Request, Tools), ApiError> {
    if let Some(name) = STATEFUL.into_iter().find(|name| fields.get(name).is_some_and(|value| value != false))
    {
        return Err(ApiError::unsupported(name, NOTHING_IS_STORED));
    }
    let mut tools = Tools::default();
    fields.take::<Vec<Value>>("tools", "a list")?.iter().flatten().for_each(|tool| tools.add(tool, None));
    let instructions = fields.take::<String>("instructions", "a string")?.filter(|text| !text.is_empty());
    let mut messages = Vec::from_iter(instructions.map(|text| json!({"role": "system", "content": text})));
    let input = match fields.take_value("input") {
        Some(Value::String(text)) => vec![json!({"role": "user", "content": text})],
        Some(Value::Array(items)) if !items.is_empty() => items,
        _ => return Err(ApiError::field("input", "must be a string or a list of at least one item")),
    };
    for (index, item) in input.iter().enumerate() {
        add(item, &mut messages, &mut tools)
            .map_err(|problem| ApiError::invalid(format!("input[{index}] {problem}")))?;
    }
    fields.set("messages", messages);
    fields.set("tools", std::mem::take(&mut tools.functions));
    if let Some(choice) = fields.take_value("tool_choice") {
        fields.set("tool_choice", tool_choice(choice));
    }
    if let Some(limit) = fields.integer_within("max_output_tokens", 0..=u32::MAX)? {
        fields.set("max_tokens", limit);
    }
    let mut inner = |name, key| {
        Ok::<_, ApiError>(
            fields.take::<Map<_, _>>(name, "an object")?.and_then(|mut object| object.swap_remove(key)),
        )
    };
    let (effort, format) = (inner("reasoning", "effort")?, inner("text", "format")?);
    fields.set("reasoning_effort", effort);
    Ok((translation::request(fields, "text", format)?, tools))
}

fn tool_choice(choice: Value) -> Value {
    let function = |tool: &Value| json!({"type": "function", "function": {"name": function_name(tool)}});
    match choice["type"].as_str() {
        Some("function" | "custom") => function(&choice),
        Some("allowed_tools") => {
            let tools = Vec::from_iter(
                list(&choice["tools"]).iter().filter(|tool| tool["name"].is_string()).map(function),
            );
            json!({"type": "allowed_tools", "allowed_tools": {"mode": choice["mode"], "tools": tools}})
        }
        _ => choice,
    }
}

/// The error completes a sentence that starts with the item's name.
fn add(item: &Value, messages: &mut Vec<Value>, tools: &mut Tools) -> Result<(), String> {
    match item["type"].as_str().unwrap_or("message") {
        "message" if item["role"] == "assistant" => {
            extend_turn(messages, "content", &text(&item["content"], false)?)
        }
        "message" => {
            let role = item["role"].as_str().ok_or("has no role")?;
            messages.push(json!({"role": role, "content": text(&item["content"], false)?}));
        }
        "reasoning" => {
            let parts = if list(&item["content"]).is_empty() { &item["summary"] } else { &item["content"] };
            extend_turn(messages, "reasoning_content", &text(parts, false)?);
        }
        kind @ ("function_call" | "custom_tool_call") => {
            let arguments = if kind == "function_call" {
                item["arguments"].clone()
            } else {
                json!({INPUT: item["input"]})
            };
            let calls = turn(messages)["tool_calls"].as_array_mut().expect("a turn has a list of calls");
            calls.push(translation::call(&item["call_id"], &function_name(item), &arguments));
        }
        "function_call_output" | "custom_tool_call_output" => messages.push(
            json!({"role": "tool", "tool_call_id": item["call_id"], "content": text(&item["output"], true)?}),
        ),
        "additional_tools" => list(&item["tools"]).iter().for_each(|tool| tools.add(tool, None)),
        "item_reference" => return Err(NOTHING_IS_STORED.to_owned()),
        kind => return Err(format!("has the type {kind:.64?}, which is not supported")),
    }
    Ok(())
}

/// The items of one reply go back into one message.
fn turn(messages: &mut Vec<Value>) -> &mut Value {
    if messages.last().is_none_or(|last| last["role"] != "assistant") {
        messages.push(json!({"role": "assistant", "tool_calls": []}));
    }
    messages.last_mut().expect("there is one now")
}

fn extend_turn(messages: &mut Vec<Value>, field: &str, more: &str) {
    match &mut turn(messages)[field] {
        _ if more.is_empty() => {}
        Value::String(text) => text.extend(["\n", more]),
        absent => *absent = more.into(),
    }
}

fn text(content: &Value, is_from_tool: bool) -> Result<String, String> {
    let parts = list(content).iter().map(|part| match part["type"].as_str() {
        Some("input_image" | "input_file") if is_from_tool => Ok(NO_IMAGES),
        kind => {
            [part, &part["text"], &part["refusal"]].into_iter().find_map(Value::as_str).ok_or_else(|| {
                format!("has a part of type {:.64?}, and only text is supported", kind.unwrap_or_default())
            })
        }
    });
    Ok(parts.collect::<Result<Vec<_>, _>>()?.join("\n"))
}
