//! `reprise bench run` and `compare` against real servers.

use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::process::Output;

use nix::libc::{SYS_pidfd_getfd, SYS_pidfd_open, c_long, syscall};
use serde_json::Value;

use crate::etcd::Etcd;
use crate::files::shared_file;
use crate::process::{LLAMA, Process, Server, command};

fn bench(arguments: &str) -> Output {
    command(&format!("bench {arguments}")).output().unwrap()
}

#[track_caller]
fn run(url: &str, json: &Path, flags: &str) -> Value {
    let output = bench(&format!("run --url {url} --json {} {flags}", json.display()));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(String::from_utf8_lossy(&output.stdout).contains("Cache hit rate"));
    let run: Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    assert_eq!(run["requests"]["failed"], 0, "{}", run["failures"]);
    run
}

#[track_caller]
fn assert_refused(arguments: &str, cause: &str) {
    let output = bench(arguments);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && message.lines().count() == 1 && message.contains(cause), "{message}");
}

#[test]
fn the_same_load_twice_finds_nothing_cached_and_counts_as_the_server_does() {
    let (server, folder) = (Server::serve(&format!("-m {LLAMA} -t 1")), tempfile::tempdir().unwrap());
    let (url, json) = (&server.client.url, folder.path().join("run.json"));
    let reused =
        || server.client.get("/status").1["workers"][0]["replicas"][0]["reused_tokens"].as_u64().unwrap();
    for _ in 0..2 {
        let run =
            run(&format!("{url}/v1/"), &json, "--users 2 --requests 6 --prompt-tokens 600 --output-tokens 8");
        assert!(
            run["cache_hit_rate"].as_f64().unwrap() < 0.05 && run["ttft_ms"]["p50"].as_f64().unwrap() > 0.0
        );
        assert!((6 * 510..6 * 690).contains(&run["tokens"]["prompt"].as_u64().unwrap()), "{}", run["tokens"]);
        assert_eq!((&run["tokens"]["generated"], &run["finish_reasons"]["length"]), (&48.into(), &6.into()));
    }
    assert!(reused() < 600);

    let (chat, html) = (folder.path().join("chat.json"), folder.path().join("chat.html"));
    let flags = "--scenario chat --system-prompts 1 --output-tokens 4 --rate 2 --arrivals even --duration 3s";
    let run = run(url, &chat, &format!("{flags} --report {}", html.display()));
    assert_eq!((&run["requests"]["sent"], &run["offered_per_s"]), (&6.into(), &2.0.into()));
    assert!(run["cache_hit_rate"].as_f64().unwrap() > 0.5);
    let html = std::fs::read_to_string(html).unwrap();
    for line in ["processed", "generated", "memory in use", "running", "waiting"] {
        assert!(html.contains(&format!("server: {line}")), "{line}");
    }

    let (json, chat) = (json.display(), chat.display());
    assert!(bench(&format!("compare {json} {json} --max-regression 0%")).status.success());
    assert!(bench(&format!("compare {json} {chat}")).status.success());
    assert_refused(&format!("compare {json} {chat} --max-regression 5"), "different work");
    assert_refused(&format!("run --url {url} --model other"), "HTTP 404");
}

#[test]
fn scenarios_and_traces_fit_a_small_context() {
    let (server, folder) = (Server::serve(&format!("-m {LLAMA} -t 1 -c 512")), tempfile::tempdir().unwrap());
    let (url, json) = (&server.client.url, folder.path().join("run.json"));
    for scenario in ["edit", "agent"] {
        run(url, &json, &format!("--scenario {scenario} --users 2 --requests 12"));
    }
    let Some(traces) = shared_file("traces") else { return };
    for trace in ["mooncake_synthetic_trace.jsonl", "agent-sessions/trace_0021.json"] {
        run(url, &json, &format!("--scenario replay --file {traces}/{trace} --users 1 --requests 8"));
    }
}

#[test]
fn mistakes_are_one_line_before_any_load() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    for (flags, cause) in [
        ("--users 2 --rate 1", "cannot be used with"),
        ("--duration soon", "such as 250ms"),
        ("--timeout 0", "above 0"),
        ("--sweep --max-itl 50ms", "--max-ttft"),
        ("--prompt-tokens 9-3", "a range"),
        ("--scenario replay", "needs --file"),
        ("--scenario replay --turns 3", "from the trace"),
        ("--scenario sharegpt --file missing.json", "cannot read missing.json"),
        ("--json missing/run.json", "cannot write missing/run.json"),
        ("--report run.pdf", "must end in .html or .md"),
    ] {
        assert_refused(&format!("run --url http://{address} {flags}"), cause);
    }
    assert_refused(&format!("run --url {address}"), "must be like http://");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    assert_refused("compare Cargo.toml Cargo.toml", "not from `reprise bench run --json`");
}

/// Whether each connected TCP socket of one of our children has Nagle's algorithm off.
fn no_delay(process: &Process) -> Vec<bool> {
    let handle = new_descriptor(SYS_pidfd_open, process.pid() as i32, 0).unwrap();
    let open = std::fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap();
    let numbers = open.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let copies = numbers.filter_map(|number| new_descriptor(SYS_pidfd_getfd, handle.as_raw_fd(), number));
    let connected = copies.map(TcpStream::from).filter(|socket| socket.peer_addr().is_ok());
    connected.map(|socket| socket.nodelay().unwrap()).collect()
}

#[expect(unsafe_code, reason = "nix has no pidfd calls")]
fn new_descriptor(call: c_long, first: i32, second: i32) -> Option<OwnedFd> {
    // SAFETY: both calls take only integers, and give -1 or a descriptor that nothing else owns.
    unsafe {
        let number = syscall(call, first, second, 0);
        (number >= 0).then(|| OwnedFd::from_raw_fd(number as i32))
    }
}

/// With the algorithm on, a reused connection holds a short write back for tens of milliseconds. The
/// option is read and not timed, so that a busy machine cannot hide it.
#[test]
fn no_hop_holds_back_short_writes() {
    let Some(etcd) = Etcd::start() else { return };
    let worker = Process::start(&format!("worker --etcd {} -m {LLAMA} -t 1", etcd.url()));
    let router = Server::listen(&format!("router --etcd {}", etcd.url())).unwrap();
    router.client.await_health(200);
    let flags = "--users 1 --duration 1h --prompt-tokens 20 --output-tokens 1";
    let client = Process::start(&format!("bench run --url {} {flags}", router.client.url));
    (0..6).for_each(|_| drop(router.process.await_log(" request ").unwrap()));
    // The router has etcd, the worker and the client. The worker has etcd and the router.
    for (process, least) in [(&client, 1), (&router.process, 3), (&worker, 2)] {
        let sockets = no_delay(process);
        assert!(sockets.len() >= least && !sockets.contains(&false), "{sockets:?}");
    }
}

#[test]
fn no_time_is_shorter_than_the_mock_workers_delays() {
    let Some(etcd) = Etcd::start() else { return };
    let mock = format!("bench mock-worker --etcd {} --tokenizer {LLAMA} --ttft 300ms --itl 20ms", etcd.url());
    let (_worker, folder) = (Process::start(&mock), tempfile::tempdir().unwrap());
    // Keep-alives, and with them the role chunk, come long before the first token.
    let router = Server::listen(&format!("router --etcd {} --sse-ping-interval 0.02", etcd.url())).unwrap();
    router.client.await_health(200);
    let flags = "--scenario chat --users 2 --requests 4 --output-tokens 11";
    let run = run(&router.client.url, &folder.path().join("run.json"), flags);
    let figure = |pointer| run.pointer(pointer).unwrap().as_f64().unwrap();
    assert!(figure("/ttft_ms/p50") >= 300.0 && figure("/request_ms/p50") >= 500.0, "{run}");
    assert!(figure("/tokens/generated") == 44.0 && figure("/cache_hit_rate") > 0.3, "{run}");
}
