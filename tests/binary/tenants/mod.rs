//! Several tenants behind one gateway, set up with the binary's own commands.

mod access;
mod caches;
mod commands;
mod limits;
mod usage;
mod web_pages;

use std::process::Output;

use serde_json::{Value, json};
use ureq::SendBody;
use ureq::http::Request;
use ureq::middleware::MiddlewareNext;

use crate::etcd::Etcd;
use crate::fleet::Fleet;
use crate::process::{Client, Process, Response, Server, command, eventually};

const ADMIN_KEY: &str = "the-admin-key";

impl Client {
    /// The same server, with these headers on every request.
    fn with_headers(&self, headers: &[(&'static str, &str)]) -> Self {
        let headers = Vec::from_iter(headers.iter().map(|&(name, value)| (name, value.to_owned())));
        let add = move |mut request: Request<SendBody>, next: MiddlewareNext| {
            for (name, value) in &headers {
                request.headers_mut().insert(*name, value.parse().unwrap());
            }
            next.handle(request)
        };
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).middleware(add);
        let config = config.timeout_global(self.agent.config().timeouts().global);
        Self { url: self.url.clone(), agent: config.build().into() }
    }

    fn with_key(&self, key: &str) -> Self {
        self.with_headers(&[("authorization", &format!("Bearer {key}"))])
    }

    /// Waits until this router knows of a key that another has made.
    fn once_known(&self, key: &str) -> Self {
        let client = self.with_key(key);
        eventually("the key is known", || client.status("/v1/models") == 200);
        client
    }

    fn status(&self, path: &str) -> u16 {
        self.agent.get(format!("{}{path}", self.url)).call().unwrap().status().as_u16()
    }

    /// A request of two tokens in all.
    fn ping(&self) -> Response {
        self.send("/completion", &json!({"prompt": [10], "n_predict": 1}).to_string())
    }

    fn try_command(&self, arguments: &str) -> Output {
        command(&format!("{arguments} --url {}", self.url))
            .env("REPRISE_ADMIN_KEY", ADMIN_KEY)
            .output()
            .unwrap()
    }

    /// What an admin's command prints.
    #[track_caller]
    fn command(&self, arguments: &str) -> String {
        let output = self.try_command(arguments);
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Adds a tenant, and gives a key of it. `settings` start with its name.
    fn enrol(&self, settings: &str) -> String {
        self.command(&format!("tenant add {settings}"));
        self.command(&format!("key create {}", settings.split(' ').next().unwrap())).trim().into()
    }

    fn tenant(&self, settings: &str) -> Self {
        self.with_key(&self.enrol(settings))
    }

    /// Requests, and prompt, cached and completion tokens.
    fn usage(&self, tenant: &str) -> [u64; 4] {
        let rows = self.get(&format!("/admin/usage?tenant={tenant}")).1["usage"].as_array().unwrap().clone();
        ["requests", "prompt_tokens", "cached_tokens", "completion_tokens"]
            .map(|name| rows.iter().map(|row| row[name].as_u64().unwrap()).sum())
    }
}

/// Starts `serve` or `router` with the admin key, which its client sends.
fn start(arguments: &str) -> Server {
    let mut command = command(&format!("{arguments} --port 0"));
    let Server { process, client } =
        Server::of(Process::spawn(command.env("REPRISE_ADMIN_KEY", ADMIN_KEY))).unwrap();
    Server { process, client: client.with_key(ADMIN_KEY) }
}

fn serve(state: &tempfile::TempDir, flags: &str) -> Server {
    let server = start(&format!("serve --threads 1 --state-dir {} {flags}", state.path().display()));
    server.client.await_health(200);
    server
}

fn fleet(worker_flags: &str, names: &[&str]) -> Option<Fleet> {
    let etcd = Etcd::start()?;
    let mut fleet = Fleet::over(etcd.url(), etcd, &format!("--admin-key {ADMIN_KEY}"), worker_flags);
    fleet.router.client = fleet.client().with_key(ADMIN_KEY);
    names.iter().for_each(|name| fleet.add(name));
    Some(fleet)
}

fn another_router(fleet: &Fleet) -> Server {
    let router = start(&format!("router --etcd {}", fleet.etcd_url));
    router.client.await_health(200);
    router
}

fn stop(mut server: Server) {
    server.process.terminate();
    assert!(server.process.wait().success());
}

fn error_code(mut response: Response) -> String {
    let body: Value = response.body_mut().read_json().unwrap();
    body["error"]["code"].as_str().unwrap_or_else(|| panic!("{body}")).into()
}

fn files_under(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
