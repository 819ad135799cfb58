//! Headless Chromium, driven over WebDriver.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Client, eventually, skip};

/// WebDriver's code for the key.
pub const ENTER: &str = "\u{e007}";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server";

pub struct Browser {
    driver: Child,
    session: Client,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Option<Self> {
        let (mut driver, profile) = (Command::new("chromedriver"), TempDir::new().unwrap());
        driver.arg("--port=0").env("TMPDIR", profile.path()).stdout(Stdio::piped()).process_group(0);
        let Ok(mut driver) = driver.spawn() else {
            skip("this test needs Chromium and chromedriver");
            return None;
        };
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")));
        let session = Client::new(format!("http://127.0.0.1:{}/session", port.unwrap()));
        let mut browser = Self { driver, session, _profile: profile };

        let mut flags = Vec::from_iter(FLAGS.split_whitespace());
        flags.extend(is_root.then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let started = browser.call("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session.url += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.call("/url", json!({"url": url}));
        Some(browser)
    }

    /// Runs the body of a function in the page.
    pub fn run(&self, script: &str, arguments: Value) -> Value {
        self.call("/execute/sync", json!({"script": script, "args": arguments}))
    }

    /// Of each element that `selector` finds in sight.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .filter((it) => it.checkVisibility() || it.matches('option')).map((it) => it.textContent)";
        serde_json::from_value(self.run(script, json!([selector]))).unwrap()
    }

    pub fn await_text(&self, selector: &str, part: &str) {
        let what = format!("{selector} has {part:?}");
        eventually(&what, || self.texts(selector).iter().any(|text| text.contains(part)));
    }

    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "clear", json!({}));
        self.act(selector, "value", json!({"text": text}));
    }

    pub fn fits_a_phone(&self) -> bool {
        let phone = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
        self.call("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": phone}));
        let script = "return [...document.querySelectorAll('html, main, #transcript')]
            .every((it) => it.scrollWidth <= 360)";
        self.run(script, json!([])) == true
    }

    /// Errors in the console since the last call: exceptions, failed loads and breaches of the policy.
    pub fn complaints(&self) -> Vec<String> {
        let entries = self.call("/se/log", json!({"type": "browser"}));
        let severe = entries.as_array().unwrap().iter().filter(|entry| entry["level"] == "SEVERE");
        severe.map(|entry| entry["message"].to_string()).collect()
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.call("/element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("/element/{id}/{action}"), body);
    }

    fn call(&self, path: &str, body: Value) -> Value {
        let mut response = self.session.send(path, &body.to_string());
        let mut reply: Value = response.body_mut().read_json().unwrap();
        assert_eq!(response.status(), 200, "{path} {body}: {}", reply["value"]["message"]);
        reply["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.driver.id() as i32), Signal::SIGKILL);
        let _ = self.driver.wait();
    }
}
