//! What tenants are charged.

use tempfile::TempDir;

use super::*;
use crate::fleet::VAST;
use crate::process::{LLAMA, tokens};
use crate::routes::{CHAT, COMPLETIONS, saying, with};

fn counts(usage: &Value) -> [u64; 4] {
    let pointers = ["/prompt_tokens", "/prompt_tokens_details/cached_tokens", "/completion_tokens"];
    let [prompt, cached, completion] =
        pointers.map(|pointer| usage.pointer(pointer).unwrap().as_u64().unwrap());
    [1, prompt, cached, completion]
}

fn sum(counts: impl IntoIterator<Item = [u64; 4]>) -> [u64; 4] {
    counts.into_iter().fold([0; 4], |sum, one| std::array::from_fn(|index| sum[index] + one[index]))
}

/// The tokens that the workers have made. Each request's first comes from its prompt.
fn generated(fleet: &Fleet, name: &str) -> u64 {
    fleet.worker(name).unwrap()["replicas"][0]["decode_tokens"].as_u64().unwrap()
}

#[test]
fn through_cancellations_and_a_failover_each_request_is_charged_once() {
    let Some(mut fleet) = fleet(&format!("--model {LLAMA} {VAST}"), &["a", "b"]) else { return };
    let [finisher, quitter] = ["finisher", "quitter"].map(|name| fleet.client().tenant(name));
    let streamed = json!({"stream": true, "stream_options": {"include_usage": true}, "ignore_eos": true});
    let mut finished = Vec::new();
    for (route, fields) in [
        (CHAT, json!({"max_tokens": 7})),
        (CHAT, with(&streamed, json!({"max_tokens": 5, "n": 3}))),
        (COMPLETIONS, json!({"max_tokens": 4, "prompt": ["one prompt", "and another"]})),
        (COMPLETIONS, with(&fleet.client().forcing("stop"), json!({"stop": "o"}))),
    ] {
        finished.push(counts(&finisher.ask(route, &with(&saying("Hello there"), fields)).one("/usage")));
    }
    assert_eq!(finisher.send(CHAT, "{}").status(), 400);

    let long =
        with(&streamed, json!({"prompt": tokens(1, 200), "max_tokens": 1500, "timings_per_token": true}));
    let response = finisher.send(COMPLETIONS, &long.to_string());
    let worker = response.headers()["x-reprise-worker"].to_str().unwrap().to_owned();
    fleet.kill(&worker);
    let text = response.into_body().read_to_string().unwrap();
    let last: Value = serde_json::from_str(text.rsplit("data: ").nth(1).unwrap()).unwrap();
    assert_eq!((&last["timings"]["moves"], &last["usage"]["completion_tokens"]), (&json!(1), &json!(1500)));
    finished.push(counts(&last["usage"]));
    assert_eq!(fleet.client().usage("finisher"), sum(finished));

    let survivor = fleet.workers.keys().next().unwrap().clone();
    let await_idle =
        || eventually("it is idle", || fleet.worker(&survivor).unwrap()["replicas"][0]["running"] == 0);
    await_idle();
    let before = generated(&fleet, &survivor);
    (2..7).for_each(|seed| assert_eq!(quitter.stream(&tokens(seed, 100), -1).take(20).count(), 20));
    let logged = (0..5).map(|_| {
        let line = fleet.router.process.await_log("outcome=cancelled").unwrap();
        line.split_once("generated=").unwrap().1.split(' ').next().unwrap().parse::<u64>().unwrap()
    });
    let logged = logged.sum();
    await_idle();
    assert_eq!(fleet.client().usage("quitter"), [5, 500, 0, logged]);
    eventually("the worker's own count is in", || {
        (100..=generated(&fleet, &survivor) - before + 5).contains(&logged)
    });

    let charged = ["finisher", "quitter"].map(|name| fleet.client().usage(name));
    let second = another_router(&fleet);
    fleet.router.process.terminate();
    assert!(fleet.router.process.wait().success());
    assert_eq!(["finisher", "quitter"].map(|name| second.client.usage(name)), charged);
}

#[test]
fn usage_adds_up_over_restarts_and_outlasts_its_tenant_in_every_format() {
    let (state, flags) = (TempDir::new().unwrap(), format!("--model {LLAMA} --alias =1,\"2\""));
    let server = serve(&state, &flags);
    let key = server.client.enrol("acme");
    let ask = |server: &Server| drop(server.client.with_key(&key).complete(&tokens(1, 100), 3, json!({})));
    (0..2).for_each(|_| ask(&server));
    stop(server);
    let server = serve(&state, &flags);
    ask(&server);
    eventually("the usage has been written", || files_under(&state.path().join("reprise/usage")).len() == 2);
    drop(server);

    let admin = &serve(&state, &flags).client;
    assert_eq!(admin.usage("acme"), [3, 300, 99, 9]);
    let id = admin.get("/admin/tenants").1["tenants"][0]["keys"][0]["id"].as_str().unwrap().to_owned();
    admin.command("tenant remove acme");
    let json: Value = serde_json::from_str(&admin.command("usage --json")).unwrap();
    assert_eq!((&json["usage"][0]["key"], &json["usage"][0]["removed"]), (&json!(id), &json!(true)));
    assert!(admin.command("usage").contains("acme (removed)"));
    let csv = admin.command("usage --format csv");
    assert!(csv.starts_with(
        "day,tenant,tenant_id,key,model,requests,prompt_tokens,cached_tokens,completion_tokens\n"
    ));
    assert!(csv.contains(&format!(",{id},\"'=1,\"\"2\"\"\",")), "{csv}");
    for filter in ["--tenant other", "--to 2001-01-01", "--from 9000-01-01"] {
        assert_eq!(admin.command(&format!("usage --csv {filter}")).lines().count(), 1);
    }
}
