//! Probes answer whatever the load, and fail when the engine is stuck.

use std::io::Read;

use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use serde_json::json;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::fleet::{Fleet, VAST};
use crate::process::{Client, LLAMA, Process, Server, eventually, skip, tokens};
use crate::waiting::open;

/// Asks a worker as Kubernetes does: with the standard service, on a new connection each time.
pub struct Probe(Endpoint);

impl Probe {
    pub fn at(address: &str) -> Self {
        Self(Endpoint::from_shared(format!("http://{address}")).unwrap())
    }

    pub fn of(fleet: &Fleet, name: &str) -> Self {
        Self::at(fleet.worker(name).unwrap()["address"].as_str().unwrap())
    }

    pub fn await_state(&self, is_ready: bool, is_alive: bool) {
        eventually("the probes agree", || (self.passes(""), self.passes("liveness")) == (is_ready, is_alive));
    }

    fn passes(&self, service: &str) -> bool {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let mut client = HealthClient::new(self.0.connect().await.unwrap());
            let response = client.check(HealthCheckRequest { service: service.into() }).await.unwrap();
            response.into_inner().status() == ServingStatus::Serving
        })
    }
}

/// Holds a process's engine thread still, as a debugger would, and leaves its other threads running.
/// It should be idle, or it might be caught holding a lock that they need.
struct HeldEngine(Pid);

impl HeldEngine {
    fn of(process: &Process) -> Option<Self> {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
        let is_engine = |name: String| name.trim() == "replica-0";
        let engine =
            threads.find(|thread| std::fs::read_to_string(thread.path().join("comm")).is_ok_and(is_engine));
        let thread = Pid::from_raw(engine.unwrap().file_name().to_str().unwrap().parse().unwrap());
        if let Err(error) = ptrace::seize(thread, ptrace::Options::empty()) {
            skip(&format!("this test needs to trace its own child: {error}"));
            return None;
        }
        ptrace::interrupt(thread).unwrap();
        waitpid(thread, Some(WaitPidFlag::__WALL)).unwrap();
        Some(Self(thread))
    }
}

impl Drop for HeldEngine {
    fn drop(&mut self) {
        let _ = ptrace::detach(self.0, None);
    }
}

#[test]
fn a_stuck_engine_fails_both_probes_and_loses_its_requests_until_it_runs_again() {
    let flags = format!("--model {LLAMA} {VAST} --stall-timeout 3");
    let Some(mut fleet) = Fleet::start(&flags, &["stuck"]) else { return };
    let (client, probe) = (&Client::new(fleet.client().url.clone()), Probe::of(&fleet, "stuck"));
    client.complete(&tokens(1, 5), 1, json!({}));
    eventually("it is idle", || fleet.worker("stuck").unwrap()["replicas"][0]["prompt_tokens"] == 5);
    let Some(held) = HeldEngine::of(&fleet.workers["stuck"]) else { return };
    std::thread::scope(|scope| {
        let reply = scope.spawn(|| client.complete(&tokens(1, 5), 1, json!({})));
        probe.await_state(false, false);
        fleet.await_ready("stuck", false);
        fleet.add("sound");
        assert_eq!(reply.join().unwrap()["timings"]["worker"], "sound");
    });
    drop(held);
    probe.await_state(true, true);
    fleet.await_ready("stuck", true);
}

#[test]
fn a_single_process_with_a_stuck_engine_is_not_alive() {
    let Server { process, client } = &Server::serve(&format!("--model {LLAMA} {VAST} --stall-timeout 3"));
    assert_eq!(client.get("/health/live").0, 200);
    let Some(_held) = HeldEngine::of(process) else { return };
    let _request = open(client, &json!({"prompt": "a"}));
    client.await_health(503);
    assert_eq!(client.get("/health/live").0, 503);
}

#[test]
fn probes_pass_behind_a_long_prompt_and_a_full_queue_which_then_empties() {
    let Some(fleet) = Fleet::start(&format!("--model {LLAMA} {VAST} --parallel 1"), &["a"]) else { return };
    let (client, probe) = (fleet.client(), Probe::of(&fleet, "a"));
    let open = |length| open(client, &json!({"prompt": tokens(1, length), "n_predict": 1}));
    let long = open(400_000);
    eventually("the prompt has the slot", || fleet.worker("a").unwrap()["replicas"][0]["running"] == 1);
    let waiting = Vec::from_iter((0..300).map(|_| open(3)));
    eventually("the overflow waits at the router", || client.get("/status").1["queued"] == 300 - 128);
    assert!(probe.passes("") && probe.passes("liveness"));
    assert_eq!([client.get("/health").0, client.get("/health/live").0], [200, 200]);

    drop(long);
    for mut connection in waiting {
        let mut head = [0; 12];
        connection.read_exact(&mut head).unwrap();
        assert_eq!(&head, b"HTTP/1.1 200");
    }
}
