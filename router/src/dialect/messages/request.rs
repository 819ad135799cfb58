//! Anthropic's request, as a chat in OpenAI's form.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::dialect::translation::{self, NO_IMAGES, Skipped, list};
use crate::error::ApiError;
use crate::parse::{self, Fields};
use crate::request::Request;

pub fn read(fields: &mut Fields) -> Result<(Request, Skipped), ApiError> {
    let mut skipped = Skipped::default();
    let mut tools = Vec::new();
    let listed = fields.take::<Vec<Value>>("tools", "a list")?.unwrap_or_default();
    // Anthropic's own search does not run here, so the tools that it would find are all shown.
    let defers =
        !listed.iter().any(|tool| tool["type"].as_str().is_some_and(|kind| kind.starts_with("tool_search")));
    for tool in &listed {
        match tool["type"].as_str() {
            None | Some("custom") => tools.push(function(tool, defers && tool["defer_loading"] == true)),
            Some(kind) => skipped.add(kind),
        }
    }
    let messages = messages(fields, &mut tools)?;
    fields.set("messages", messages);
    fields.set("tools", tools);
    choice(fields)?;
    let stops = fields.take("stop_sequences", "a list of strings")?;
    if let Some(stops) = stops {
        fields.set("stop", parse::bounded_stops("stop_sequences", stops)?);
    }
    let mut output = fields.take::<Map<_, _>>("output_config", "an object")?.unwrap_or_default();
    let effort = output.swap_remove("effort").filter(|effort| !effort.is_null());
    match fields.take_value("thinking").as_ref().map(|thinking| thinking["type"].as_str()) {
        Some(Some("disabled")) => fields.set("reasoning_effort", "none"),
        Some(_) => fields.set("reasoning_effort", effort.unwrap_or("medium".into())),
        None => effort.into_iter().for_each(|effort| fields.set("reasoning_effort", effort)),
    }
    let format = output.swap_remove("format").or(fields.take_value("output_format"));
    Ok((translation::request(fields, "output_config", format)?, skipped))
}

fn function(tool: &Value, is_deferred: bool) -> Value {
    let mut function = translation::function(&tool["name"], tool, &tool["input_schema"]);
    if is_deferred {
        function["defer_loading"] = true.into();
    }
    function
}

fn choice(fields: &mut Fields) -> Result<(), ApiError> {
    let Some(choice) = fields.take_value("tool_choice") else { return Ok(()) };
    fields.set("parallel_tool_calls", choice["disable_parallel_tool_use"] != true);
    let choice = match choice["type"].as_str() {
        Some(mode @ ("auto" | "none")) => mode.into(),
        Some("any") => "required".into(),
        Some("tool") => json!({"type": "function", "function": {"name": choice["name"]}}),
        _ => {
            return Err(ApiError::field(
                "tool_choice",
                "must have the type \"auto\", \"any\", \"tool\" or \"none\"",
            ));
        }
    };
    fields.set("tool_choice", choice);
    Ok(())
}

fn messages(fields: &mut Fields, tools: &mut Vec<Value>) -> Result<Vec<Value>, ApiError> {
    let name =
        |tool: &Value| Some((tool["function"]["name"].as_str()?.to_owned(), tool["function"].to_string()));
    let mut chat =
        Translation { unseen: tools.iter().filter_map(name).collect(), messages: Vec::new(), tools };
    if let Some(system) = fields.take_value("system") {
        chat.add(json!({"role": "system", "content": system}))
            .map_err(|problem| ApiError::field("system", problem))?;
    }
    let messages = fields.require::<Vec<Value>>("messages", "a list")?;
    match messages.last() {
        None => return Err(ApiError::field("messages", "must hold at least one message")),
        Some(last) if last["role"] == "assistant" => {
            return Err(ApiError::unsupported(
                "messages",
                "ends with the assistant's, and prefilling a reply is not supported",
            ));
        }
        Some(_) => {}
    }
    for (index, message) in messages.into_iter().enumerate() {
        chat.add(message).map_err(|problem| ApiError::invalid(format!("messages[{index}] {problem}")))?;
    }
    Ok(chat.messages)
}

struct Translation<'a> {
    messages: Vec<Value>,
    tools: &'a mut Vec<Value>,
    /// The definitions that no reference has spelled out yet, by name.
    unseen: HashMap<String, String>,
}

impl Translation<'_> {
    /// The error completes a sentence that starts with the message's name.
    fn add(&mut self, message: Value) -> Result<(), String> {
        let role = message["role"].as_str().filter(|role| ["user", "assistant", "system"].contains(role));
        let role = role.ok_or("must have the role \"user\", \"assistant\" or \"system\"")?;
        let (mut texts, mut reasoning, mut calls, mut has_results) =
            (Vec::new(), Vec::new(), Vec::new(), false);
        for block in list(&message["content"]) {
            match block["type"].as_str() {
                Some("thinking") => reasoning.extend(block["thinking"].as_str()),
                Some("redacted_thinking") => {}
                Some("tool_use") => {
                    calls.push(translation::call(&block["id"], &block["name"], &block["input"]))
                }
                Some("tool_result") => {
                    let is_picture =
                        |part: &Value| part["type"] == "image" || part["source"]["type"] == "base64";
                    let parts = list(&block["content"]).iter();
                    let parts =
                        parts.map(
                            |part| if is_picture(part) { Ok(NO_IMAGES.to_owned()) } else { self.text(part) },
                        );
                    let text = parts.collect::<Result<Vec<_>, _>>()?.join("\n");
                    self.messages
                        .push(json!({"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}));
                    has_results = true;
                }
                _ => texts.push(self.text(block)?),
            }
        }
        if !has_results || !texts.is_empty() {
            let mut message = json!({"role": role, "content": texts.join("\n")});
            message["reasoning_content"] = (!reasoning.is_empty()).then(|| reasoning.join("\n")).into();
            message["tool_calls"] = calls.into();
            self.messages.push(message);
        }
        Ok(())
    }

    fn text(&mut self, block: &Value) -> Result<String, String> {
        let tool = &block["tool"];
        let text = match block["type"].as_str() {
            Some("tool_addition") if tool["type"] == "tool_definition" => {
                let function = self.tools.push_mut(function(&tool["definition"], true));
                return Ok(offer(&function["function"].to_string()));
            }
            Some("tool_addition") => tool["name"].as_str().map(|name| self.reference(name)),
            Some("tool_reference") => block["tool_name"].as_str().map(|name| self.reference(name)),
            Some("tool_removal") => {
                tool["name"].as_str().map(|name| format!("The tool {name} is no longer available."))
            }
            Some("document") if block["source"]["type"] == "text" => {
                block["source"]["data"].as_str().map(str::to_owned)
            }
            Some("text") => block["text"].as_str().map(str::to_owned),
            Some(kind) => return Err(format!("has a block of type {kind:.64?}, which is not supported")),
            None => block.as_str().map(str::to_owned),
        };
        text.ok_or_else(|| "has content that is neither a string nor a list of complete blocks".to_owned())
    }

    fn reference(&mut self, name: &str) -> String {
        offer(self.unseen.remove(name).as_deref().unwrap_or(name))
    }
}

fn offer(definition: &str) -> String {
    format!("This tool is now available: {definition}")
}
