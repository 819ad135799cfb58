//! A router on a loopback port, and a client for it.

use std::collections::HashMap;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reprise_control_plane::{EmbeddedStore, Registration, ReplicaRecord, WorkerRecord};
use reprise_proto::{PROTOCOL_VERSION, connect_in_process};
use reprise_router::{Access, Config, Dialer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use ureq::http::{HeaderMap, Response};
use ureq::{Agent, Body};

use crate::fake_worker::{FakeWorker, Script, Seen, model_name};

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
pub const NATIVE: &str = "/completion";
pub const ROUTES: [&str; 3] = [CHAT, COMPLETIONS, NATIVE];
pub const CONTEXT_SIZE: u32 = 512;
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Router {
    address: SocketAddr,
    agent: Agent,
    store: Arc<EmbeddedStore>,
    workers: Arc<Mutex<HashMap<String, FakeWorker>>>,
    registrations: HashMap<String, Registration>,
    starts: u64,
    runtime: Runtime,
}

impl Router {
    pub fn start() -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let store = Arc::new(EmbeddedStore::default());
        let workers = Arc::new(Mutex::new(HashMap::<String, FakeWorker>::new()));
        let known = workers.clone();
        let dialer: Dialer =
            Arc::new(move |record| Ok(connect_in_process(known.lock().unwrap()[&record.address].clone())));
        let config = Config {
            access: Access::default(),
            keep_alive_interval: 3.0,
            patience: Duration::from_millis(200),
            serves_page: true,
            drain_delay: Duration::ZERO,
            drain_timeout: Duration::ZERO,
            is_stuck: Arc::new(|| false),
        };
        runtime.spawn(reprise_router::serve(listener, store.clone(), dialer, config, std::future::pending()));
        let agent =
            Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(PATIENCE));
        Self {
            address,
            agent: agent.build().into(),
            store,
            workers,
            registrations: HashMap::new(),
            starts: 0,
            runtime,
        }
    }

    /// A router with one worker, named `a`.
    pub fn with(script: Script) -> (Self, Arc<Seen>) {
        let mut router = Self::start();
        let seen = router.add("a", "tiny", script);
        (router, seen)
    }

    /// Starts or restarts a worker, and waits until it is in rotation.
    pub fn add(&mut self, name: &str, model: &'static str, script: Script) -> Arc<Seen> {
        let seen = self.register(name, model, script, |_| {});
        eventually("the worker is watched", || seen.watches.load(SeqCst) > 0);
        self.await_replicas(self.registrations.len());
        seen
    }

    /// Starts a worker whose record has been through `edit`.
    pub fn register(
        &mut self,
        name: &str,
        model: &'static str,
        script: Script,
        edit: impl FnOnce(&mut WorkerRecord),
    ) -> Arc<Seen> {
        let seen = Arc::<Seen>::default();
        self.workers.lock().unwrap().insert(name.into(), FakeWorker { model, script, seen: seen.clone() });
        self.starts += 1;
        let mut record = WorkerRecord {
            name: name.into(),
            incarnation: self.starts,
            address: name.into(),
            protocol_version: PROTOCOL_VERSION,
            model_name: model_name(model),
            model_id: model.into(),
            numerics_id: "fake".into(),
            context_size: CONTEXT_SIZE,
            replicas: vec![ReplicaRecord { slots: 4, cache_capacity_tokens: 4096 }],
        };
        edit(&mut record);
        let registration = self.runtime.block_on(Registration::start(self.store.clone(), record)).unwrap();
        self.registrations.insert(name.into(), registration);
        seen
    }

    pub fn unregister(&mut self, name: &str) {
        self.runtime.block_on(self.registrations.remove(name).unwrap().leave());
    }

    pub fn remove(&mut self, name: &str) {
        self.unregister(name);
        self.workers.lock().unwrap()[name].seen.gone.store(true, SeqCst);
        self.await_replicas(self.registrations.len());
    }

    pub fn await_replicas(&self, count: usize) {
        eventually("the replicas are in rotation", || {
            let models = self.get("/v1/models").json();
            let replicas = models["data"].as_array().unwrap().iter().map(|model| &model["meta"]["replicas"]);
            replicas.map(|replicas| replicas.as_u64().unwrap()).sum::<u64>() == count as u64
        });
    }

    pub fn get(&self, route: &str) -> Reply {
        Reply::read(self.agent.get(format!("http://{}{route}", self.address)).call().unwrap())
    }

    pub fn post_bytes(&self, route: &str, body: &[u8]) -> Reply {
        Reply::read(self.agent.post(format!("http://{}{route}", self.address)).send(body).unwrap())
    }

    /// Sends a request that is valid on every route, with `fields` laid over it.
    pub fn post(&self, route: &str, fields: Value) -> Reply {
        self.post_bytes(route, body(fields).as_bytes())
    }

    /// As `post`, but leaves the reply unread.
    pub fn open(&self, route: &str, fields: Value) -> TcpStream {
        let (mut connection, body) = (TcpStream::connect(self.address).unwrap(), body(fields));
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(
            connection,
            "POST {route} HTTP/1.1\r\nhost: test\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        connection
    }
}

fn body(fields: Value) -> String {
    let mut body = json!({"prompt": "Hello there", "messages": [{"role": "user", "content": "Hello there"}]});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body.to_string()
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub struct Reply {
    pub status: u16,
    pub body: String,
    headers: HeaderMap,
}

impl Reply {
    fn read(response: Response<Body>) -> Self {
        let (head, mut body) = response.into_parts();
        Self { status: head.status.as_u16(), headers: head.headers, body: body.read_to_string().unwrap() }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// The JSON events of a stream, or a plain reply as the only one.
    pub fn events(&self) -> Vec<Value> {
        if self.header("content-type") == "application/json" {
            return vec![self.json()];
        }
        let data = self.body.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter(|data| *data != "[DONE]").map(|data| serde_json::from_str(data).unwrap()).collect()
    }

    /// The values at any of these JSON pointers, over all events.
    pub fn collect(&self, pointers: &[&str]) -> Vec<Value> {
        let events = self.events();
        let values =
            events.iter().flat_map(|event| pointers.iter().filter_map(|pointer| event.pointer(pointer)));
        values.filter(|value| !value.is_null()).cloned().collect()
    }

    pub fn text(&self) -> String {
        let pointers =
            ["/choices/0/message/content", "/choices/0/delta/content", "/choices/0/text", "/content"];
        self.collect(&pointers).iter().map(|text| text.as_str().unwrap()).collect()
    }

    pub fn finishes(&self) -> Vec<Value> {
        self.collect(&["/choices/0/finish_reason", "/stop_type"])
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, words: &[&str]) {
        assert_eq!(self.status, status, "{}", self.body);
        assert!(!self.header("x-request-id").is_empty());
        let message = self.json()["error"]["message"].as_str().unwrap().to_owned();
        assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks some of {words:?}");
    }
}
