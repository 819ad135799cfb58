//! How requests and processes end.

use serde_json::json;

use crate::process::{LLAMA, Server, timing, tokens};

#[test]
fn a_reply_ends_with_the_context() {
    let server = Server::serve(&format!("--model {LLAMA} --ctx-size 100"));
    let reply = server.client.complete(&tokens(1, 90), 65_535, json!({}));
    assert_eq!((timing(&reply, "predicted_n"), &reply["stop_type"]), (10, &json!("limit")));
}

#[test]
fn an_end_token_ends_the_reply_and_is_not_part_of_its_text() {
    let server = Server::serve(&format!("--model {LLAMA}"));
    let config = std::fs::read(format!("{LLAMA}/config.json")).unwrap();
    let end = serde_json::from_slice::<serde_json::Value>(&config).unwrap()["eos_token_id"].to_string();
    let reply = server.client.post("/v1/completions", json!({"prompt": "a", "logit_bias": {end: 100}}));
    let choice = &reply["choices"][0];
    assert_eq!((&choice["text"], &choice["finish_reason"]), (&json!(""), &json!("stop")));
}

#[test]
fn hanging_up_frees_the_only_slot() {
    // Filling this context would take hours.
    let server = Server::serve(&format!("--model {LLAMA} --parallel 1 --ctx-size 500000"));
    assert_eq!(server.client.stream(&tokens(1, 50), -1).take(3).count(), 3);
    assert_eq!(timing(&server.client.complete(&tokens(1, 50), 1, json!({})), "cache_n"), 49);
}

#[test]
fn sigterm_lets_a_reply_finish_and_exits_cleanly() {
    let mut server = Server::serve(&format!("--model {LLAMA}"));
    let mut events = server.client.stream(&tokens(1, 5), 2000);
    events.next().unwrap();
    server.process.terminate();
    assert_eq!(timing(&events.last().unwrap(), "predicted_n"), 2000);
    assert!(server.process.wait().success());
}
