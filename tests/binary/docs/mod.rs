//! Gives each block of commands in the README and the manual to bash. `programs.sh` says which commands
//! really run and how the others are checked; one that it does not know fails.

mod blocks;

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::etcd::Etcd;
use crate::process::{LLAMA, skip};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// Other tests do not use it, so a port that was free here stays free.
const HOST: &str = "127.0.0.2";
/// A path of the same name comes before the hub.
const MODELS: [&str; 6] =
    ["M", "MODEL", "org/repo", "org/repo:Q4_K_M", "org/repo:Q8_0", "HuggingFaceTB/SmolLM2-135M-Instruct"];
const SHORT_RUNS: [(&str, &str); 4] = [
    ("REPRISE_BENCH_DURATION", "1s"),
    ("REPRISE_BENCH_REQUESTS", "2"),
    ("REPRISE_BENCH_OUTPUT_TOKENS", "2"),
    ("REPRISE_N_PREDICT", "8"),
];

fn free_address(host: &str) -> SocketAddr {
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap()
}

/// A folder with the files that the manual takes its reader to have.
fn readers_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    for model in MODELS.map(|model| folder.path().join(model)) {
        fs::create_dir_all(model.parent().unwrap()).unwrap();
        symlink(Path::new(ROOT).join(LLAMA), model).unwrap();
    }
    let tls = rcgen::generate_simple_self_signed([HOST.into()]).unwrap();
    let request =
        |id| format!(r#"{{"timestamp":{id}000,"input_length":500,"output_length":9,"hash_ids":[{id}]}}"#);
    for (file, text) in [
        ("fullchain.pem", tls.cert.pem()),
        ("ca.pem", tls.cert.pem()),
        ("privkey.pem", tls.signing_key.serialize_pem()),
        ("mine.jsonl", Vec::from_iter((1..50).map(request)).join("\n")),
    ] {
        fs::write(folder.path().join(file), text).unwrap();
    }
    folder
}

/// Puts each address of the manual's in `ours` in its place, and refuses any other.
fn readdress(block: &str, ours: &[(&str, String)]) -> Result<String, String> {
    for (_, rest) in block.split("http").skip(1).filter_map(|url| url.split_once("://")) {
        if !ours.iter().any(|(address, _)| rest.starts_with(address)) {
            return Err(format!("the test has no address of its own for {rest}"));
        }
    }
    Ok(ours.iter().fold(block.into(), |block, (address, own)| block.replace(address, own)))
}

/// A failure comes with all that was printed.
fn run(block: &str) -> Result<(), String> {
    let has = |words: &[&str]| words.iter().any(|words| block.contains(words));
    let needs_etcd = has(&["reprise router", "reprise worker", "local_cluster.sh"]);
    let Some(etcd) = (if needs_etcd { Etcd::start().map(Some) } else { Some(None) }) else { return Ok(()) };
    let etcd_url = etcd.as_ref().map(Etcd::url).unwrap_or_default();
    let (server, worker, collector) = (free_address(HOST), free_address(HOST), free_address(HOST));
    let ours = [
        ("127.0.0.1:8080", server.to_string()),
        ("router.example:8080", server.to_string()),
        ("10.0.0.1:2379", etcd_url.replace("http://", "")),
        ("0.0.0.0:7000", worker.to_string()),
        ("10.0.0.2:7000", worker.to_string()),
        ("127.0.0.1:4317", collector.to_string()),
    ];
    let script = format!("source \"$ROOT/tests/binary/docs/programs.sh\"\n{}", readdress(block, &ours)?);

    let folder = readers_folder();
    let log = File::create(folder.path().join("log")).unwrap();
    let status = Command::new("bash")
        .args(["-c", &script])
        .current_dir(&folder)
        .env_clear()
        .envs([("ROOT", ROOT), ("REPRISE_BINARY", env!("CARGO_BIN_EXE_reprise")), ("REPRISE_HOST", HOST)])
        .envs([("PATH", std::env::var("PATH").unwrap()), ("HF_HUB_OFFLINE", "1".into())])
        .envs([("REPRISE_PORT", server.port().to_string()), ("REPRISE_URL", format!("http://{server}"))])
        .envs([("REPRISE_ETCD", etcd_url), ("ETCD_PORT", free_address("127.0.0.1").port().to_string())])
        .envs(SHORT_RUNS)
        .env("HOME", folder.path())
        .stdout(log.try_clone().unwrap())
        .stderr(log)
        .status();
    match status.unwrap().success() && !folder.path().join("failed").exists() {
        true => Ok(()),
        false => Err(fs::read_to_string(folder.path().join("log")).unwrap()),
    }
}

fn has_tools() -> bool {
    let found = Command::new("bash").args(["-c", "type curl openssl"]).output().unwrap().status.success();
    if !found {
        skip("the manual's commands need curl and openssl");
    }
    found
}

#[test]
fn the_commands_of_the_readme_and_the_manual_work() {
    if !has_tools() {
        return;
    }
    let manual = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|page| page.unwrap().path());
    let pages = manual.filter(|page| page.extension().is_some_and(|extension| extension == "md"));
    let (mut count, mut failures) = (0, Vec::new());
    for page in pages.chain([Path::new(ROOT).join("README.md")]) {
        for block in blocks::commands(&fs::read_to_string(&page).unwrap()) {
            count += 1;
            failures.extend(run(&block).err().map(|log| format!("== {}\n{block}--\n{log}", page.display())));
        }
    }
    assert!(count > 0 && failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_wrong_or_unknown_command_fails() {
    if !has_tools() {
        return;
    }
    for (block, cause) in [
        ("terraform apply", "terraform"),
        ("export KEY=$(vault read key)", "vault"),
        ("reprise serve --model M --ctx-size many", "--ctx-size"),
        ("reprise serve --device cuda:0", "--model"),
        ("reprise bench sim --wrokers 8", "--wrokers"),
        ("curl http://127.0.0.1:8080/v1/chat", "404"),
        ("curl http://elsewhere.invalid/", "elsewhere.invalid"),
        ("scripts/gone.py", "scripts/gone.py"),
        ("scripts/flood.py --gone", "--gone"),
        ("helm install reprise deploy/helm/gone", "deploy/helm/gone"),
        ("cargo run --release --example gone", "gone"),
    ] {
        let log = run(block).expect_err(block);
        assert!(log.contains(cause), "{block}: {log}");
    }
}
