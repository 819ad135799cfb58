//! The JavaScript clients of OpenAI, Anthropic and Vercel.

use std::path::Path;
use std::process::Command;

use crate::agents::{QWEN, serve};
use crate::process::skip;

#[test]
fn the_javascript_clients_run_tool_loops_on_all_three_apis() {
    if !Path::new("node_modules").exists() || Command::new("node").arg("--version").output().is_err() {
        return skip("install Node.js 26 and run `npm ci` to run this test");
    }
    let Some(server) = serve(QWEN, "") else { return };
    // One file at a time, since the tests count cached tokens.
    let run = Command::new("node")
        .args(["--test", "--test-concurrency=1", "--test-timeout=300000"])
        .args(["ai", "anthropic", "openai"].map(|client| format!("tests/clients/{client}.js")))
        .envs([("REPRISE_URL", &server.client.url[..]), ("REPRISE_TEST_MODEL", "tiny")])
        .output()
        .unwrap();
    let report = String::from_utf8_lossy_owned([run.stdout, run.stderr].concat());
    assert!(run.status.success(), "{report}");
}
