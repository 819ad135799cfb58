//! `reprise bench sim`, by itself and against a real server.

use serde_json::Value;
use tempfile::TempDir;

use crate::fleet::workers;
use crate::process::{LLAMA, Server, command, eventually};

/// What it printed, or its complaint.
fn sim(arguments: &str) -> Result<String, String> {
    let output = command(&format!("bench sim {arguments}")).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn read(path: &std::path::Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_users_trace_shows_how_many_workers_its_rate_needs() {
    let folder = TempDir::new().unwrap();
    let (trace, json) = (folder.path().join("trace.jsonl"), folder.path().join("rows.json"));
    let line =
        |id| format!(r#"{{"timestamp":{id}000,"input_length":500,"output_length":9,"hash_ids":[{id}]}}"#);
    std::fs::write(&trace, Vec::from_iter((1..50).map(line)).join("\n")).unwrap();
    let arguments = format!("--trace {} --json {} --max-ttft 500ms", trace.display(), json.display());
    let table = sim(&format!("{arguments} --rate 120 --workers 1,3")).unwrap();
    let shares = [0, 1].map(|row| read(&json)[row]["within_limits"].as_f64().unwrap());
    assert!(shares[0] < 0.5 && shares[1] == 1.0, "{table}");

    // An H100's arithmetic allows 80 such prompts a second.
    let table = sim(&format!("{arguments} --workers 1")).unwrap();
    assert!((45.0..80.0).contains(&read(&json)[0]["requests_per_second"].as_f64().unwrap()), "{table}");
}

#[test]
fn mistakes_are_named() {
    for (arguments, cause) in [
        ("--cache-ram 1GiB", "needs a --cache-ram of"),
        ("--rules sglang:1", "must be one of reprise, lmetric"),
        ("--workers 8,1001", "1001 is not in 1..=1000"),
        ("--trace /nowhere.jsonl", "cannot read the trace /nowhere.jsonl"),
        ("--costs Cargo.toml", "cannot read the step times in Cargo.toml"),
    ] {
        let complaint = sim(arguments).unwrap_err();
        assert!(complaint.contains(cause) && complaint.lines().count() == 1, "{complaint}");
    }
}

#[test]
fn a_check_writes_costs_and_compares_one_load_on_both() {
    let server = Server::serve(&format!("--model {LLAMA} --workers 2 --ctx-size 2048"));
    eventually("both workers are there", || {
        workers(&server.client).iter().filter(|worker| worker["replicas"][0].is_object()).count() == 2
    });
    let folder = TempDir::new().unwrap();
    let (costs, json) = (folder.path().join("costs.json"), folder.path().join("check.json"));
    let files = format!("--costs {} --json {}", costs.display(), json.display());
    let table = sim(&format!("--check {} --duration 4s {files}", server.client.url)).unwrap();
    let comparison = read(&json);
    assert_eq!(comparison["costs"], read(&costs));
    assert!(comparison["real"]["ttft_ms"]["mean"].as_f64() > Some(0.0), "{table}");
    assert!(comparison["simulated"]["requests"].as_u64() > Some(0), "{table}");
}
