//! Runs the binary, and talks to it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
pub use reprise_testing::skip;
use serde_json::{Value, json};

pub const LLAMA: &str = "tests/fixtures/llama";
pub const QUANTIZED: &str = "tests/fixtures/llama-quantized/q4_k_m.gguf";
/// One model for each kind of cached state.
pub const FAMILIES: [&str; 4] =
    [LLAMA, "tests/fixtures/gpt-oss", "tests/fixtures/nemotron-h", "tests/fixtures/jamba"];
/// Only so that a hang fails rather than lasts.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_reprise"));
    command.args(arguments.split_whitespace()).current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

/// A mistake at start-up is one line that names its `cause`. Returns the line.
#[track_caller]
pub fn assert_refused(arguments: &str, cause: &str) -> String {
    let output = command(arguments).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success(), "{arguments}");
    assert!(message.lines().count() == 1 && message.contains(cause), "{arguments}: {message}");
    message
}

pub fn signal(pid: u32, which: Signal) {
    kill(Pid::from_raw(pid as i32), which).unwrap();
}

pub struct Process {
    child: Child,
    log: mpsc::Receiver<String>,
}

impl Process {
    pub fn start(arguments: &str) -> Self {
        Self::spawn(&mut command(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) = mpsc::channel();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        std::thread::spawn(move || {
            stderr.lines().map_while(Result::ok).for_each(|line| drop(lines.send(line)))
        });
        Self { child, log }
    }

    /// What follows `marker` in the next log line that has it, or else the log up to the exit.
    pub fn await_log(&self, marker: &str) -> Result<String, String> {
        let mut seen = String::new();
        while let Ok(line) = self.log.recv_timeout(PATIENCE) {
            match line.split_once(marker) {
                Some((_, rest)) => return Ok(rest.into()),
                None => seen += &(line + "\n"),
            }
        }
        Err(seen)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, which: Signal) {
        signal(self.pid(), which);
    }

    pub fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Server {
    pub process: Process,
    pub client: Client,
}

impl Server {
    /// Starts `serve` or `router` on a free port, and does not wait for workers.
    pub fn listen(arguments: &str) -> Result<Self, String> {
        Self::of(Process::start(&format!("{arguments} --port 0")))
    }

    pub fn of(process: Process) -> Result<Self, String> {
        let line = process.await_log("listening on ")?;
        // In a JSON log the message ends at a quote.
        let url = line.split('"').next().unwrap().to_owned();
        Ok(Self { process, client: Client::new(url) })
    }

    pub fn serve(arguments: &str) -> Self {
        Self::spawn(&mut command(&format!("serve {arguments} --port 0")))
    }

    /// Waits until it can serve.
    pub fn spawn(command: &mut Command) -> Self {
        let server = Self::of(Process::spawn(command)).unwrap();
        server.client.await_health(200);
        server
    }
}

pub struct Client {
    pub url: String,
    pub agent: ureq::Agent,
}

pub type Response = ureq::http::Response<ureq::Body>;

impl Client {
    pub fn new(url: String) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        Self { url, agent: config.timeout_global(Some(PATIENCE)).build().into() }
    }

    pub fn await_health(&self, status: u16) {
        eventually(&format!("health is {status}"), || self.get("/health").0 == status);
    }

    pub fn get(&self, path: &str) -> (u16, Value) {
        let mut response = self.agent.get(format!("{}{path}", self.url)).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_json().unwrap())
    }

    pub fn text(&self, path: &str) -> String {
        self.agent.get(format!("{}{path}", self.url)).call().unwrap().body_mut().read_to_string().unwrap()
    }

    pub fn send(&self, path: &str, body: &str) -> Response {
        self.agent.post(format!("{}{path}", self.url)).content_type("application/json").send(body).unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        let mut response = self.send(path, &body.to_string());
        let reply: Value = response.body_mut().read_json().unwrap();
        assert_eq!(response.status(), 200, "{reply}");
        assert_eq!(response.headers()["x-reprise-worker"], reply["timings"]["worker"].as_str().unwrap());
        reply
    }

    /// Generates exactly `count` tokens, greedily unless `settings` say otherwise.
    #[track_caller]
    pub fn complete(&self, prompt: &[u64], count: usize, settings: Value) -> Value {
        let mut body = json!({"prompt": prompt, "n_predict": count, "temperature": 0, "ignore_eos": true, "return_tokens": true});
        body.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        self.post("/completion", body)
    }

    /// The data of each event of a streamed `/completion`. Dropping the iterator hangs up.
    pub fn stream(&self, prompt: &[u64], count: i64) -> impl Iterator<Item = Value> + use<> {
        self.events(json!({"prompt": prompt, "n_predict": count, "ignore_eos": true}))
    }

    pub fn events(&self, body: Value) -> impl Iterator<Item = Value> + use<> {
        self.events_from("/completion", body)
    }

    pub fn events_from(&self, path: &str, mut body: Value) -> impl Iterator<Item = Value> + use<> {
        body["stream"] = true.into();
        let response = self.send(path, &body.to_string());
        assert_eq!(response.status(), 200);
        let lines = BufReader::new(response.into_body().into_reader()).lines().map(Result::unwrap);
        let lines = lines.filter(|line| line != "data: [DONE]");
        lines.filter_map(|line| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
    }
}

/// Ordinary tokens of the fixtures' vocabulary. Different seeds differ from the first token on.
pub fn tokens(seed: u64, count: u64) -> Vec<u64> {
    (0..count).map(|index| 10 + (seed + index * (index + seed) * 7) % 251).collect()
}

pub fn timing(reply: &Value, name: &str) -> usize {
    reply["timings"][name].as_u64().unwrap() as usize
}
