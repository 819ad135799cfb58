//! Replies that move, requests that wait, and clusters in the middle of an upgrade.

use std::io::Read;
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;

use reprise_proto::{MAX_WAITING, PROTOCOL_VERSION};
use serde_json::json;
use tonic::Code;

use crate::fake_worker::{Script, Seen, encode};
use crate::harness::{CHAT, NATIVE, ROUTES, Router, eventually};

#[test]
fn a_reply_goes_on_elsewhere_and_its_usage_counts_each_token_once() {
    let (begun, whole) = (encode("Hello").len(), encode("Hello there").len());
    for (route, stream) in ROUTES.into_iter().flat_map(|route| [(route, false), (route, true)]) {
        let (mut router, first) = Router::with(Script::Die("Hello"));
        let second = router.add("b", "tiny", Script::Reply("Hello there"));
        let reply = router.post(route, json!({"stream": stream, "max_tokens": 50, "cache_prompt": false}));
        assert_eq!(reply.text(), "Hello there");
        assert_eq!(reply.collect(&["/timings/predicted_n", "/timings/moves"]), [whole + 1, 1]);

        let (first, second) = (first.last_request(), second.last_request());
        assert_eq!(second.prompt, [first.prompt, encode("Hello")].concat());
        assert_eq!((second.generated_tokens, second.max_tokens), (begun as u32, Some(50 - begun as u32)));
        assert_eq!((second.sampling, second.skip_cache), (first.sampling, false));
    }
}

#[test]
fn a_worker_that_dies_after_the_last_token_needs_no_successor() {
    let (router, _) = Router::with(Script::Die("Hello"));
    assert_eq!(router.post(CHAT, json!({"max_tokens": encode("Hello").len()})).finishes(), ["length"]);
}

#[test]
fn a_request_that_kills_workers_is_stopped_at_three() {
    let mut router = Router::start();
    let workers = ["a", "b", "c", "d", "e", "f"].map(|name| router.add(name, "tiny", Script::Die("Hello")));
    router.post(CHAT, json!({})).assert_error(502, &["too many"]);
    assert_eq!(workers.iter().map(|worker| worker.request_count()).sum::<usize>(), 3);
}

#[test]
fn a_request_waits_for_as_long_as_every_worker_is_full() {
    let (mut router, full) = Router::with(Script::Refuse(Code::ResourceExhausted));
    let connection = router.open(NATIVE, json!({}));
    eventually("it has been refused for longer than it would wait for nobody", || full.request_count() > 5);
    router.add("b", "tiny", Script::Reply("Hello"));
    assert_eq!(status(connection), "200");
}

fn status(mut connection: TcpStream) -> String {
    let mut head = [0; 12];
    connection.read_exact(&mut head).unwrap();
    String::from_utf8_lossy_owned(head["HTTP/1.1 ".len()..].into())
}

#[test]
fn a_waiting_request_hears_of_a_fall_in_load_a_new_worker_and_the_loss_of_the_last() {
    type Change = fn(&mut Router, &Seen);
    let changes: [(Change, &str); 3] = [
        (|_, full| full.waiting.store(0, SeqCst), "200"),
        (|router, _| drop(router.add("b", "tiny", Script::Reply("Hello"))), "200"),
        (|router, _| router.remove("a"), "503"),
    ];
    for (change, expected) in changes {
        let (mut router, full) = Router::with(Script::Reply("Hello"));
        full.waiting.store(2 * MAX_WAITING, SeqCst);
        eventually("it is full", || {
            router.get("/status").json()["workers"][0]["replicas"][0]["waiting"] != 0
        });
        let connection = router.open(NATIVE, json!({}));
        eventually("the request waits", || router.get("/status").json()["queued"] == 1);
        change(&mut router, &full);
        assert_eq!(status(connection), expected);
    }
}

#[test]
fn a_waiting_request_takes_the_place_of_one_that_ends() {
    let (router, worker) = Router::with(Script::Hang("Hello"));
    // One tenant gets the four slots, and half of the places to wait.
    let places = 4 + MAX_WAITING as usize / 2;
    let mut running = Vec::from_iter((0..places).map(|_| router.open(NATIVE, json!({}))));
    eventually("it is full", || worker.request_count() == places);
    let _waiting = router.open(NATIVE, json!({}));
    eventually("the request waits", || router.get("/status").json()["queued"] == 1);
    running.pop();
    eventually("it is let in", || worker.request_count() == places + 1);
}

#[test]
fn a_worker_without_a_lease_serves_for_as_long_as_it_is_heard() {
    let (mut router, worker) = Router::with(Script::Reply("Hello"));
    router.unregister("a");
    eventually("the lease is missed", || router.get("/status").json()["workers"][0]["registered"] == false);
    assert_eq!(router.post(CHAT, json!({"model": "tiny"})).text(), "Hello");
    worker.gone.store(true, SeqCst);
    eventually("it is forgotten", || router.get("/status").json()["workers"] == json!([]));
}

#[test]
fn a_name_goes_to_the_weights_with_more_replicas_and_no_reply_moves_between_them() {
    let mut router = Router::start();
    router.add("old", "tiny@1", Script::Reply("old"));
    for name in ["new", "newer"] {
        router.register(name, "tiny@2", Script::Die("new"), |_| {});
    }
    router.await_replicas(2);
    let reply = router.post(CHAT, json!({"stream": true}));
    assert!(reply.text().starts_with("new") && !reply.text().contains("old"));
    assert_eq!(reply.collect(&["/error/code"]), ["worker_failed"]);
}

#[test]
fn workers_one_protocol_version_away_serve_and_those_further_off_are_named() {
    let mut router = Router::start();
    for (name, version) in
        [("a", PROTOCOL_VERSION - 1), ("b", PROTOCOL_VERSION + 1), ("c", PROTOCOL_VERSION + 2)]
    {
        router.register(name, "tiny", Script::Reply(name), |record| record.protocol_version = version);
    }
    router.await_replicas(2);
    let mut texts = [5, 6].map(|token| router.post(NATIVE, json!({"prompt": [token]})).text());
    texts.sort();
    assert_eq!(texts, ["a", "b"]);
    eventually("the third is explained", || {
        router.get("/status").json()["workers"][2]["problem"].to_string().contains("protocol version")
    });
}
