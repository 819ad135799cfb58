//! Tool loops on the three APIs for chats, with a grammar that makes a random model say each reply.

use std::process::Command;

use serde_json::{Value, json};

use crate::files::shared_file;
use crate::process::{Client, FAMILIES, Server, skip};

pub const CHAT: &str = "/v1/chat/completions";
pub const MESSAGES: &str = "/v1/messages";
pub const RESPONSES: &str = "/v1/responses";
const HYBRID: &str = FAMILIES[2];
pub const QWEN: &str = "Qwen-Qwen3-0.6B";

pub fn serve(template: &str, flags: &str) -> Option<Server> {
    let path = shared_file(&format!("templates/{template}.jinja"))?;
    Some(Server::serve(&format!(
        "--model {HYBRID} --alias tiny --threads 1 --chat-template-file {path} {flags}"
    )))
}

pub fn saying(reply: &str) -> String {
    format!("root ::= {}", json!(reply))
}

/// With its keys out of order.
pub fn parameters() -> Value {
    json!({"required": ["path"], "properties": {"path": {"enum": ["a.rs"], "type": "string"}, "all": {"type": "null"}}, "type": "object"})
}

pub fn tools() -> Value {
    json!([{"type": "function", "function": {"name": "read", "parameters": parameters()}}])
}

pub fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

#[test]
fn the_official_clients_run_tool_loops_on_all_three_apis() {
    let imports = Command::new("python3").args(["-c", "import anthropic, openai"]).output();
    if !imports.is_ok_and(|run| run.status.success()) {
        return skip("`pip install anthropic openai` to run this test");
    }
    let Some(server) = serve(QWEN, "") else { return };
    let clients =
        Command::new("python3").args(["tests/agent_clients.py", &server.client.url, "tiny"]).status();
    assert!(clients.unwrap().success());
}

#[test]
fn a_call_that_is_cut_short_ends_with_length_and_can_be_sent_back() {
    let Some(Server { client, process: _process }) = serve("Qwen3.5-4B", "") else { return };
    let mut request = json!({
        "messages": [user("Go")], "tools": tools(), "tool_choice": "required", "parallel_tool_calls": false,
        "reasoning_effort": "none", "seed": 1,
    });
    let whole = client.post(CHAT, request.clone());
    assert_eq!(whole["choices"][0]["finish_reason"], "tool_calls");
    let mut cut_calls = 0;
    for limit in (1..whole["usage"]["completion_tokens"].as_u64().unwrap()).step_by(3) {
        request["max_tokens"] = limit.into();
        let cut = client.post(CHAT, request.clone())["choices"][0].take();
        let chunks = Vec::from_iter(
            client.events_from(CHAT, request.clone()).map(|mut chunk| chunk["choices"][0].take()),
        );
        assert_eq!([&cut["finish_reason"], &chunks.last().unwrap()["finish_reason"]], ["length"; 2]);
        let arguments = |message: &Value| {
            message["tool_calls"][0]["function"]["arguments"].as_str().unwrap_or_default().to_owned()
        };
        assert_eq!(
            String::from_iter(chunks.iter().map(|chunk| arguments(&chunk["delta"]))),
            arguments(&cut["message"])
        );
        cut_calls += usize::from(
            arguments(&cut["message"]).starts_with("{\"path\": \"a")
                && !arguments(&cut["message"]).ends_with('}'),
        );
        client.post(CHAT, json!({"messages": [user("Go"), cut["message"], user("Again")], "tools": tools(), "max_tokens": 0}));
    }
    assert!(cut_calls > 0);
}

#[test]
fn a_second_call_ends_the_reply_where_only_one_is_allowed() {
    let Some(server) = serve(QWEN, "") else { return };
    let call = "<tool_call>\n{\"name\": \"read\", \"arguments\": {}}\n</tool_call>\n";
    let grammar = format!("{}{{9}} \"</think>\"", saying(call));
    let request =
        json!({"messages": [user("Go")], "tools": tools(), "parallel_tool_calls": false, "grammar": grammar});
    let choice = &server.client.post(CHAT, request)["choices"][0];
    assert_eq!(
        (choice["message"]["tool_calls"].as_array().unwrap().len(), &choice["finish_reason"]),
        (1, &json!("tool_calls"))
    );
}

#[test]
fn gpt_oss_chats_on_with_its_channels_left_in_the_text() {
    let Some(server) = serve("openai-gpt-oss-120b", "--reasoning-format none") else { return };
    let (mut messages, mut earlier_prompt) = (Vec::new(), 0);
    for turn in 0..3 {
        let text = format!(
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>{turn}"
        );
        messages.push(user("And?"));
        let reply = server.client.post(CHAT, json!({"messages": messages, "grammar": saying(&text)}));
        let message = messages.push_mut(reply["choices"][0]["message"].clone());
        assert_eq!(*message, json!({"role": "assistant", "content": text}));
        assert!(reply["timings"]["cache_n"].as_u64().unwrap() + 1 >= earlier_prompt);
        earlier_prompt = reply["usage"]["prompt_tokens"].as_u64().unwrap();
    }
    let prompt = render(&server.client, json!({"messages": messages}));
    assert!(
        prompt.contains("<|start|>assistant<|channel|>final<|message|>1<|end|>") && !prompt.contains("Hm.")
    );
}

fn render(client: &Client, request: Value) -> String {
    let reply: Value = client.send("/apply-template", &request.to_string()).body_mut().read_json().unwrap();
    reply["prompt"].as_str().unwrap().to_owned()
}

#[test]
fn tools_and_arguments_keep_the_clients_order_of_keys() {
    let Some(server) = serve(QWEN, "") else { return };
    let call = json!({"id": "1", "type": "function", "function": {"name": "read", "arguments": r#"{"z":{"y":1,"b":2},"a":3}"#}});
    let messages = json!([user("Go"), {"role": "assistant", "tool_calls": [call]}]);
    let prompt = render(&server.client, json!({"messages": messages, "tools": tools()}));
    assert!(prompt.replace(' ', "").contains(&parameters().to_string()), "{prompt}");
    assert!(prompt.contains(r#"{"z": {"y": 1, "b": 2}, "a": 3}"#), "{prompt}");
}

/// A random model's tokens are seldom those that its text comes to.
#[test]
fn a_reply_that_tokenizes_differently_is_reused_up_to_the_difference() {
    let server = Server::serve(&format!("--model {} --threads 1", FAMILIES[0]));
    let grammar = "root ::= [a-z éж日]{300}";
    let first = server.client.post(
        CHAT,
        json!({"messages": [user("Go")], "grammar": grammar, "temperature": 2, "seed": 1, "logprobs": true}),
    );
    let written =
        first["choices"][0]["logprobs"]["content"].as_array().unwrap().iter().map(|entry| &entry["id"]);
    let message = &first["choices"][0]["message"];
    let again: Value = server
        .client
        .send("/tokenize", &json!({"content": message["content"]}).to_string())
        .body_mut()
        .read_json()
        .unwrap();
    let shared = written.zip(again["tokens"].as_array().unwrap()).take_while(|(a, b)| a == b).count();
    let mut request = json!({"messages": [user("Go"), message, user("More")], "max_tokens": 20, "seed": 1});
    let warm = server.client.post(CHAT, request.clone());
    assert!(shared < again["tokens"].as_array().unwrap().len());
    assert_eq!(warm["timings"]["cache_n"], first["usage"]["prompt_tokens"].as_u64().unwrap() + shared as u64);
    request["cache_prompt"] = false.into();
    assert_eq!(server.client.post(CHAT, request)["choices"], warm["choices"]);
}
