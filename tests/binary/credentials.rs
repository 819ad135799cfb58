//! Workers answer only to their own cluster, and its credentials rotate under load.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use reprise_proto::{DescribeRequest, PullRequest};
use reprise_tls::{ClusterTls, Credentials};
use serde_json::json;
use tonic::Code;

use crate::authority::make_authority;
use crate::etcd::Etcd;
use crate::fleet::{Endless, Fleet, VAST, workers};
use crate::health::Probe;
use crate::process::{LLAMA, Process, Server, assert_refused, command, eventually, timing, tokens};

const OLD: &str = "old-0123456789abcdef0123456789abcdef";
const NEW: &str = "new-0123456789abcdef0123456789abcdef";
const NAMES: [&str; 3] = ["router", "a", "b"];

/// A router and the workers `a` and `b`, each with the flags that `flags` gives for its name.
fn start(flags: impl Fn(&str) -> String) -> Option<Fleet> {
    let etcd = Etcd::start()?;
    let mut fleet = Fleet::over(etcd.url(), etcd, &flags("router"), &format!("--model {LLAMA} {VAST}"));
    for name in ["a", "b"] {
        fleet.enlist(name, Process::start(&format!("{} {}", fleet.worker_arguments(name), flags(name))));
    }
    Some(fleet)
}

/// Has each process in turn go through each of `steps`, while requests come and a stream runs.
fn rotate_under_load(fleet: &mut Fleet, steps: &[&(dyn Fn(&str) + Sync)]) {
    let (mut reply, is_done) = (Endless::start(fleet.client()), AtomicBool::new(false));
    let (client, router, workers) = (fleet.client(), &fleet.router.process, &fleet.workers);
    let request = |seed| assert_eq!(timing(&client.complete(&tokens(seed, 20), 2, json!({})), "moves"), 0);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| (0..).take_while(|_| !is_done.load(SeqCst)).for_each(request));
        for (step, name) in steps.iter().flat_map(|step| NAMES.map(|name| (step, name))) {
            step(name);
            workers.get(name).unwrap_or(router).await_log("rotated").unwrap();
            request(0);
        }
        is_done.store(true, SeqCst);
        load.join().unwrap();
    });
    reply.read_past_moves(0);
    drop(reply);
    assert!(client.text("/metrics").contains("reprise_failovers_total{model=\"llama\"} 0\n"));

    // State passes between workers under the new credentials too.
    let prompt = tokens(3, 500);
    let first = fleet.client().complete(&prompt, 1, json!({}));
    fleet.stop(first["timings"]["worker"].as_str().unwrap());
    assert_eq!(timing(&fleet.client().complete(&prompt, 1, json!({})), "cache_n"), 499);
    fleet.router.process.terminate();
    let log = fleet.router.process.await_log("a line that never comes").unwrap_err();
    assert!(!log.contains("lost its worker"), "{log}");
}

#[test]
fn a_secret_rotates_in_two_steps_and_the_old_one_is_then_refused_on_connections_that_it_made() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    NAMES.into_iter().for_each(|name| write(name, OLD.into()));
    let flags = |name: &str| format!("--cluster-secret-file {}/{name}", folder.path().display());
    let Some(mut fleet) = start(flags) else { return };
    Probe::of(&fleet, "a").await_state(true, true);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _within = runtime.enter();
    let addresses =
        ["a", "b"].map(|name| fleet.worker(name).unwrap()["address"].as_str().unwrap().to_owned());
    let old = ClusterTls::new(Credentials::Secret(OLD.into())).unwrap();
    let mut insiders =
        addresses.each_ref().map(|address| reprise_proto::connect(address, Some(&old)).unwrap());
    insiders
        .iter_mut()
        .for_each(|insider| drop(runtime.block_on(insider.describe(DescribeRequest {})).unwrap()));
    let mut outsider = reprise_proto::connect(&addresses[0], None).unwrap();
    let refusal = runtime.block_on(outsider.pull(PullRequest::default())).unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);

    let both = |name: &str| write(name, format!("\u{feff}# until Friday\r\n{OLD}\r\n\r\n {NEW} \r\n"));
    rotate_under_load(&mut fleet, &[&both, &|name| write(name, format!("{NEW}\n"))]);
    let left = usize::from(fleet.workers.contains_key("b"));
    let refusal = runtime.block_on(insiders[left].describe(DescribeRequest {})).unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);
}

#[test]
fn an_authority_is_replaced_in_three_steps() {
    let folder = tempfile::tempdir().unwrap();
    ["old", "new"].into_iter().for_each(|name| make_authority(folder.path(), name));
    let install = |from: &[&str], to: String| {
        let read = |name: &&str| std::fs::read_to_string(folder.path().join(name)).unwrap();
        std::fs::write(folder.path().join(to), String::from_iter(from.iter().map(read))).unwrap();
    };
    let trust = |name: &str, authorities: &[&str]| install(authorities, format!("{name}.ca"));
    // A certificate and its key may share a file.
    let certify = |name: &str, by: &str| {
        install(&[&format!("{by}-server.pem"), &format!("{by}-server.key")], format!("{name}.own"))
    };
    for name in NAMES {
        trust(name, &["old.pem"]);
        certify(name, "old");
    }
    let flags = |name: &str| {
        certificates(folder.path(), &format!("{name}.ca"), &format!("{name}.own"), &format!("{name}.own"))
    };
    let Some(mut fleet) = start(flags) else { return };
    let (both, only_new) =
        (|name: &str| trust(name, &["old.pem", "new.pem"]), |name: &str| trust(name, &["new.pem"]));
    rotate_under_load(&mut fleet, &[&both, &|name| certify(name, "new"), &only_new]);
}

fn certificates(folder: &Path, authority: &str, certificate: &str, key: &str) -> String {
    let path = folder.display();
    format!(
        "--cluster-ca-file {path}/{authority} --cluster-cert-file {path}/{certificate} --cluster-key-file {path}/{key}"
    )
}

#[test]
fn a_router_that_does_not_belong_is_told_why_its_worker_is_down() {
    let (folder, Some(etcd)) = (tempfile::tempdir().unwrap(), Etcd::start()) else { return };
    ["ours", "theirs"].into_iter().for_each(|name| make_authority(folder.path(), name));
    let by = |name: &str| {
        certificates(
            folder.path(),
            &format!("{name}.pem"),
            &format!("{name}-server.pem"),
            &format!("{name}-server.key"),
        )
    };
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    std::fs::write(folder.path().join("both.pem"), read("ours.pem") + &read("theirs.pem")).unwrap();
    let worker = Process::start(&format!("worker --etcd {} --model {LLAMA} -t 1 {}", etcd.url(), by("ours")));
    let router = |flags: &str| command(&format!("router --port 0 --etcd {} {flags}", etcd.url()));
    let _distrusted = Process::spawn(&mut router(&by("theirs").replace("theirs.pem", "both.pem")));
    assert!(worker.await_log("a TLS handshake failed").unwrap().contains("UnknownIssuer"));
    for (flags, secret, cause) in [
        (String::new(), "", "needs the cluster's secret or a certificate"),
        (String::new(), OLD, "invalid peer certificate"),
        (by("theirs"), "", "invalid peer certificate"),
        (by("ours") + " --cluster-server-name another", "", "not valid for name"),
    ] {
        let router =
            Server::of(Process::spawn(router(&flags).env("REPRISE_CLUSTER_SECRET", secret))).unwrap();
        let problem = || Some(workers(&router.client).first()?["problem"].as_str()?.to_owned());
        eventually("the worker is found to be of no use", || problem().is_some());
        assert!(problem().unwrap().contains(cause), "{:?}", problem());
        assert_eq!(router.client.get("/health").0, 503);
    }
}

#[tokio::test]
async fn no_client_is_made_for_clear_text_beyond_loopback() {
    // Making a client does not connect it.
    let is_made = |address| reprise_proto::connect(address, None).is_ok();
    assert_eq!(["127.0.0.1:1", "[::1]:1", "localhost:1"].map(is_made), [true; 3]);
    assert_eq!(["192.0.2.1:1", "localhost.invalid:1", "localhost:1@a.invalid"].map(is_made), [false; 3]);
}

#[test]
fn a_worker_does_not_start_beyond_loopback_without_good_credentials() {
    let folder = tempfile::tempdir().unwrap();
    ["ours", "theirs"].into_iter().for_each(|name| make_authority(folder.path(), name));
    let secret = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        format!("--cluster-secret-file {}/{name}", folder.path().display())
    };
    let foreign = certificates(folder.path(), "ours.pem", "theirs-server.pem", "theirs-server.key");
    for (flags, cause) in [
        ("--listen 0.0.0.0:0 --advertise 127.0.0.1:1".into(), "is beyond loopback"),
        ("--advertise worker.invalid:1".into(), "is beyond loopback"),
        (secret("short", &format!("{OLD}\nhunter2")), "line 2 must be 32 or more"),
        (secret("prose", "this one was made on the fourth of January"), "line 1"),
        (secret("empty", "\n"), "holds 0 secrets"),
        (format!("{foreign} {}", secret("good", OLD)), "not both"),
        (foreign, "workers would refuse the certificate"),
    ] {
        assert_refused(&format!("worker --etcd http://127.0.0.1:1 --model {LLAMA} {flags}"), cause);
    }
}
