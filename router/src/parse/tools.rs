//! The tools of a chat, and which of them the reply may or must call.

use std::collections::HashSet;

use reprise_text::{ReasoningFormat, Tool};
use serde_json::{Value, json};

use super::Fields;
use crate::error::ApiError;
use crate::shape::ChatShape;

const MAX_TOOLS: usize = 2048;
const MAX_NAME_BYTES: usize = 200;

/// Gives too the tools for the template, as the client wrote them. Whatever the choice, they are all
/// there, so that it does not change the prompt.
pub fn read(fields: &mut Fields, reasoning: ReasoningFormat) -> Result<(Option<Value>, ChatShape), ApiError> {
    let mut listed = fields.take::<Vec<Value>>("tools", "a list")?.unwrap_or_default();
    if listed.len() > MAX_TOOLS {
        return Err(ApiError::field(
            "tools",
            format!("has {} tools; the limit is {MAX_TOOLS}", listed.len()),
        ));
    }
    let mut tools = listed.iter().enumerate().map(tool).collect::<Result<Vec<_>, _>>()?;
    let mut several_calls = fields.flag("parallel_tool_calls")?.unwrap_or(true);
    let choice = fields.take_value("tool_choice").unwrap_or("auto".into());
    let mode = match choice.get("type").unwrap_or(&choice).as_str() {
        Some("function") => {
            several_calls = false;
            keep_only(&mut tools, std::slice::from_ref(&choice))?;
            Some("required")
        }
        Some("allowed_tools") => {
            let allowed = &choice["allowed_tools"];
            keep_only(&mut tools, allowed["tools"].as_array().map_or(&[], Vec::as_slice))?;
            allowed["mode"].as_str()
        }
        mode => mode,
    };
    match mode {
        Some("none") => tools.clear(),
        Some("required") if tools.is_empty() => return Err(ApiError::field("tool_choice", "needs `tools`")),
        Some("auto" | "required") => {}
        _ => {
            return Err(ApiError::field(
                "tool_choice",
                "must be \"none\", \"auto\", \"required\" or a function",
            ));
        }
    }
    // A deferred tool is described later in the chat, where it leaves the prefix alone.
    listed.retain(|tool| tool["defer_loading"] != true);
    let shape = ChatShape {
        tools: tools.into(),
        call_is_required: mode == Some("required"),
        several_calls,
        reasoning,
    };
    Ok(((!listed.is_empty()).then_some(listed.into()), shape))
}

fn tool((index, tool): (usize, &Value)) -> Result<Tool, ApiError> {
    let fault = |problem| ApiError::field("tools", format!("has at [{index}] {problem}"));
    if tool.get("type").is_some_and(|kind| kind != "function") {
        return Err(fault("a tool whose type is not \"function\"".to_owned()));
    }
    let function = &tool["function"];
    let is_fit =
        |name: &&str| (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(is_unfit_for_a_name);
    let name = function["name"].as_str().filter(is_fit).ok_or_else(|| {
        fault(format!("a function that needs a name of up to {MAX_NAME_BYTES} letters, digits, `_`, `-`, `.`, `:` and `/`"))
    })?;
    let parameters = match &function["parameters"] {
        Value::Null => json!({"type": "object", "properties": {}}),
        schema @ Value::Object(_) => schema.clone(),
        _ => return Err(fault("a function whose parameters are not a JSON schema".to_owned())),
    };
    Ok(Tool { name: name.to_owned(), parameters, strict: function["strict"] == true })
}

/// Most formats write a name with no quotes around it.
fn is_unfit_for_a_name(letter: char) -> bool {
    !letter.is_alphanumeric() && !"_-.:/".contains(letter)
}

fn keep_only(tools: &mut Vec<Tool>, chosen: &[Value]) -> Result<(), ApiError> {
    let chosen = HashSet::<_>::from_iter(
        chosen.iter().map(|tool| tool["function"]["name"].as_str().unwrap_or_default()),
    );
    tools.retain(|tool| chosen.contains(&*tool.name));
    match chosen.iter().find(|name| !tools.iter().any(|tool| tool.name == **name)) {
        Some(name) => {
            Err(ApiError::field("tool_choice", format!("names {name:.200?}, which is not in `tools`")))
        }
        None => Ok(()),
    }
}
