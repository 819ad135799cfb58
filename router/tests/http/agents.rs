//! What the APIs for agents do with bad requests and failing workers.

use serde_json::{Value, json};

use crate::fake_worker::Script;
use crate::harness::{CHAT, Router};

const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";

fn input(mut fields: Value) -> Value {
    fields["prompt"] = Value::Null;
    fields.as_object_mut().unwrap().entry("input").or_insert("Hello".into());
    fields
}

#[test]
fn a_stream_that_fails_says_so_in_its_own_dialect() {
    let (router, _) = Router::with(Script::Die("Hello"));
    let messages = router.post(MESSAGES, json!({"stream": true}));
    let last = messages.events().pop().unwrap();
    assert_eq!([&last["type"], &last["error"]["type"]], ["error", "api_error"]);
    assert!(messages.body.starts_with("event: message_start\n") && messages.body.contains("event: error\n"));
    let last = router.post(RESPONSES, input(json!({"stream": true}))).events().pop().unwrap();
    assert_eq!([&last["type"], &last["response"]["error"]["code"]], ["response.failed", "server_error"]);
}

#[test]
fn anthropics_stop_sequences_and_limit_have_their_own_reasons() {
    let (router, _) = Router::with(Script::Reply("Hello there"));
    let reply = router.post(MESSAGES, json!({"stop_sequences": [" th"]})).json();
    let found = [&reply["content"][0]["text"], &reply["stop_reason"], &reply["stop_sequence"]];
    assert_eq!(found, ["Hello", "stop_sequence", " th"]);
    assert_eq!(router.post(MESSAGES, json!({"max_tokens": 1})).json()["stop_reason"], "max_tokens");
}

#[test]
fn the_billing_line_is_dropped_however_it_is_joined() {
    let (router, worker) = Router::with(Script::Reply("Hello"));
    let prompt = |route, fields| {
        assert_eq!(router.post(route, fields).status, 200);
        worker.last_request().prompt
    };
    let (line, rules) = ("x-anthropic-billing-header: cc_version=2.1.7; cch=a5145;", "Set x=1; be brief.");
    let blocks = json!([{"type": "text", "text": line}, {"type": "text", "text": rules}]);
    let clean = prompt(MESSAGES, json!({"system": rules}));
    for system in [blocks, format!("{line}{rules}").into(), format!("{line}\r\n{rules}").into()] {
        assert_eq!(prompt(MESSAGES, json!({"system": system})), clean);
        let messages =
            json!([{"role": "system", "content": system}, {"role": "user", "content": "Hello there"}]);
        assert_eq!(prompt(CHAT, json!({"messages": messages})), clean);
    }
}

#[test]
fn a_deferred_tool_is_described_where_it_is_found_and_leaves_the_prefix_alone() {
    let (router, _) = Router::with(Script::Reply("Hello"));
    let count = |tools: Value, found: Value| {
        let result = json!({"type": "tool_result", "tool_use_id": "1", "content": found});
        let request = json!({"tools": tools, "messages": [{"role": "user", "content": [result]}]});
        router.post("/v1/messages/count_tokens", request).json()["input_tokens"].as_u64().unwrap()
    };
    let (search, late) = (
        json!({"name": "search"}),
        json!({"name": "late", "description": "~".repeat(500), "defer_loading": true}),
    );
    let without = count(json!([search]), json!([]));
    assert_eq!(count(json!([search, late]), json!([])), without);
    assert!(
        count(json!([search, late]), json!([{"type": "tool_reference", "tool_name": "late"}]))
            > without + 500
    );
}

#[test]
fn what_cannot_be_served_is_named() {
    let (router, worker) = Router::with(Script::Reply("Hello"));
    let tools = json!([{"type": "function", "function": {"name": "read"}}]);
    let image = json!([{"role": "user", "content": [{"type": "image"}]}]);
    let bad_tools = json!([{"type": "function", "function": {"name": "read", "strict": true, "parameters": {"not": {}}}}]);
    let cases = [
        (CHAT, json!({"tool_choice": "required"}), "`tool_choice` needs `tools`"),
        (
            CHAT,
            json!({"tools": tools, "tool_choice": {"type": "function", "function": {"name": "x"}}}),
            "\"x\", which is not",
        ),
        (CHAT, json!({"tools": bad_tools, "json_schema": {"type": "null"}}), "`tools` cannot be enforced"),
        (CHAT, json!({"grammar": "root ::= .", "json_schema": {"type": "null"}}), "together with `grammar`"),
        (
            CHAT,
            json!({"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}}),
            "has no `schema`",
        ),
        (CHAT, json!({"guided_json": {"type": "null"}}), "`guided_json` is not supported"),
        (CHAT, json!({"reasoning_format": "loud"}), "`reasoning_format` must be"),
        (MESSAGES, json!({"messages": image}), "messages[0] has a block of type \"image\""),
        (MESSAGES, json!({"messages": [{"role": "assistant", "content": "So"}]}), "prefilling"),
        (MESSAGES, json!({"n": 2}), "`n`"),
        (RESPONSES, input(json!({"previous_response_id": "resp_1"})), "nothing is stored"),
        (RESPONSES, input(json!({"input": image})), "input[0] has a part of type \"image\""),
    ];
    for (route, fields, cause) in cases {
        let reply = router.post(route, fields);
        reply.assert_error(400, &[cause]);
        assert_eq!(reply.json()["type"] == "error", route == MESSAGES);
    }
    assert_eq!(worker.request_count(), 0);
}
