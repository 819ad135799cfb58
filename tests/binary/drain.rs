//! SIGTERM: nothing fails, nothing goes cold, and the exit status is 0.

use std::net::TcpListener;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::fleet::{Endless, Fleet, VAST, sampled, token_ids};
use crate::health::Probe;
use crate::network::run;
use crate::process::{Client, FAMILIES, LLAMA, Process, Server, eventually, signal, skip, timing, tokens};

#[test]
fn a_stream_is_handed_on_through_more_restarts_than_a_request_may_have_failures() {
    for model in [LLAMA, FAMILIES[2]] {
        let flags = format!("--model {model} {VAST} --drain-timeout 0");
        let Some(mut fleet) = Fleet::start(&flags, &["0"]) else { return };
        let mut reply = Endless::start(fleet.client());
        for moves in 1..=4 {
            fleet.add(&moves.to_string());
            let mut leaving = fleet.workers.remove(&reply.worker()).unwrap();
            leaving.terminate();
            reply.read_past_moves(moves);
            assert!(leaving.wait().success());
        }
        assert_eq!(reply.timings()["replayed_n"], 0, "{model}");
        reply.assert_as_if_undisturbed(fleet.client());
    }
}

#[test]
fn a_draining_worker_is_unready_takes_nothing_new_and_keeps_its_chats_warm() {
    for model in FAMILIES {
        let flags = format!("--model {model} {VAST} --drain-timeout 1000");
        let Some(mut fleet) = Fleet::start(&flags, &["leaving"]) else { return };
        let probe = Probe::of(&fleet, "leaving");
        let first_turn = tokens(2, 500);
        let reply = fleet.client().complete(&first_turn, 10, json!({}));
        let mut endless = Endless::start(fleet.client());
        fleet.add("staying");

        fleet.workers["leaving"].terminate();
        fleet.await_ready("leaving", false);
        probe.await_state(false, true);
        let next =
            fleet.client().complete(&[first_turn, token_ids(&reply), tokens(3, 5)].concat(), 1, json!({}));
        assert_eq!(
            (&next["timings"]["worker"], timing(&next, "prompt_n")),
            (&json!("staying"), 6),
            "{model}"
        );
        endless.read_past_moves(0);
        assert_eq!(endless.worker(), "leaving");
        drop(endless);
        assert!(fleet.workers.get_mut("leaving").unwrap().wait().success());
    }
}

/// Gives each turn's tokens that were evaluated needlessly.
fn chat_until(client: &Client, seed: u64, is_over: &AtomicBool) -> Vec<usize> {
    let (mut history, mut wasted) = (tokens(seed, 200), Vec::new());
    while !is_over.load(SeqCst) {
        let reply = client.post("/completion", sampled(&history, seed, 10));
        wasted.extend((history.len() > 200).then(|| timing(&reply, "prompt_n") - 3));
        history.extend(token_ids(&reply).into_iter().chain(tokens(seed, 2)));
        std::thread::sleep(std::time::Duration::from_millis(30));
    }
    wasted
}

#[test]
fn a_rolling_restart_under_load_fails_no_request_and_chats_stay_warm() {
    let names = ["a", "b", "c"];
    let Some(mut fleet) = Fleet::start(&format!("--model {} {VAST}", FAMILIES[2]), &names) else { return };
    let (client, is_over) = (&Client::new(fleet.client().url.clone()), &AtomicBool::new(false));
    let wasted = std::thread::scope(|scope| {
        let chats =
            Vec::from_iter((1..=6).map(|seed| scope.spawn(move || chat_until(client, seed, is_over))));
        let restarts = scope.spawn(|| {
            for name in names {
                fleet.stop(name);
                fleet.add(name);
            }
        });
        let restarted = restarts.join();
        is_over.store(true, SeqCst);
        restarted.unwrap();
        Vec::from_iter(chats.into_iter().flat_map(|chat| chat.join().unwrap()))
    });
    let (turns, most) = (wasted.len(), wasted.iter().max());
    println!("{turns} follow-up turns; the most tokens evaluated again in one: {most:?}");
    assert!(turns > 0 && most <= Some(&64), "{wasted:?}");
}

#[test]
fn replies_that_outlast_the_deadline_get_one_error_and_their_state_is_still_saved() {
    let folder = TempDir::new().unwrap();
    let arguments =
        format!("--model {} {VAST} --drain-timeout 0.1 --cache-dir {}", FAMILIES[2], folder.path().display());
    let mut server = Server::serve(&arguments);
    let reply = Endless::start(&server.client);
    server.process.terminate();
    let ending = reply.ending();
    assert!(ending.len() == 1 && ending[0]["error"]["code"] == "unavailable", "{ending:?}");
    assert!(server.process.wait().success());
    assert_eq!(
        timing(&Server::serve(&arguments).client.complete(&tokens(1, 300), 1, json!({})), "cache_n"),
        299
    );
}

#[test]
fn a_router_is_unready_but_serving_for_the_delay_and_then_refuses() {
    let Some(fleet) = Fleet::start(&format!("--model {LLAMA} {VAST}"), &["a"]) else { return };
    for (delay, status) in [(1000, 200), (0, 503)] {
        let flags = format!("router --etcd {} --drain-delay {delay} --drain-timeout 1000", fleet.etcd_url);
        let Server { mut process, client } = Server::listen(&flags).unwrap();
        client.await_health(200);
        let mut reply = Endless::start(&client);
        process.terminate();
        client.await_health(503);
        assert_eq!(client.get("/health/live").0, 200);
        eventually("new requests are served or refused", || {
            client.send("/completion", r#"{"prompt": "a", "n_predict": 1}"#).status() == status
        });
        reply.read_past_moves(0);
        process.terminate();
        assert!(process.wait().success());
    }
}

#[test]
fn a_worker_drains_and_hands_over_while_etcd_is_down() {
    let Some(mut fleet) = Fleet::start(&format!("--model {LLAMA}"), &["leaving"]) else { return };
    fleet.client().complete(&tokens(1, 500), 1, json!({}));
    fleet.add("staying");
    signal(fleet.etcd.pid(), Signal::SIGSTOP);
    fleet.stop("leaving");
    assert_eq!(timing(&fleet.client().complete(&tokens(1, 500), 1, json!({})), "cache_n"), 499);
}

#[test]
fn a_worker_that_is_loading_is_alive_and_unready_and_stops_on_sigterm() {
    let Some(fleet) = Fleet::start(&format!("--model {LLAMA}"), &[]) else { return };
    // Loading waits for ever to read this.
    let folder = TempDir::new().unwrap();
    let template = folder.path().join("template").display().to_string();
    run(&format!("mkfifo {template}"));
    let mut worker =
        Process::start(&format!("{} --chat-template-file {template}", fleet.worker_arguments("a")));
    Probe::at(&worker.await_log("listening on ").unwrap()).await_state(false, true);
    worker.terminate();
    assert!(worker.wait().success());
}

#[test]
fn sigterm_is_obeyed_while_etcd_has_yet_to_answer() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut router =
        Process::start(&format!("router --port 0 --etcd http://{}", silent.local_addr().unwrap()));
    let _connection = silent.accept().unwrap();
    router.terminate();
    assert!(router.wait().success());
}

#[test]
fn sigterm_is_obeyed_as_pid_1() {
    if !Command::new("unshare")
        .args(["--pid", "--fork", "true"])
        .output()
        .is_ok_and(|out| out.status.success())
    {
        return skip("this test needs root, and `unshare` from util-linux");
    }
    let mut command = Command::new("unshare");
    command.args([
        "--pid",
        "--kill-child",
        env!("CARGO_BIN_EXE_reprise"),
        "serve",
        "--port=0",
        "--model",
        LLAMA,
    ]);
    let mut server = Server::spawn(&mut command);
    let parent = server.process.pid();
    let child = std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")).unwrap();
    signal(child.trim().parse().unwrap(), Signal::SIGTERM);
    assert!(server.process.wait().success());
}
