//! Agents' chats under templates that were not written for them.

use reprise_text::{Chat, Error};
use serde_json::{Value, json};

use crate::model::*;
use crate::support::*;

fn say(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

/// Two calls, of which one was cut short, their results, and a system message after them.
fn round(number: usize) -> [Value; 4] {
    let id = |which| format!("toolu_{number}{which}");
    let call = |which, arguments| json!({"id": id(which), "type": "function", "function": {"name": "edit", "arguments": arguments}});
    let result = |which| json!({"role": "tool", "tool_call_id": id(which), "content": format!("(result {number}{which})")});
    let calls = [call("a", format!(r#"{{"text": "(call {number})"}}"#)), call("b", r#"{"text": "cu"#.into())];
    let turn = json!({"role": "assistant", "content": "So.", "reasoning": "Hm.", "tool_calls": calls});
    [turn, result("a"), result("b"), say("system", &format!("(note {number})"))]
}

#[test]
fn every_template_shows_all_of_an_agents_chat_in_order_and_keeps_its_prefix() {
    for model in Model::all().into_iter().step_by(2) {
        let mut messages = vec![
            say("developer", "(rules)"),
            say("developer", "(more)"),
            say("user", "(place)"),
            say("user", "(task)"),
        ];
        let mut before = String::new();
        for number in 0..3 {
            messages.extend(round(number));
            let prompt = model.render(with_tools(messages.clone().into()));
            let marks = ["(task)", "(call #)", "(result #a)", "(result #b)", "(note #)"];
            let places = marks.map(|mark| prompt.find(&mark.replace('#', &number.to_string())));
            assert!(
                places[0].is_some() && places.is_sorted() && prompt.contains("edit_all"),
                "{}: {prompt}",
                model.name
            );
            // Mistral Nemo's shows the system prompt only when the user has the last word.
            assert!(
                model.is(&["Mistral"]) || prompt.contains("(rules)") && prompt.contains("(more)"),
                "{}",
                model.name
            );
            assert!(prompt.starts_with(&before), "{}: {prompt}", model.name);
            before = prompt[..places[4].unwrap()].to_owned();
        }
    }
}

#[test]
fn gpt_oss_takes_back_a_reply_that_has_its_channels_in_the_text() {
    let Some(model) = Model::named("openai-gpt-oss-120b", true) else { return };
    let text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.";
    let prompt =
        |text| model.render(chat(json!([say("user", "So?"), say("assistant", text), say("user", "And?")])));
    assert_eq!(prompt(text), prompt("Yes."));
}

#[test]
fn gemma_goes_on_with_its_turn_after_a_call_that_came_with_text() {
    let Some(model) = Model::named("google-gemma-4-31B-it", true) else { return };
    let prompt = model.render(with_tools([&[say("user", "Go")], &round(0)[..3]].concat().into()));
    assert!(prompt.contains("So.") && prompt.ends_with("<tool_response|>"), "{prompt}");
}

#[test]
fn tools_are_refused_where_the_calls_could_not_be_read() {
    let mut chat: Chat = with_tools(json!([say("user", "Go")]));
    let unknown = template("{{ tools | tojson }} Call one with <|invoke|>.");
    assert!(matches!(unknown.fit(&mut chat), Err(Error::UnknownCallFormat)));
}
