//! Requests that must be refused, with their cause, before they reach a worker.

use serde_json::json;

use crate::fake_worker::{Script, VOCAB_SIZE};
use crate::harness::{CHAT, COMPLETIONS, CONTEXT_SIZE, NATIVE, ROUTES, Router, eventually};

#[test]
fn a_bad_or_unsupported_field_is_named_before_any_stream_starts() {
    let (router, worker) = Router::with(Script::Reply(""));
    let every_token = Vec::from_iter((0..VOCAB_SIZE).map(|token| json!([token, false])));
    let cases = [
        ("temperature", json!("hot"), "number"),
        ("top_p", json!(1.5), "1.5"),
        ("max_tokens", json!(1.5), "integer"),
        ("ignore_eos", json!(1), "true or false"),
        ("n_probs", json!(101), "100"),
        ("stop", json!([1]), "strings"),
        ("stop", json!(vec!["x"; 257]), "256"),
        ("stop", json!("x".repeat(1025)), "1024"),
        ("logit_bias", json!({"357": 1}), "357"),
        ("logit_bias", json!([[1, true]]), "false"),
        ("logit_bias", json!(every_token), "every token"),
        ("n", json!(0), "1 to 128"),
        ("n", json!(129), "1 to 128"),
        ("best_of", json!(2), "not supported"),
        ("min_p", json!(-0.5), "-0.5"),
        ("repeat_penalty", json!(0), "is 0"),
        ("samplers", json!("k".repeat(33)), "32"),
        ("dry_sequence_breakers", json!(vec!["x"; 65]), "64"),
        ("mirostat", json!(2), "not supported"),
        ("tools", json!([{"type": "function"}]), ""),
        ("response_format", json!({"type": "xml"}), "must have the type"),
        ("grammar", json!("root ::= a"), "no rule `a`"),
        ("echo", json!(true), "not supported"),
    ];
    for route in ROUTES {
        for (name, value, cause) in &cases {
            let reply = router.post(route, json!({"stream": true, *name: value}));
            reply.assert_error(400, &[name, cause]);
            assert_eq!(reply.json()["error"]["param"], *name);
        }
    }
    router.post(NATIVE, json!({"response_fields": vec!["content"; 65]})).assert_error(400, &["65", "64"]);
    assert_eq!(worker.request_count(), 0);
}

#[test]
fn unknown_fields_and_features_left_off_are_accepted() {
    let (router, _) = Router::with(Script::Reply(""));
    let fields = json!({
        "tfs_z": 0.5, "n": 1, "min_p": 0, "repeat_penalty": 1.0, "top_n_sigma": -1, "tools": [], "grammar": "",
        "tool_choice": "auto", "response_format": {"type": "text"}, "echo": false, "json_schema": null,
    });
    for route in ROUTES {
        assert_eq!(router.post(route, fields.clone()).status, 200);
    }
    assert_eq!(router.post_bytes(NATIVE, "\u{feff}{\"prompt\": \"Hi\"}\r\n".as_bytes()).status, 200);
}

#[test]
fn a_bad_prompt_is_refused_with_its_cause() {
    let (router, _) = Router::with(Script::Reply(""));
    for route in [COMPLETIONS, NATIVE] {
        let post = |prompt| router.post(route, json!({"prompt": prompt}));
        post(json!(null)).assert_error(400, &["prompt", "required"]);
        post(json!(5)).assert_error(400, &["prompt", "must be"]);
        post(json!([1, 2.5])).assert_error(400, &["prompt", "must be"]);
        post(json!("")).assert_error(400, &["empty"]);
        post(json!([])).assert_error(400, &["empty"]);
        post(json!([1, 999])).assert_error(400, &["999", "357"]);
        post(json!([-1])).assert_error(400, &["-1", "357"]);
        post(json!(vec!["a"; 129])).assert_error(400, &["129", "128"]);
        post(json!({"prompt_string": "a", "multimodal_data": ["AA=="]}))
            .assert_error(400, &["multimodal_data"]);
    }
    router.post(CHAT, json!({"messages": []})).assert_error(400, &["messages"]);
    router.post(CHAT, json!({"messages": [5]})).assert_error(400, &["messages[0]"]);
}

#[test]
fn a_prompt_must_leave_room_for_one_token() {
    let (router, _) = Router::with(Script::Reply(""));
    let post = |length: u32| router.post(NATIVE, json!({"prompt": vec![5; length as usize], "stream": true}));
    assert_eq!(post(CONTEXT_SIZE - 1).status, 200);
    assert_eq!(post(CONTEXT_SIZE).json()["error"]["code"], "context_length_exceeded");
    post(600).assert_error(400, &["600", "512"]);
}

#[test]
fn bad_bodies_routes_and_models_get_json_errors() {
    let (router, _) = Router::with(Script::Reply(""));
    router.post_bytes(CHAT, b"{\"messages\": ").assert_error(400, &["JSON", "line 1"]);
    router.post_bytes(CHAT, b"[]").assert_error(400, &["object"]);
    router.post_bytes(CHAT, &[b'['; 100_000]).assert_error(400, &["recursion limit"]);
    router.post(CHAT, json!({"model": "huge"})).assert_error(404, &["huge", "tiny"]);
    router.get("/v1/nothing").assert_error(404, &["/v1/nothing"]);
    router.get(CHAT).assert_error(405, &["GET"]);
}

#[test]
fn the_body_limit_is_sixteen_mebibytes() {
    let (router, _) = Router::with(Script::Reply(""));
    let mut body = br#"{"prompt": "Hi"}"#.to_vec();
    body.resize(16 << 20, b' ');
    assert_eq!(router.post_bytes(NATIVE, &body).status, 200);
    body.push(b' ');
    router.post_bytes(NATIVE, &body).assert_error(413, &["16777216"]);
}

#[test]
fn a_reply_with_too_many_log_probabilities_to_hold_must_be_streamed() {
    let (router, worker) = Router::with(Script::Reply("~".repeat(400).leak()));
    let ask = |choices: u32| router.post(NATIVE, json!({"n": choices, "n_probs": 100}));
    assert_eq!(ask(1).status, 200);
    ask(32).assert_error(400, &["`stream`", "1000000"]);
    eventually("the work is cancelled", || worker.open_replies() == 0);
}
