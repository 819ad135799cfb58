//! Workers that come, go, refuse and die, and clients that hang up.

use std::io::{BufRead, BufReader};
use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;
use tonic::Code;

use crate::fake_worker::Script;
use crate::harness::{CHAT, NATIVE, ROUTES, Router, eventually};

#[test]
fn health_follows_the_workers() {
    let mut router = Router::start();
    router.get("/health").assert_error(503, &["no worker"]);
    router.post(CHAT, json!({"model": "tiny"})).assert_error(503, &["no worker"]);
    router.add("a", "tiny", Script::Reply(""));
    assert_eq!(router.get("/health").status, 200);
    router.remove("a");
    assert_eq!(router.get("/health").header("retry-after"), "1");
}

#[test]
fn several_models_share_one_address_and_each_is_described_once() {
    let mut router = Router::start();
    let workers = [("a", "one"), ("b", "one"), ("c", "two")]
        .map(|(name, model)| router.add(name, model, Script::Reply(model)));
    assert_eq!(workers.map(|worker| worker.describes.load(SeqCst)), [1, 0, 1]);
    assert_eq!(router.get("/v1/models").collect(&["/data/0/id", "/data/1/id"]), ["one", "two"]);
    for model in ["one", "two"] {
        assert_eq!(router.post(CHAT, json!({"model": model})).text(), model);
    }
    router.post(CHAT, json!({})).assert_error(400, &["model", "one", "two"]);
}

#[test]
fn new_chats_take_turns_and_a_restarted_worker_takes_its_own_place() {
    let (mut router, _) = Router::with(Script::Reply("old"));
    router.add("b", "tiny", Script::Reply("other"));
    router.add("a", "tiny", Script::Reply("new"));
    let mut texts = [5, 6, 7, 8].map(|token| router.post(NATIVE, json!({"prompt": [token, token]})).text());
    texts.sort();
    assert_eq!(texts, ["new", "new", "other", "other"]);
}

#[test]
fn a_worker_that_fails_before_the_first_token_is_passed_over() {
    for script in [
        Script::Refuse(Code::ResourceExhausted),
        Script::Refuse(Code::Aborted),
        Script::Refuse(Code::Unavailable),
        Script::Die(""),
    ] {
        for stream in [false, true] {
            let (mut router, failing) = Router::with(script);
            router.add("b", "tiny", Script::Reply("Hello"));
            let reply = router.post(CHAT, json!({"stream": stream}));
            assert_eq!((reply.text().as_str(), reply.header("x-reprise-worker")), ("Hello", "b"));
            assert_eq!(failing.request_count(), 1);
        }
    }
}

#[test]
fn three_workers_are_tried_at_most_and_one_if_the_request_is_at_fault() {
    for (code, status, attempts) in [(Code::Unavailable, 503, 3), (Code::InvalidArgument, 400, 1)] {
        let mut router = Router::start();
        let workers = ["a", "b", "c", "d"].map(|name| router.add(name, "tiny", Script::Refuse(code)));
        router.post(CHAT, json!({"stream": true})).assert_error(status, &["scripted refusal"]);
        assert_eq!(workers.iter().map(|worker| worker.request_count()).sum::<usize>(), attempts);
    }
}

#[test]
fn a_worker_that_dies_mid_reply_gives_one_error_and_no_finish() {
    let (router, _) = Router::with(Script::Die("Hello"));
    for route in ROUTES {
        router.post(route, json!({})).assert_error(502, &["\"a\""]);
        let reply = router.post(route, json!({"stream": true}));
        assert_eq!(reply.text(), "Hello");
        assert_eq!(reply.collect(&["/error/code"]), ["worker_failed"]);
        assert!(reply.finishes().is_empty() && !reply.body.contains("[DONE]"));
    }
}

#[test]
fn hanging_up_cancels_the_work() {
    for said in ["", "Hello"] {
        let (router, worker) = Router::with(Script::Hang(said));
        for stream in [false, true] {
            let connection = router.open(CHAT, json!({"stream": stream}));
            eventually("the work starts", || worker.open_replies() == 1);
            drop(connection);
            eventually("the work is cancelled", || worker.open_replies() == 0);
        }
    }
}

#[test]
fn a_stop_string_cancels_the_work() {
    let (router, worker) = Router::with(Script::Hang("Hello~"));
    assert_eq!(router.post(CHAT, json!({"stop": "~"})).text(), "Hello");
    eventually("the work is cancelled", || worker.open_replies() == 0);
}

#[test]
fn a_stream_with_nothing_to_say_yet_gets_its_head_and_comments() {
    let (router, _) = Router::with(Script::Hang(""));
    let lines = BufReader::new(router.open(NATIVE, json!({"stream": true, "sse_ping_interval": 0.5})))
        .lines()
        .map(Result::unwrap);
    let before_comment = Vec::from_iter(lines.take_while(|line| line != ":"));
    assert!(before_comment.contains(&"x-reprise-worker: a".to_owned()), "{before_comment:?}");
}

#[test]
fn a_gap_in_the_advertisements_reopens_the_stream() {
    let (router, worker) = Router::with(Script::Reply("Hello"));
    worker.skip.store(true, SeqCst);
    eventually("the stream is reopened", || worker.watches.load(SeqCst) == 2);
    assert_eq!(router.post(CHAT, json!({})).text(), "Hello");
}

#[test]
fn a_silent_worker_is_out_of_rotation_until_it_is_back() {
    let (router, worker) = Router::with(Script::Reply("Hello"));
    worker.silent.store(true, SeqCst);
    router.await_replicas(0);
    router.post(CHAT, json!({})).assert_error(503, &["tiny"]);
    worker.silent.store(false, SeqCst);
    router.await_replicas(1);
    assert_eq!(router.post(CHAT, json!({})).text(), "Hello");
}
