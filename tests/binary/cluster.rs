//! New chats spread out and follow-up turns go back, in each of the three ways to have two replicas.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::etcd::Etcd;
use crate::process::{Client, LLAMA, Process, Server, eventually, timing, tokens};

fn place(reply: &Value) -> String {
    format!("{} {}", reply["timings"]["worker"], reply["timings"]["replica"])
}

#[track_caller]
fn assert_spread(places: &[String]) {
    let mut counts = HashMap::new();
    places.iter().for_each(|place| *counts.entry(place).or_insert(0) += 1);
    assert!(counts.len() == 2 && counts.values().all(|&count| count >= places.len() / 4), "{counts:?}");
}

/// Token ids, so that what a follow-up turn has to evaluate is known exactly.
fn check_raw_chats(client: &Client, seed: u64, system_tokens: u64, own_tokens: u64) {
    let system = tokens(seed, system_tokens);
    let mut chats: Vec<_> =
        (1..=12).map(|chat| [system.clone(), tokens(seed + chat, own_tokens)].concat()).collect();
    let mut homes = Vec::new();
    for turn in 0..3 {
        for (index, chat) in chats.iter_mut().enumerate() {
            let reply = client.complete(chat, 6, json!({}));
            if turn == 0 {
                homes.push(place(&reply));
            } else {
                assert_eq!(place(&reply), homes[index], "turn {turn} of chat {index}");
                // The new message, and the reply's last token, which was sampled but never evaluated.
                assert_eq!(timing(&reply, "prompt_n"), 5 + 1);
            }
            chat.extend(reply["tokens"].as_array().unwrap().iter().map(|token| token.as_u64().unwrap()));
            chat.extend(tokens(turn, 5));
        }
    }
    assert_spread(&homes);
}

/// A random model's replies tokenize differently when they come back.
fn check_templated_chats(client: &Client) {
    let ask = |messages: &[Value]| {
        client.post("/v1/chat/completions", json!({"messages": messages, "max_tokens": 8}))
    };
    let questions = (0..8).map(|chat| json!({"role": "user", "content": format!("{chat} is my question")}));
    let first_turns: Vec<_> =
        questions.map(|question| (ask(std::slice::from_ref(&question)), question)).collect();
    assert_spread(&first_turns.iter().map(|(reply, _)| place(reply)).collect::<Vec<_>>());
    for (first, question) in first_turns {
        let second = ask(&[
            question,
            first["choices"][0]["message"].clone(),
            json!({"role": "user", "content": "Why?"}),
        ]);
        assert_eq!(place(&second), place(&first));
        let cached = second["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64();
        assert!(cached >= first["usage"]["prompt_tokens"].as_u64(), "{second}");
    }
}

fn check_routing(client: &Client) {
    check_templated_chats(client);
    check_raw_chats(client, 20, 0, 10);
    check_raw_chats(client, 40, 0, 300);
    check_raw_chats(client, 60, 900, 20);
}

#[test]
fn two_workers_in_one_process() {
    check_routing(&Server::serve(&format!("--model {LLAMA} --workers 2")).client);
}

#[test]
fn two_replicas_in_one_worker() {
    check_routing(&Server::serve(&format!("--model {LLAMA} --replicas 2")).client);
}

#[test]
fn a_router_and_two_workers_over_etcd() {
    let Some(etcd) = Etcd::start() else { return };
    let router = Server::listen(&format!("router --etcd {}", etcd.url())).unwrap();
    let client = &router.client;
    client.await_health(503);

    let [mut first, second] = ["first", "second"].map(|name| {
        let worker =
            Process::start(&format!("worker --etcd {} --model {LLAMA} --name {name} -t 1", etcd.url()));
        router.process.await_log("in rotation").unwrap();
        worker
    });
    check_routing(client);

    first.terminate();
    assert!(first.wait().success());
    for seed in 100..104 {
        assert_eq!(client.complete(&tokens(seed, 10), 1, json!({}))["timings"]["worker"], "second");
    }
    drop(second);
    eventually("requests are refused", || client.send("/completion", r#"{"prompt": "a"}"#).status() == 503);
}
