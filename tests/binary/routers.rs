//! What routers know of the caches, and what they do with it.

use std::time::Instant;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::fleet::{Fleet, VAST, token_ids, workers};
use crate::process::{
    Client, FAMILIES, LLAMA, Process, QUANTIZED, Server, command, eventually, timing, tokens,
};

fn positions(client: &Client) -> Vec<Value> {
    workers(client).iter().map(|worker| worker["replicas"][0]["positions"].clone()).collect()
}

#[test]
fn a_new_router_is_exact_from_its_first_snapshot_and_two_routers_predict_where_requests_resume() {
    for model in FAMILIES {
        // Small enough that much is evicted.
        let Some(fleet) = Fleet::start(&format!("--model {model} --cache-ram 2"), &["a", "b"]) else {
            return;
        };
        let mut chats = Vec::from_iter((0..12).map(|chat| [tokens(50, 130), tokens(chat, 200)].concat()));
        chats.iter().for_each(|chat| drop(fleet.client().complete(chat, 1, json!({}))));
        eventually("the first router has heard it all", || {
            workers(fleet.client()).iter().all(|worker| worker["replicas"][0]["running"] == 0)
        });

        let started = Instant::now();
        let second = Server::listen(&format!("router --etcd {}", fleet.etcd_url)).unwrap();
        let mut first_known = Vec::new();
        eventually("both workers are in rotation", || {
            first_known = positions(&second.client);
            first_known.len() == 2 && first_known.iter().all(Value::is_u64)
        });
        println!("{model}: the new router knew {first_known:?} positions after {:?}", started.elapsed());
        eventually("the first router agrees", || positions(fleet.client()) == first_known);

        chats.iter().for_each(|_| drop(fleet.router.process.await_log("expected=")));
        let mut random = StdRng::seed_from_u64(1);
        let close = (0..100).filter(|&turn| {
            let (router, chat) = ([&fleet.router, &second][turn % 2], &mut chats[random.random_range(0..12)]);
            if random.random_ratio(1, 4) {
                chat.truncate(random.random_range(100..chat.len()));
            }
            chat.extend(tokens(turn as u64, 20));
            let reply = router.client.complete(chat, 4, json!({}));
            chat.extend(token_ids(&reply));
            let logged = router.process.await_log("expected=").unwrap();
            logged.split(' ').next().unwrap().parse::<usize>().unwrap().abs_diff(timing(&reply, "cache_n"))
                <= 64
        });
        let close = close.count();
        println!("{model}: {close} of 100 predictions were within 64 tokens");
        assert!(close >= 95, "{model}: {close}");
    }
}

#[test]
fn load_sends_a_chat_away_and_its_state_follows() {
    for model in FAMILIES {
        let Some(mut fleet) = Fleet::start(&format!("--model {model} {VAST} --parallel 1"), &["warm"]) else {
            return;
        };
        let chat = tokens(1, 1000);
        let first = fleet.client().complete(&chat, 5, json!({}));
        let _holds_the_slot = fleet.client().stream(&tokens(2, 5), -1);
        fleet.add("idle");
        let again = fleet.client().complete(&chat, 5, json!({}));
        assert_eq!(
            (&again["timings"]["worker"], timing(&again, "cache_n")),
            (&json!("idle"), 999),
            "{model}"
        );
        assert_eq!(again["tokens"], first["tokens"]);
    }
}

#[test]
fn models_come_and_go_with_their_workers() {
    let Some(mut fleet) = Fleet::start(&format!("--model {LLAMA}"), &["a"]) else { return };
    let status = |fleet: &Fleet, model| {
        let body = json!({"model": model, "prompt": "a", "n_predict": 1});
        fleet.client().send("/completion", &body.to_string()).status().as_u16()
    };
    assert_eq!([status(&fleet, "llama"), status(&fleet, "other")], [200, 404]);
    fleet.enlist(
        "b",
        Process::start(&format!("{} --model {QUANTIZED} --alias other", fleet.worker_arguments("b"))),
    );
    assert_eq!([status(&fleet, "llama"), status(&fleet, "other")], [200, 200]);
    fleet.stop("a");
    eventually("the first model is gone", || status(&fleet, "llama") == 404);
    assert_eq!(status(&fleet, "other"), 200);
}

#[test]
fn status_shows_each_replica_with_its_hit_rate_and_names_a_router_that_is_not_there() {
    let server = Server::serve(&format!("--model {LLAMA} --replicas 2"));
    let mut status = command(&format!("status --url {}/", server.client.url));
    eventually("both replicas are there", || workers(&server.client)[0]["replicas"][1].is_object());
    (0..4).for_each(|_| drop(server.client.complete(&tokens(1, 1000), 1, json!({}))));
    let mut table = String::new();
    eventually("the last request is counted", || {
        table = String::from_utf8(status.output().unwrap().stdout).unwrap();
        table.contains("Hit rate: 75%")
    });
    println!("{table}");
    let rows = Vec::from_iter(table.lines().filter(|line| line.starts_with("worker-0")));
    assert!(rows.len() == 2 && rows.iter().all(|row| row.find("ready") == table.find("STATE")));

    drop(server);
    let output = status.output().unwrap();
    assert!(!output.status.success() && output.stderr.starts_with(b"error: cannot get http://127.0.0.1"));
}
