//! Limits over two routers and a real etcd.

use std::sync::Barrier;
use std::time::Instant;

use super::*;
use crate::fleet::VAST;
use crate::process::{LLAMA, tokens};

/// Sends `count` requests at once, in turn to each of `clients`. Gives how many were admitted.
fn burst(clients: &[Client], count: usize, body: &Value) -> usize {
    let start = Barrier::new(count);
    let send = |client: &Client| {
        start.wait();
        let response = client.send("/completion", &body.to_string());
        let is_admitted = response.status() == 200;
        if !is_admitted {
            let wait: u64 = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
            assert!((1..=65).contains(&wait), "{wait}");
            assert_eq!(
                (response.status().as_u16(), error_code(response)),
                (429, "rate_limit_exceeded".into())
            );
        }
        is_admitted
    };
    std::thread::scope(|scope| {
        let threads =
            Vec::from_iter(clients.iter().cycle().take(count).map(|client| scope.spawn(|| send(client))));
        threads.into_iter().map(|thread| usize::from(thread.join().unwrap())).sum()
    })
}

fn on_both(fleet: &Fleet, second: &Server, settings: &str) -> [Client; 2] {
    let key = fleet.client().enrol(settings);
    [fleet.client().with_key(&key), second.client.once_known(&key)]
}

#[test]
fn rates_hold_over_two_routers_and_one_router_can_use_all_of_them() {
    let Some(fleet) = fleet(&format!("--model {LLAMA}"), &["a"]) else { return };
    let (second, small) = (another_router(&fleet), json!({"prompt": [10], "n_predict": 1}));
    for (name, routers) in [("both", 2), ("one", 1)] {
        let clients = on_both(&fleet, &second, &format!("{name} --requests-per-minute 10"));
        let started = Instant::now();
        let admitted = burst(&clients[..routers], 40, &small);
        println!("{routers} router(s) admitted {admitted} of 40");
        assert!((10..=10 + started.elapsed().as_secs() as usize / 6).contains(&admitted), "{admitted}");
    }

    let clients = on_both(&fleet, &second, "wordy --tokens-per-minute 200");
    assert_eq!(
        burst(&clients, 10, &json!({"prompt": tokens(1, 90), "n_predict": 10, "ignore_eos": true})),
        2
    );
    let too_long = clients[0].send("/completion", &json!({"prompt": tokens(1, 201)}).to_string());
    assert_eq!(too_long.status(), 429);
    fleet.client().command("tenant update wordy --tokens-per-minute none");
    eventually("the limit is gone", || {
        clients[1]
            .send("/completion", &json!({"prompt": tokens(1, 201), "n_predict": 1}).to_string())
            .status()
            == 200
    });

    let clients = on_both(
        &fleet,
        &second,
        "busy --requests-per-minute 100000 --tokens-per-minute 10000000 --concurrency 50",
    );
    let revision = || fleet.etcd_revision().as_str().unwrap().parse::<u64>().unwrap();
    let (before, started) = (revision(), Instant::now());
    assert!(clients.iter().cycle().take(300).all(|client| client.ping().status() == 200));
    let writes = revision() - before;
    println!("300 requests took {writes} writes in {:?}", started.elapsed());
    assert!(writes <= 60 + started.elapsed().as_secs(), "{writes}");
}

#[test]
fn a_huge_max_tokens_is_neither_refused_nor_charged_and_a_long_reply_is_never_cut() {
    let state = tempfile::TempDir::new().unwrap();
    let admin = &serve(&state, &format!("--model {LLAMA} --ctx-size 4096")).client;
    let client = admin.tenant("agent --tokens-per-minute 600");
    let brief = crate::routes::with(&admin.forcing("ok"), json!({"n_predict": 100_000}));
    (0..20).for_each(|_| drop(client.post("/completion", brief.clone())));
    assert_eq!(client.complete(&[10], 1800, json!({}))["tokens"].as_array().unwrap().len(), 1800);
    let refusal = client.ping();
    assert_eq!(refusal.status(), 429);
    assert!(refusal.headers()["retry-after"].to_str().unwrap().parse::<u64>().unwrap() > 60);
}

#[test]
fn a_permit_lasts_as_long_as_its_stream_and_follows_the_tenant_between_routers() {
    let Some(fleet) = fleet(&format!("--model {LLAMA} {VAST}"), &["a"]) else { return };
    let second = another_router(&fleet);
    let clients = on_both(&fleet, &second, "acme --concurrency 1");
    let open = |client: &Client| {
        let (body, mut response) = (json!({"prompt": [10], "ignore_eos": true, "stream": true}), None);
        // On a busy machine a hand-over may take longer than a request waits for one.
        eventually("the permit is free", || {
            response.insert(client.send("/completion", &body.to_string())).status() == 200
        });
        response
    };
    let held = open(&clients[0]);
    assert_eq!(clients.each_ref().map(|client| client.ping().status()), [429, 429]);
    drop(held);
    clients.iter().cycle().take(20).for_each(|client| drop(open(client)));
    drop(open(&clients[1]));
    stop(second);
    assert_eq!(clients[0].ping().status(), 200, "a router that stops gives up its permits");
    assert_eq!(fleet.client().usage("acme")[..2], [23, 23]);
}
