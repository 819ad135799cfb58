//! etcd pauses, restarts and compacts, and serving goes on.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::fleet::{Fleet, workers};
use crate::process::{LLAMA, Process, Server, eventually, signal, tokens};

/// A new router knows only what etcd does.
fn assert_registered(fleet: &Fleet, count: usize) {
    let router = Server::listen(&format!("router --etcd {}", fleet.etcd_url)).unwrap();
    eventually("all have registered", || {
        workers(&router.client).iter().filter(|worker| worker["registered"] == true).count() == count
    });
}

#[test]
fn serving_goes_on_through_a_pause_longer_than_a_lease_and_through_lost_leases() {
    let Some(fleet) = Fleet::start(&format!("--model {LLAMA}"), &["a", "b"]) else { return };
    let serve = |seed| drop(fleet.client().complete(&tokens(seed, 20), 2, json!({})));
    let revision = || fleet.etcd_revision().as_str().unwrap().parse::<u64>().unwrap();
    let (before, started) = (revision(), std::time::Instant::now());
    (0..20).for_each(serve);
    assert!(revision() - before <= 1 + started.elapsed().as_secs() / 5, "only the usage is written");

    signal(fleet.etcd.pid(), Signal::SIGSTOP);
    for seed in 0..60 {
        serve(seed);
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
    signal(fleet.etcd.pid(), Signal::SIGCONT);
    (0..20).for_each(serve);
    assert_registered(&fleet, 2);

    for lease in fleet.ask_etcd("lease/leases", json!({}))["leases"].as_array().unwrap() {
        fleet.ask_etcd("lease/revoke", lease.clone());
    }
    (0..20).for_each(serve);
    assert_registered(&fleet, 2);
    fleet.await_leases();
}

#[test]
fn a_router_learns_of_changes_that_were_compacted_while_it_was_away() {
    let Some(mut fleet) = Fleet::start(&format!("--model {LLAMA}"), &["old"]) else { return };
    fleet.router.process.signal(Signal::SIGSTOP);
    fleet.etcd.restart();
    let _new = Process::start(&fleet.worker_arguments("new"));
    assert_registered(&fleet, 2);
    fleet.stop("old");
    assert_registered(&fleet, 1);
    fleet.compact_etcd();

    fleet.router.process.signal(Signal::SIGCONT);
    fleet.await_ready("new", true);
    eventually("the old worker is forgotten", || workers(fleet.client()).len() == 1);
    assert_eq!(fleet.client().complete(&tokens(1, 5), 1, json!({}))["timings"]["worker"], "new");
}
