//! A reply outlives its worker, and nobody can tell from the text.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::fleet::{Endless, Fleet, VAST};
use crate::network::isolated;
use crate::process::{FAMILIES, LLAMA, eventually, tokens};

#[test]
fn a_killed_workers_stream_goes_on_as_if_undisturbed() {
    for model in FAMILIES {
        let Some(mut fleet) = Fleet::start(&format!("--model {model} {VAST}"), &["a", "b"]) else { return };
        let mut reply = Endless::start(fleet.client());
        fleet.kill(&reply.worker());
        reply.read_past_moves(1);
        assert!(reply.timings()["replayed_n"].as_u64() > Some(0));
        reply.assert_as_if_undisturbed(fleet.client());
    }
}

#[test]
fn a_stream_survives_a_partition_and_a_kill_across_network_namespaces() {
    isolated(3, &format!("--model {} {VAST}", FAMILIES[2]), |network, mut fleet| {
        (0..2).for_each(|host| network.start_worker(&mut fleet, host));
        let mut reply = Endless::start(fleet.client());
        let first = reply.worker();
        network.cut_off(first.parse().unwrap());
        reply.read_past_moves(1);
        network.start_worker(&mut fleet, 2);
        fleet.kill(&reply.worker());
        reply.read_past_moves(2);
        reply.assert_as_if_undisturbed(fleet.client());
        network.reconnect(first.parse().unwrap());
        fleet.await_ready(&first, true);
    });
}

#[test]
fn a_stream_leaves_a_frozen_worker_which_frees_its_slots_when_it_thaws() {
    let Some(fleet) = Fleet::start(&format!("--model {LLAMA} {VAST}"), &["a", "b"]) else { return };
    let mut reply = Endless::start(fleet.client());
    let frozen = reply.worker();
    fleet.workers[&frozen].signal(Signal::SIGSTOP);
    reply.read_past_moves(1);
    reply.assert_as_if_undisturbed(fleet.client());
    fleet.workers[&frozen].signal(Signal::SIGCONT);
    eventually("it is back and idle", || {
        fleet.worker(&frozen).is_some_and(|worker| worker["replicas"][0]["running"] == 0)
    });
}

#[test]
fn a_stream_waits_for_its_only_worker_to_be_replaced() {
    let Some(mut fleet) = Fleet::start(&format!("--model {LLAMA} {VAST}"), &["a"]) else { return };
    let mut reply = Endless::start(fleet.client());
    fleet.kill("a");
    fleet.add("b");
    reply.read_past_moves(1);
    reply.assert_as_if_undisturbed(fleet.client());
}

#[test]
fn penalties_that_spare_the_prompt_still_count_what_the_first_worker_wrote() {
    let Some(mut fleet) = Fleet::start(&format!("--model {LLAMA} {VAST}"), &["a", "b"]) else { return };
    let mut request = json!({
        "prompt": tokens(1, 200), "max_tokens": 400_000, "ignore_eos": true, "seed": 1, "frequency_penalty": 0.5,
        "timings_per_token": true,
    });
    let (mut text, mut since_move, mut timings) = (String::new(), 0, json!(null));
    for event in fleet.client().events_from("/v1/completions", request.clone()) {
        text += event["choices"][0]["text"].as_str().unwrap();
        timings = event["timings"].clone();
        if fleet.workers.len() == 2 && text.len() > 100 {
            fleet.kill(timings["worker"].as_str().unwrap());
        }
        since_move += usize::from(timings["moves"] == 1);
        if since_move == 50 {
            break;
        }
    }
    request["max_tokens"] = timings["predicted_n"].clone();
    let cold = fleet.client().post("/v1/completions", request);
    assert!(since_move == 50 && cold["choices"][0]["text"].as_str().unwrap().starts_with(&text));
}
