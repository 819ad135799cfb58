//! Tools for a template that has none, such as Gemma 3's: they become text, in Hermes's notation.

use serde_json::{Value, json};

use super::Chat;
use super::messages::append_text;
use super::tojson::dumps;

const INSTRUCTIONS: &str = "To use a tool, write the following, and wait for its <tool_response>:\n\
    <tool_call>\n{\"name\": \"the tool's name\", \"arguments\": {\"a parameter\": \"its value\"}}\n</tool_call>";

pub(super) fn spell_out(chat: &mut Chat) {
    let mut messages = Vec::<Value>::new();
    let mut follows_result = false;
    for mut message in chat.messages.drain(..) {
        let calls = message.as_object_mut().and_then(|fields| fields.shift_remove("tool_calls"));
        for function in calls.iter().filter_map(Value::as_array).flatten().map(|call| &call["function"]) {
            let call = dumps(&json!({"name": function["name"], "arguments": function["arguments"]}));
            append_text(
                &mut message,
                "\n",
                &json!({"content": format!("<tool_call>\n{call}\n</tool_call>")}),
            );
        }
        let is_result = message["role"] == "tool";
        if is_result {
            let result = message["content"].as_str().unwrap_or_default();
            message =
                json!({"role": "user", "content": format!("<tool_response>\n{result}\n</tool_response>")});
        }
        // Some templates insist that roles alternate.
        match messages.last_mut() {
            Some(last) if follows_result && message["role"] == "user" => append_text(last, "\n", &message),
            _ => messages.push(message),
        }
        follows_result = is_result;
    }
    if let Some(Value::Array(tools)) = chat.tools.take() {
        let tools = Vec::from_iter(tools.iter().map(|tool| dumps(&tool["function"]))).join("\n");
        let offer =
            json!({"role": "system", "content": format!("You have these tools:\n{tools}\n\n{INSTRUCTIONS}")});
        match messages.first_mut() {
            Some(first) if first["role"] == "system" || first["role"] == "developer" => {
                append_text(first, "\n\n", &offer)
            }
            _ => messages.insert(0, offer),
        }
    }
    chat.messages = messages;
}
