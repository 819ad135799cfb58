//! Long waits: keep-alives, hang-ups, a long prompt beside a stream, and a worker that dies.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::etcd::Etcd;
use crate::process::{Client, LLAMA, Process, Server, command, eventually, timing, tokens};
use crate::routes::*;

/// Filling this context would take hours, with a prompt or with a reply.
const VAST: &str = "--ctx-size 500000 --threads 1";

fn endless_prompt() -> Value {
    json!({"prompt": tokens(3, 400_000), "stream": true})
}

/// Sends a request, and leaves its reply unread.
pub fn open(client: &Client, body: &Value) -> TcpStream {
    let (mut connection, body) =
        (TcpStream::connect(&client.url["http://".len()..]).unwrap(), body.to_string());
    write!(
        connection,
        "POST {NATIVE} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    connection
}

fn lines(client: &Client, body: &Value) -> impl Iterator<Item = String> + use<> {
    let response = client.send(NATIVE, &body.to_string());
    assert_eq!(response.headers()["x-accel-buffering"], "no");
    BufReader::new(response.into_body().into_reader())
        .lines()
        .map(Result::unwrap)
        .filter(|line| !line.is_empty())
}

fn await_slot(client: &Client, is_processing: bool) {
    eventually("the slot changes", || client.get("/slots").1[0]["is_processing"] == is_processing);
}

#[test]
fn comments_flow_in_the_queue_and_in_prefill_unless_they_are_turned_off() {
    let client =
        &Server::serve(&format!("--model {LLAMA} {VAST} --parallel 1 --sse-ping-interval 0.01")).client;
    let silent = json!({"prompt": tokens(1, 3000), "n_predict": 1, "stream": true, "sse_ping_interval": -1});
    assert!(lines(client, &silent).all(|line| line.starts_with("data: ")));

    let mut in_prefill = lines(client, &endless_prompt());
    await_slot(client, true);
    let mut queued = lines(client, &json!({"prompt": "a", "stream": true}));
    for _ in 0..5 {
        assert_eq!([in_prefill.next().unwrap(), queued.next().unwrap()], [":", ":"]);
    }
    drop(in_prefill);
    assert!(queued.any(|line| line.starts_with("data: ")));
}

#[test]
fn hanging_up_in_prefill_or_decode_frees_the_only_slot_streamed_or_not() {
    let client = &Server::serve(&format!("--model {LLAMA} {VAST} --parallel 1")).client;
    for request in [endless_prompt(), json!({"prompt": "a", "ignore_eos": true})] {
        for stream in [false, true] {
            let connection = open(client, &with(&request, json!({"stream": stream})));
            await_slot(client, true);
            drop(connection);
            await_slot(client, false);
        }
    }
    assert_eq!(timing(&client.complete(&tokens(1, 5), 3, json!({})), "predicted_n"), 3);
}

#[test]
fn hanging_up_in_the_queue_costs_nothing_and_leaves_the_running_reply_alone() {
    let mut serve = command(&format!("serve --port 0 --model {LLAMA} {VAST} --parallel 1"));
    let Server { process, client } = &Server::spawn(serve.env("REPRISE_LOG", "reprise=debug"));
    let mut running = client.stream(&tokens(1, 5), -1);
    process.await_log("accepted").unwrap();
    for stream in [false, true] {
        let connection = open(client, &json!({"prompt": tokens(2, 100), "stream": stream}));
        process.await_log("accepted").unwrap();
        drop(connection);
        assert!(process.await_log("outcome=").unwrap().starts_with("cancelled"));
    }
    assert!(running.by_ref().take(500).all(|event| event["stop"] == false));
    assert_eq!(client.get("/slots?fail_on_no_slot=1").0, 503);
    drop(running);
    assert_eq!(timing(&client.complete(&tokens(2, 100), 1, json!({})), "cache_n"), 0);
}

#[test]
fn a_long_prompt_goes_in_small_steps_while_others_decode() {
    let client = &Server::serve(&format!("--model {LLAMA} {VAST}")).client;
    let _decoding = client.stream(&tokens(1, 5), -1);
    await_slot(client, true);
    let mut reports = lines(client, &with(&endless_prompt(), json!({"return_progress": true}))).filter_map(|line| {
        serde_json::from_str::<Value>(line.strip_prefix("data: ")?).unwrap()["prompt_progress"]["processed"].as_u64()
    });
    let processed = Vec::from_iter(reports.by_ref().take(20));
    assert!(processed.len() == 20 && processed.is_sorted_by(|a, b| b - a <= 128), "{processed:?}");
    assert_eq!(timing(&client.complete(&tokens(2, 5), 10, json!({})), "predicted_n"), 10);
}

#[test]
fn a_stream_whose_only_worker_dies_ends_with_one_error_and_no_finish() {
    let Some(etcd) = Etcd::start() else { return };
    let router = Server::listen(&format!("router --etcd {}", etcd.url())).unwrap();
    let worker = Process::start(&format!("worker --etcd {} --model {LLAMA} {VAST}", etcd.url()));
    router.client.await_health(200);
    let mut events = router.client.stream(&tokens(1, 5), -1);
    events.next().unwrap();
    drop(worker);
    let ending = Vec::from_iter(events.filter(|event| event["stop"] != false));
    assert!(ending.len() == 1 && ending[0]["error"]["message"].is_string(), "{ending:?}");
}
