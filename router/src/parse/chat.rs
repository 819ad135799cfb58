//! A chat in OpenAI's form, which the other APIs for chats are translated into.

use reprise_text::{Chat, ReasoningFormat};
use serde_json::{Map, Value};

use super::{Fields, tools};
use crate::error::ApiError;
use crate::prompt::Prompt;
use crate::request::Request;
use crate::sampling::PenaltyScope;

/// Claude Code opens its system prompt with this, and fields that change between requests.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

pub fn chat_request(fields: &mut Fields, top_logprobs: Option<u32>) -> Result<Request, ApiError> {
    let messages = fields.list("messages")?.filter(|messages| !messages.is_empty());
    let mut messages =
        messages.ok_or_else(|| ApiError::field("messages", "must hold at least one message"))?;
    drop_billing_line(&mut messages[0]);
    let reasoning = reasoning_format(fields)?;
    let (tools, shape) = tools::read(fields, reasoning)?;
    let add_generation_prompt = fields.flag("add_generation_prompt")?.unwrap_or(true);
    let chat = Chat { messages, tools, add_generation_prompt, kwargs: kwargs(fields)? };
    let mut request = super::request(fields, vec![Prompt::Chat(chat)], top_logprobs, PenaltyScope::Reply)?;
    request.settings.shape.chat = Some(shape);
    Ok(request)
}

fn reasoning_format(fields: &mut Fields) -> Result<ReasoningFormat, ApiError> {
    let expected = "\"auto\", \"deepseek\", \"deepseek-legacy\" or \"none\"";
    Ok(fields.take("reasoning_format", expected)?.unwrap_or_default())
}

/// The server's, then those that `reasoning_effort` stands for, then the request's.
fn kwargs(fields: &mut Fields) -> Result<Map<String, Value>, ApiError> {
    let mut kwargs =
        fields.default_of("chat_template_kwargs").and_then(Value::as_object).cloned().unwrap_or_default();
    if let Some(effort) = fields.take::<String>("reasoning_effort", "a string")? {
        kwargs.insert("enable_thinking".to_owned(), (effort != "none").into());
        // Models know three levels.
        let level = match &*effort {
            "none" | "minimal" => "low",
            "xhigh" | "max" => "high",
            level => level,
        };
        kwargs.insert("reasoning_effort".to_owned(), level.into());
    }
    if fields.is_given("chat_template_kwargs") {
        kwargs.extend(fields.require::<Map<_, _>>("chat_template_kwargs", "an object")?);
    }
    Ok(kwargs)
}

fn drop_billing_line(message: &mut Value) {
    if message["role"] != "system" {
        return;
    }
    let content = &mut message["content"];
    let text = if content.is_array() { content.pointer_mut("/0/text") } else { Some(&mut *content) };
    let Some(Value::String(text)) = text else { return };
    let Some(mut rest) = text.strip_prefix(BILLING_LINE) else { return };
    // Proxies may join it to the next block with nothing between.
    while let Some((field, after)) = rest.split_once(';')
        && field.contains('=')
        && !field.trim_start_matches(' ').contains(char::is_whitespace)
    {
        rest = after;
    }
    *text = rest.trim_start().to_owned();
    if let (true, Value::Array(parts)) = (text.is_empty(), content) {
        parts.remove(0);
    }
}
