//! `/metrics` is well formed, and agrees with the replies.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::fleet::{Endless, Fleet, VAST, token_ids};
use crate::process::{Client, FAMILIES, LLAMA, Server, command, eventually, skip, timing, tokens};

/// The sum of the series of `name` whose labels include `labels`.
pub fn sum(client: &Client, name: &str, labels: &str) -> usize {
    let text = client.text("/metrics");
    let series = text.lines().filter_map(|line| line.strip_prefix("reprise_")?.strip_prefix(name));
    let values = series.filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(labels));
    values.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>() as usize
}

fn await_sum(client: &Client, name: &str, labels: &str, expected: usize) {
    eventually(&format!("{name} {labels} is {expected}"), || sum(client, name, labels) >= expected);
    assert_eq!(sum(client, name, labels), expected, "{name} {labels}");
}

fn assert_well_formed(text: &str) {
    let mut promtool = Command::new("promtool");
    let Ok(mut child) = promtool.args(["check", "metrics"]).stdin(Stdio::piped()).spawn() else {
        return skip("this test needs promtool, from Prometheus");
    };
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "{text}");
}

#[test]
fn counts_agree_with_the_replies_and_clients_cannot_add_series() {
    let mut serve = command(&format!("serve --port 0 --metrics --model {} --alias", FAMILIES[2]));
    let Server { client, process: _process } = Server::spawn(serve.arg("a \"quoted\"\\\nname"));
    // The second leaves the first between two checkpoints.
    let prompts = [tokens(1, 300), [tokens(1, 150), tokens(2, 50)].concat(), tokens(1, 300)];
    let replies = prompts.map(|prompt| client.complete(&prompt, 7, json!({})));
    let total = |name| replies.iter().map(|reply| timing(reply, name)).sum::<usize>();
    assert!(total("matched_n") > total("cache_n") && total("cache_n") > 0);
    for (name, expected) in [
        ("requests_total", 3),
        ("requests_in_progress", 0),
        ("evaluated_tokens_total", total("prompt_n")),
        ("reused_tokens_total", total("cache_n")),
        ("wasted_tokens_total", total("matched_n") - total("cache_n")),
        ("generated_tokens_total", 21),
        ("time_to_first_token_seconds_count", 3),
        ("inter_token_seconds_count", 18),
        ("replica_prefill_tokens_total", total("prompt_n")),
        ("replica_reused_tokens_total", total("cache_n")),
        ("replica_decode_tokens_total", 18),
        ("replica_slots", 16),
    ] {
        await_sum(&client, name, "", expected);
    }
    let memory = |name| sum(&client, name, "tier=\"memory\"");
    assert!((1..memory("replica_cache_capacity_bytes")).contains(&memory("replica_cache_used_bytes")));

    for number in 0..5 {
        client.get(&format!("/made-up-{number}"));
        client.send("/completion", &json!({"prompt": "a", "model": format!("made-up-{number}")}).to_string());
    }
    await_sum(&client, "http_responses_total", "route=\"unknown\",status=\"404\"", 5);
    await_sum(&client, "requests_total", "model=\"\",route=\"/completion\",outcome=\"model_not_found\"", 5);
    let text = client.text("/metrics");
    assert!(!text.contains("made-up"));
    assert_well_formed(&text);
}

#[test]
fn choices_count_their_prompt_once_as_usage_does() {
    let Server { client, process: _process } = Server::serve(&format!("--model {LLAMA}"));
    let request =
        json!({"prompt": [tokens(1, 90), tokens(2, 30)], "n": 3, "max_tokens": 4, "ignore_eos": true});
    let usage = &client.post("/v1/completions", request)["usage"];
    assert_eq!((&usage["prompt_tokens"], &usage["completion_tokens"]), (&json!(120), &json!(24)));
    for (name, expected) in
        [("evaluated_tokens_total", 120), ("reused_tokens_total", 0), ("generated_tokens_total", 24)]
    {
        await_sum(&client, name, "", expected);
    }
}

#[test]
fn tiers_and_failovers_are_seen_at_the_router_and_a_lost_worker_leaves_no_series() {
    let folder = tempfile::tempdir().unwrap();
    let flags = format!("--model {LLAMA} {VAST} --cache-dir {}", folder.path().display());
    let Some(mut fleet) = Fleet::start(&flags, &["a"]) else { return };
    let first = token_ids(&fleet.client().complete(&tokens(9, 500), 2, json!({})));
    fleet.stop("a");
    fleet.add("b");
    assert_eq!(token_ids(&fleet.client().complete(&tokens(9, 500), 2, json!({}))), first);
    for name in ["replica_cache_used_bytes", "replica_restored_bytes_total"] {
        eventually(name, || sum(fleet.client(), name, "tier=\"disk\"") > 0);
    }

    let mut reply = Endless::start(fleet.client());
    await_sum(fleet.client(), "requests_in_progress", "", 1);
    await_sum(fleet.client(), "replica_running_requests", "worker=\"b\"", 2);
    fleet.add("c");
    fleet.kill("b");
    reply.read_past_moves(1);
    await_sum(fleet.client(), "failovers_total", "", 2);
    assert!(
        sum(fleet.client(), "wasted_tokens_total", "")
            >= reply.timings()["replayed_n"].as_u64().unwrap() as usize
    );
    drop(reply);
    await_sum(fleet.client(), "requests_total", "outcome=\"cancelled\"", 1);
    await_sum(fleet.client(), "requests_in_progress", "", 0);
    await_sum(fleet.client(), "worker_ready", "", 1);
    await_sum(fleet.client(), "replica_slots", "", 16);
    assert_well_formed(&fleet.client().text("/metrics"));
}
