//! Chats go on through one fault after another, in an order that a seed decides.
//!
//! `CHAOS_REQUESTS` sets the size and `CHAOS_SEED` the seed, which also picks the model.

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use nix::sys::signal::Signal;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fleet::{Fleet, sampled, token_ids, workers};
use crate::network::{Network, isolated, run};
use crate::process::{Client, FAMILIES, Process, Server, eventually, signal, timing, tokens};

const HOSTS: usize = 3;
const USERS: usize = 4;
/// For each user, during each fault.
const TURNS: usize = 5;
const LONGEST_CHAT: usize = 700;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Terminate,
    Freeze,
    Partition,
    EtcdPause,
    EtcdCrash,
    FullDisk,
}

use Fault::*;
const FAULTS: [Fault; 7] = [Kill, Terminate, Freeze, Partition, EtcdPause, EtcdCrash, FullDisk];

struct User {
    random: StdRng,
    history: Vec<u64>,
    /// Each request, and the tokens that it got.
    turns: Vec<(Value, Vec<u64>)>,
    moves: usize,
}

impl User {
    /// Two workers can always be reached, so no error is excused.
    fn take_turn(&mut self, client: &Client, has_begun: &mpsc::Sender<()>) {
        if self.history.len() > LONGEST_CHAT {
            self.history.truncate(self.random.random_range(0..200));
        }
        self.history.extend(tokens(self.random.random_range(0..250), self.random.random_range(1..100)));
        let request =
            sampled(&self.history, self.random.random_range(0..1000), self.random.random_range(1..80));
        let mut reply = Vec::new();
        for event in client.events(request.clone()) {
            assert!(event["error"].is_null(), "{event}");
            let _ = has_begun.send(());
            match event["stop"] == true {
                true => self.moves += timing(&event, "moves"),
                false => reply.extend(token_ids(&event)),
            }
        }
        self.history.extend(&reply);
        self.turns.push((request, reply));
    }
}

impl Fault {
    fn begin(self, fleet: &mut Fleet, network: &Network, host: usize, disk: &Path) {
        match self {
            Kill => fleet.kill(&host.to_string()),
            Terminate => fleet.stop(&host.to_string()),
            Freeze => fleet.workers[&host.to_string()].signal(Signal::SIGSTOP),
            Partition => network.cut_off(host),
            EtcdPause => signal(fleet.etcd.pid(), Signal::SIGSTOP),
            EtcdCrash => fleet.etcd.kill(),
            FullDisk => assert!(std::fs::write(disk.join("filler"), vec![0; 32 << 20]).is_err()),
        }
    }

    fn end(self, fleet: &mut Fleet, network: &Network, host: usize, disk: &Path) {
        match self {
            Kill | Terminate => network.start_worker(fleet, host),
            Freeze => fleet.workers[&host.to_string()].signal(Signal::SIGCONT),
            Partition => network.reconnect(host),
            EtcdPause => signal(fleet.etcd.pid(), Signal::SIGCONT),
            EtcdCrash => {
                fleet.etcd.restart();
                fleet.compact_etcd();
            }
            FullDisk => std::fs::remove_file(disk.join("filler")).unwrap(),
        }
        fleet.await_leases();
    }
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn resident_mib(process: &Process) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let kib = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() >> 10
}

/// A prompt that takes a worker's whole cache runs only if no page is still held.
fn assert_nothing_is_held(fleet: &mut Fleet) {
    eventually("every slot and place is free", || {
        let is_idle =
            |replica: &Value| ["running", "waiting", "routed"].iter().all(|count| replica[count] == 0);
        workers(fleet.client()).iter().all(|worker| is_idle(&worker["replicas"][0]))
    });
    assert_eq!(fleet.client().get("/status").1["queued"], 0);
    while let Some(worker) = fleet.workers.keys().next().and_then(|name| fleet.worker(name)) {
        let prompt = tokens(fleet.workers.len() as u64, worker["context_size"].as_u64().unwrap() - 1);
        let reply = fleet.client().complete(&prompt, 1, json!({}));
        fleet.kill(reply["timings"]["worker"].as_str().unwrap());
    }
}

#[test]
fn every_reply_equals_its_reference_and_nothing_leaks() {
    let (requests, seed) =
        (setting("CHAOS_REQUESTS", FAULTS.len() * USERS * TURNS), setting("CHAOS_SEED", 2));
    let (model, folder) = (FAMILIES[seed % FAMILIES.len()], TempDir::new().unwrap());
    let disk = folder.path();
    let flags = format!("--model {model} --cache-ram 2 --drain-timeout 0 --cache-dir {}", disk.display());
    isolated(HOSTS, &flags, |network, mut fleet| {
        run(&format!("mount -t tmpfs -o size=16m tmpfs {}", disk.display()));
        (0..HOSTS).for_each(|host| network.start_worker(&mut fleet, host));
        let (client, mut random) =
            (&Client::new(fleet.client().url.clone()), StdRng::seed_from_u64(seed as u64));
        let mut users = [(); USERS].map(|()| User {
            random: StdRng::from_rng(&mut random),
            history: tokens(0, 150),
            turns: Vec::new(),
            moves: 0,
        });
        let (mut faults, mut memory) = (FAULTS, Vec::new());
        for _ in 0..requests.div_ceil(FAULTS.len() * USERS * TURNS) {
            faults.shuffle(&mut random);
            for fault in faults {
                // The first worker is never restarted, so that what it leaks adds up.
                let host = random.random_range(usize::from(matches!(fault, Kill | Terminate))..HOSTS);
                let (has_begun, events) = mpsc::channel();
                std::thread::scope(|scope| {
                    for (user, has_begun) in users.iter_mut().zip(std::iter::repeat_n(has_begun, USERS)) {
                        scope.spawn(move || (0..TURNS).for_each(|_| user.take_turn(client, &has_begun)));
                    }
                    events.iter().take(random.random_range(1..200)).for_each(drop);
                    fault.begin(&mut fleet, network, host, disk);
                });
                if matches!(fault, EtcdPause) && !memory.is_empty() && random.random_ratio(1, 4) {
                    // Past the end of the leases.
                    std::thread::sleep(Duration::from_secs(12));
                }
                fault.end(&mut fleet, network, host, disk);
            }
            memory.push([&fleet.router.process, &fleet.workers["0"]].map(resident_mib));
        }
        let (turns, moves) =
            users.iter().fold((0, 0), |(turns, moves), user| (turns + user.turns.len(), moves + user.moves));
        println!(
            "{model}: {turns} requests, {moves} moves; MiB of the router and the first worker: {memory:?}"
        );
        assert!((0..2).all(|process| memory.last().unwrap()[process] <= memory[0][process] + 16));
        assert_nothing_is_held(&mut fleet);

        let reference = Server::serve(&format!("--model {model} --threads 1"));
        for (mut request, reply) in users.into_iter().flat_map(|user| user.turns) {
            request["cache_prompt"] = false.into();
            assert_eq!(reply, token_ids(&reference.client.post("/completion", request)));
        }
    });
}
