//! Rewrites an agent's chat into one that the template can render whole.
//!
//! Every change stays where its message is, so that a chat which only grows keeps its prefix.

use serde_json::{Value, json};

use super::messages::{append_text, text_of};
use super::old_replies::{mend_calls, move_text_to_reasoning, one_call_each, read_channels};
use super::{Chat, ChatTemplate, plain_tools};
use crate::Error;
use crate::reply::CallFormat;

/// Templates refuse or silently drop what they do not know, so these are found by trying.
#[derive(Default)]
pub(super) struct Abilities {
    pub tools: bool,
    first_system: bool,
    later_system: bool,
    two_users_in_a_row: bool,
}

impl Abilities {
    pub fn of(template: &ChatTemplate) -> Self {
        let shows = |roles: &[&str], tools: Option<Value>, in_order: &[&str]| {
            let message = |(at, role)| json!({"role": role, "content": format!("(probe {at})")});
            let messages = roles.iter().enumerate().map(message).collect();
            let prompt =
                template.render(&Chat { messages, tools, add_generation_prompt: true, ..Chat::default() });
            prompt.is_ok_and(|prompt| {
                in_order.iter().try_fold(&*prompt, |rest, text| Some(rest.split_once(text)?.1)).is_some()
            })
        };
        let mut tool = json!({"type": "function", "function": {"name": "probe_tool"}});
        complete_tool(&mut tool);
        Self {
            tools: shows(&["user"], Some(json!([tool])), &["probe_tool"]),
            two_users_in_a_row: shows(&["user", "user"], None, &["(probe 0)", "(probe 1)"]),
            first_system: shows(&["system", "user"], None, &["(probe 0)"]),
            // If not even a user's text shows, the trials say nothing.
            later_system: !shows(&["user"], None, &["(probe 0)"])
                || shows(
                    &["user", "system", "assistant", "user"],
                    None,
                    &["(probe 0)", "(probe 1)", "(probe 2)"],
                ),
        }
    }
}

impl ChatTemplate {
    /// A chat that the template takes as it is does not change.
    pub fn fit(&self, chat: &mut Chat) -> Result<(), Error> {
        let calls = self.format.calls;
        if chat.tools.is_some() && calls.is_none() {
            return Err(Error::UnknownCallFormat);
        }
        chat.tools.iter_mut().filter_map(Value::as_array_mut).flatten().for_each(complete_tool);
        for (index, message) in chat.messages.iter_mut().enumerate() {
            // Errors must name the client's own message, before any is moved.
            let text = text_of(message).map_err(|problem| Error::Message { index, problem })?;
            if let Some(text) = text {
                message["content"] = text.into();
            }
            mend_calls(message, matches!(calls, Some(CallFormat::MistralList | CallFormat::MistralNamed)));
            if calls == Some(CallFormat::Harmony) && message["role"] == "assistant" {
                read_channels(message, self.format);
            }
            if let Some(format @ (CallFormat::Harmony | CallFormat::Gemma)) = calls {
                move_text_to_reasoning(message, format);
            }
        }
        let has_calls = chat.messages.iter().any(|message| message["tool_calls"].get(0).is_some());
        if !self.abilities.tools && (chat.tools.is_some() || has_calls) {
            plain_tools::spell_out(chat);
        } else if calls.is_some_and(|calls| !calls.allows_several()) {
            chat.messages = one_call_each(std::mem::take(&mut chat.messages));
        }
        if !self.abilities.later_system {
            chat.messages = fold_systems(std::mem::take(&mut chat.messages), &self.abilities);
        }
        Ok(())
    }
}

/// The API lets a tool leave out what templates take for granted.
fn complete_tool(tool: &mut Value) {
    let Some(function) = tool.get_mut("function").and_then(Value::as_object_mut) else { return };
    function.retain(|_, value| !value.is_null());
    function.entry("description").or_insert("".into());
    function.entry("parameters").or_insert_with(|| json!({"type": "object", "properties": {}}));
}

/// Adds each system message that the template has no place for to the message next to it.
fn fold_systems(messages: Vec<Value>, abilities: &Abilities) -> Vec<Value> {
    let is_system = |message: &Value| message["role"] == "system" || message["role"] == "developer";
    let (mut fitted, mut awaits_user) = (Vec::<Value>::new(), false);
    for mut message in messages {
        let must_alternate =
            !abilities.two_users_in_a_row && fitted.last().is_some_and(|last| last["role"] == "user");
        let joins = is_system(&message) || (awaits_user || must_alternate) && message["role"] == "user";
        match fitted.last_mut() {
            Some(last) if joins && last["role"] != "assistant" => append_text(last, "\n\n", &message),
            None if abilities.first_system => fitted.push(message),
            _ => {
                awaits_user = is_system(&message);
                if awaits_user {
                    message["role"] = "user".into();
                }
                fitted.push(message);
            }
        }
    }
    fitted
}
