//! A hub on loopback that holds one repository, `org/model`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use sha2::Digest;
use tempfile::TempDir;

use crate::Error;

const PAGE: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Down,
    Gated,
    HangsUpHalfway,
    IgnoresRange,
    ServesOtherBytes,
    ServesTooMuch,
}

pub struct Request {
    pub target: String,
    pub headers: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, String>,
    pub fault: Option<Fault>,
    pub requests: Vec<Request>,
}

pub struct Hub {
    pub home: TempDir,
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Hub {
    /// Each file holds its own name.
    pub fn with(paths: &[&str]) -> Self {
        let files = paths.iter().map(|path| (path.to_string(), path.to_string())).collect();
        let state = Arc::new(Mutex::new(State { commit: "a".repeat(40), files, ..State::default() }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let served = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let request = read_request(&stream);
                let mut state = served.lock().unwrap();
                let _ = (&stream).write_all(state.answer(&request, port).as_bytes());
                state.requests.push(request);
            }
        });
        Self { home: TempDir::new().unwrap(), port, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn resolve(&self, model: &str) -> Result<PathBuf, Error> {
        self.resolve_with(model, &[])
    }

    pub fn resolve_with(&self, model: &str, variables: &[(&str, &str)]) -> Result<PathBuf, Error> {
        let endpoint = format!("http://127.0.0.1:{}/", self.port);
        let mut all =
            BTreeMap::from([("HF_ENDPOINT", &*endpoint), ("HF_HOME", self.home.path().to_str().unwrap())]);
        all.extend(variables.iter().copied());
        crate::resolve_with(model, |variable| all.get(variable).map(|value| value.to_string()))
    }

    pub fn repo_folder(&self) -> PathBuf {
        self.home.path().join("hub/models--org--model")
    }

    /// The files served since the last call.
    pub fn take_downloads(&self) -> Vec<String> {
        let requests = std::mem::take(&mut self.state().requests);
        requests
            .iter()
            .filter_map(|request| request.target.strip_prefix("/storage/"))
            .map(str::to_owned)
            .collect()
    }
}

fn read_request(stream: &TcpStream) -> Request {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next().unwrap().split(' ').nth(1).unwrap().to_owned();
    let headers =
        lines.filter_map(|line| line.split_once(": ").map(|(key, value)| (key.to_lowercase(), value.into())));
    Request { target, headers: headers.collect() }
}

fn response(status: u16, headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}",
        body.len()
    )
}

fn hex(hash: &[u8]) -> String {
    hash.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl State {
    fn answer(&self, request: &Request, port: u16) -> String {
        let after = |prefix: &str| request.target.strip_prefix(prefix);
        if self.fault == Some(Fault::Down) {
            String::new()
        } else if after("/api/models/org/model/revision/main").is_some() {
            response(200, "", &json!({"sha": self.commit}).to_string())
        } else if let Some(query) = after(&format!("/api/models/org/model/tree/{}?", self.commit)) {
            self.page(query.strip_prefix("cursor=").map_or(0, |start| start.parse().unwrap()), port)
        } else if self.fault == Some(Fault::Gated) {
            response(403, "x-error-code: GatedRepo\r\n", "")
        } else if let Some(path) = after(&format!("/org/model/resolve/{}/", self.commit)) {
            // As on the real hub, small files move within the host and large ones to another.
            let host =
                if path.ends_with(".json") { String::new() } else { format!("http://localhost:{port}") };
            response(302, &format!("location: {host}/storage/{path}\r\n"), "")
        } else if let Some(path) = after("/storage/") {
            self.file(&self.files[&path.replace("%20", " ")], request.headers.get("range"))
        } else {
            response(401, "", "")
        }
    }

    fn page(&self, start: usize, port: u16) -> String {
        let entries = self.files.iter().skip(start).take(PAGE).map(|(path, text)| {
            let oid = hex(&sha1::Sha1::digest(format!("blob {}\0{text}", text.len())));
            let lfs = (!path.ends_with(".json")).then(|| json!({"oid": hex(&sha2::Sha256::digest(text))}));
            json!({"type": "file", "path": path, "size": text.len(), "oid": oid, "lfs": lfs})
        });
        let link = format!("link: <http://localhost:{port}/tree?cursor={}>; rel=\"next\"\r\n", start + PAGE);
        let headers = if start + PAGE < self.files.len() { &link } else { "" };
        response(200, headers, &entries.collect::<Value>().to_string())
    }

    fn file(&self, text: &str, range: Option<&String>) -> String {
        let offset =
            range.map(|range| range.trim_matches(|letter: char| !letter.is_numeric()).parse().unwrap());
        match (self.fault, offset) {
            (Some(Fault::HangsUpHalfway), _) => {
                response(200, "", text).strip_suffix(&text[text.len() / 2..]).unwrap().to_owned()
            }
            (Some(Fault::ServesOtherBytes), _) => response(200, "", &text.to_uppercase()),
            (Some(Fault::ServesTooMuch), _) => response(200, "", &text.repeat(3)),
            (Some(Fault::IgnoresRange), _) | (_, None) => response(200, "", text),
            (_, Some(offset)) => response(206, "", &text[offset..]),
        }
    }
}
