//! A router and its workers over a real etcd, and a reply that goes on for as long as it is read.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::etcd::Etcd;
use crate::process::{Client, Process, Server, eventually, tokens};

/// Filling this context would take hours.
pub const VAST: &str = "--ctx-size 500000";

pub struct Fleet {
    pub etcd: Etcd,
    pub etcd_url: String,
    pub router: Server,
    pub workers: BTreeMap<String, Process>,
    worker_flags: String,
}

impl Fleet {
    pub fn start(worker_flags: &str, names: &[&str]) -> Option<Self> {
        let etcd = Etcd::start()?;
        let mut fleet = Self::over(etcd.url(), etcd, "", worker_flags);
        names.iter().for_each(|name| fleet.add(name));
        Some(fleet)
    }

    pub fn over(etcd_url: String, etcd: Etcd, router_flags: &str, worker_flags: &str) -> Self {
        let router = Server::listen(&format!("router --etcd {etcd_url} {router_flags}")).unwrap();
        Self { etcd, etcd_url, router, workers: BTreeMap::new(), worker_flags: worker_flags.into() }
    }

    pub fn client(&self) -> &Client {
        &self.router.client
    }

    pub fn worker_arguments(&self, name: &str) -> String {
        format!("worker --etcd {} --name {name} --threads 1 {}", self.etcd_url, self.worker_flags)
    }

    pub fn add(&mut self, name: &str) {
        self.enlist(name, Process::start(&self.worker_arguments(name)));
    }

    /// Waits until the worker is in rotation.
    pub fn enlist(&mut self, name: &str, worker: Process) {
        worker.await_log("registered as").unwrap();
        self.workers.insert(name.into(), worker);
        self.await_ready(name, true);
    }

    pub fn kill(&mut self, name: &str) {
        self.workers.remove(name).unwrap();
        self.await_ready(name, false);
    }

    pub fn stop(&mut self, name: &str) {
        let mut worker = self.workers.remove(name).unwrap();
        worker.terminate();
        assert!(worker.wait().success());
    }

    /// What the router knows of the worker, if it is in rotation.
    pub fn worker(&self, name: &str) -> Option<Value> {
        workers(self.client())
            .into_iter()
            .find(|worker| worker["name"] == name && worker["replicas"] != json!([]))
    }

    pub fn await_ready(&self, name: &str, is_ready: bool) {
        eventually(&format!("whether {name} is ready is {is_ready}"), || {
            self.worker(name).is_some_and(|worker| worker["replicas"][0]["draining"] == false) == is_ready
        });
    }

    pub fn await_leases(&self) {
        let has_lease = |name: &String| self.worker(name).is_some_and(|worker| worker["registered"] == true);
        eventually("every worker has a lease", || self.workers.keys().all(has_lease));
    }

    /// Through etcd's JSON gateway.
    pub fn ask_etcd(&self, method: &str, body: Value) -> Value {
        let mut response =
            Client::new(self.etcd_url.clone()).send(&format!("/v3/{method}"), &body.to_string());
        response.body_mut().read_json().unwrap()
    }

    pub fn etcd_revision(&self) -> Value {
        self.ask_etcd("kv/range", json!({"key": "AA=="}))["header"]["revision"].clone()
    }

    pub fn compact_etcd(&self) {
        self.ask_etcd("kv/compaction", json!({"revision": self.etcd_revision(), "physical": true}));
        let history = self.ask_etcd("kv/range", json!({"key": "AA==", "revision": 1}));
        assert!(history.to_string().contains("compacted"), "{history}");
    }
}

pub fn workers(client: &Client) -> Vec<Value> {
    client.get("/status").1["workers"].as_array().unwrap().clone()
}

pub fn token_ids(reply: &Value) -> Vec<u64> {
    reply["tokens"].as_array().unwrap().iter().map(|token| token.as_u64().unwrap()).collect()
}

/// Every kind of state that a sampler has: its draws, and penalties on the reply and on the prompt.
pub fn sampled(prompt: &[u64], seed: u64, count: i64) -> Value {
    json!({
        "prompt": prompt, "n_predict": count, "ignore_eos": true, "return_tokens": true, "seed": seed,
        "temperature": 1.0, "repeat_penalty": 1.3, "frequency_penalty": 0.1, "dry_multiplier": 0.5,
    })
}

/// Two choices of a sampled reply with no end, so that no disturbance can come too late.
pub struct Endless {
    request: Value,
    events: Box<dyn Iterator<Item = Value>>,
    choices: [Choice; 2],
}

#[derive(Default)]
struct Choice {
    tokens: Vec<u64>,
    text: String,
    timings: Value,
}

impl Endless {
    pub fn start(client: &Client) -> Self {
        let mut request = sampled(&tokens(1, 300), 7, -1);
        request["n_cmpl"] = 2.into();
        let mut streamed = request.clone();
        streamed["timings_per_token"] = true.into();
        let mut reply =
            Self { events: Box::new(client.events(streamed)), request, choices: Default::default() };
        reply.read_past_moves(0);
        reply
    }

    /// Of the first choice, so far.
    pub fn timings(&self) -> &Value {
        &self.choices[0].timings
    }

    pub fn worker(&self) -> String {
        self.timings()["worker"].as_str().unwrap().into()
    }

    /// Reads until both choices have moved `moves` times and then had some more tokens.
    pub fn read_past_moves(&mut self, moves: u64) {
        let mut since = [0; 2];
        while since.iter().any(|&count| count < 30) {
            let event = self.events.next().unwrap();
            let index = event["index"].as_u64().unwrap_or_else(|| panic!("{event}")) as usize;
            let choice = &mut self.choices[index];
            choice.tokens.extend(token_ids(&event));
            choice.text += event["content"].as_str().unwrap();
            choice.timings = event["timings"].clone();
            since[index] += usize::from(choice.timings["moves"].as_u64() >= Some(moves));
        }
    }

    /// Reads on, and gives what is not a piece of text.
    pub fn ending(self) -> Vec<Value> {
        self.events.filter(|event| event["stop"] != false).collect()
    }

    /// Hangs up, and compares what came with a run from cold.
    pub fn assert_as_if_undisturbed(self, client: &Client) {
        let Self { mut request, events, choices } = self;
        drop(events);
        request["n_predict"] = choices.iter().map(|choice| choice.tokens.len()).max().into();
        request["cache_prompt"] = false.into();
        let cold: Value = client.send("/completion", &request.to_string()).body_mut().read_json().unwrap();
        for (index, Choice { tokens, text, timings }) in choices.into_iter().enumerate() {
            assert_eq!(tokens, token_ids(&cold[index])[..tokens.len()]);
            assert!(cold[index]["content"].as_str().unwrap().starts_with(&text));
            assert_eq!(timings["predicted_n"], tokens.len());
            assert_eq!(timings["prompt_n"].as_u64().unwrap() + timings["cache_n"].as_u64().unwrap(), 300);
        }
    }
}
