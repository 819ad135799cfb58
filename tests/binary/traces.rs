//! One trace and one id follow a request through router and worker, and its text goes with neither.

use std::process::Command;

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use tonic::transport::{Identity, ServerTlsConfig};

use crate::authority::make_authority;
use crate::etcd::Etcd;
use crate::process::{LLAMA, Process, Server, command, eventually, tokens};
use crate::receiver::{Receiver, attribute};

const CHAT: &str = "/v1/chat/completions";
const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";
const GENERATE: &str = "reprise.v1.Worker/Generate";

/// A router and a worker that export traces and log as JSON.
struct Pair {
    router: Server,
    worker: Process,
    _etcd: Etcd,
}

impl Pair {
    fn start(receiver: &Receiver, filter: &str, worker_flags: &str) -> Option<Self> {
        let etcd = Etcd::start()?;
        let start = |arguments: &str| {
            let mut command = exporting(&format!("{arguments} --etcd {}", etcd.url()), &receiver.url);
            Process::spawn(command.env("REPRISE_LOG_FORMAT", "json").env("REPRISE_LOG", filter))
        };
        let worker = start(&format!("worker --model {LLAMA} --name only -t 1 {worker_flags}"));
        let router = Server::of(start("router --port 0")).unwrap();
        router.client.await_health(200);
        Some(Self { router, worker, _etcd: etcd })
    }

    /// The logs of the router and of the worker.
    fn stop(self) -> [String; 2] {
        [self.router.process, self.worker].map(stop)
    }
}

fn exporting(arguments: &str, endpoint: &str) -> Command {
    let mut command = command(arguments);
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
    command
}

fn stop(mut process: Process) -> String {
    process.terminate();
    let log = process.await_log("a line that never comes").unwrap_err();
    assert!(process.wait().success(), "{log}");
    log
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Indented by depth, with siblings in order of their start.
fn tree(spans: &[(String, Span)], parent: &str, depth: usize) -> String {
    let mut children = Vec::from_iter(spans.iter().filter(|(_, span)| hex(&span.parent_span_id) == parent));
    children.sort_by_key(|(_, span)| span.start_time_unix_nano);
    let branch = |(service, span): &(String, Span)| {
        let below = tree(spans, &hex(&span.span_id), depth + 1);
        format!("{}{service}: {}\n{below}", "  ".repeat(depth), span.name)
    };
    children.into_iter().map(branch).collect()
}

#[test]
fn one_trace_and_one_id_run_through_router_and_worker() {
    let receiver = Receiver::start(None);
    let Some(pair) = Pair::start(&receiver, "reprise=debug", "") else { return };
    let request =
        json!({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 5, "ignore_eos": true});
    let chat = |traceparent: &str| {
        let post = pair.router.client.agent.post(format!("{}{CHAT}", pair.router.client.url));
        post.header("traceparent", traceparent).send_json(&request).unwrap()
    };
    // Not sampled.
    chat(&format!("00-{TRACE}-{CALLER}-00"));
    let mut response = chat(&format!("00-{TRACE}-{CALLER}-01"));
    let id = response.headers()["x-request-id"].to_str().unwrap().to_owned();
    let usage = response.body_mut().read_json::<Value>().unwrap()["usage"].take();
    let logs = pair.stop();

    let spans = receiver.spans();
    let expected = format!(
        "reprise-router: chat llama
  reprise-router: tokenize
  reprise-router: route
  reprise-router: {GENERATE}
    reprise-worker: {GENERATE}
      reprise-worker: wait
      reprise-worker: prefill
      reprise-worker: decode\n"
    );
    assert_eq!(tree(&spans, CALLER, 0), expected);
    assert!(spans.len() == 8 && spans.iter().all(|(_, span)| hex(&span.trace_id) == TRACE));
    let root = &spans.iter().find(|(_, span)| span.name == "chat llama").unwrap().1;
    for (name, expected) in [
        ("gen_ai.operation.name", json!("chat")),
        ("gen_ai.request.model", json!("llama")),
        ("gen_ai.request.max_tokens", json!(5)),
        ("gen_ai.response.finish_reasons", json!(["length"])),
        ("gen_ai.usage.input_tokens", usage["prompt_tokens"].clone()),
        ("gen_ai.usage.cache_read.input_tokens", usage["prompt_tokens_details"]["cached_tokens"].clone()),
        ("gen_ai.usage.output_tokens", json!(5)),
        ("reprise.request.id", json!(id)),
        ("error.type", Value::Null),
    ] {
        assert_eq!(attribute(&root.attributes, name), expected, "{name}");
    }

    for (log, message) in logs.iter().zip(["request", "reply"]) {
        let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
        let line = lines.iter().find(|line| line["id"] == id && line["message"] == message).expect(log);
        assert_eq!((&line["trace_id"], &line["generated"]), (&json!(TRACE), &json!(5)));
    }
}

#[test]
fn a_restore_is_in_the_trace_and_the_log_of_its_request() {
    let (receiver, folder) = (Receiver::start(None), tempfile::tempdir().unwrap());
    let serve = format!("serve --port 0 --model {LLAMA} --cache-dir {}", folder.path().display());
    let [_, (id, log)] = [(); 2].map(|()| {
        let server = Server::spawn(exporting(&serve, &receiver.url).env("REPRISE_LOG", "reprise=debug"));
        let request = json!({"prompt": tokens(1, 200), "n_predict": 1}).to_string();
        let id = server.client.send("/completion", &request).headers()["x-request-id"].clone();
        (id, stop(server.process))
    });
    assert!(log.contains(&format!("restored id={} origin=\"disk\"", id.to_str().unwrap())), "{log}");
    assert_eq!(tree(&receiver.spans(), "", 0).matches("      reprise: restore\n").count(), 1);
}

#[test]
fn a_marked_prompt_is_in_no_log_trace_metric_or_status_page() {
    const MARK: &str = "zebra7secret";
    let (receiver, folder) = (Receiver::start(None), tempfile::tempdir().unwrap());
    let flags = format!("--cache-dir {}", folder.path().display());
    let Some(pair) = Pair::start(&receiver, "trace", &flags) else { return };
    let client = &pair.router.client;
    let messages = json!([{"role": "user", "content": MARK}]);
    for (path, body, is_valid) in [
        (CHAT, json!({"messages": messages, "stop": [MARK], "user": MARK, "max_tokens": 3}), true),
        (CHAT, json!({"messages": messages, "stream": true, "max_tokens": 3}), true),
        ("/v1/completions", json!({"prompt": MARK, "max_tokens": 3}), true),
        ("/completion", json!({"prompt": MARK.repeat(50), "n_predict": 3}), true),
        ("/v1/messages", json!({"messages": messages, "system": MARK, "max_tokens": 3}), true),
        ("/v1/responses", json!({"input": MARK, "max_output_tokens": 16}), true),
        ("/completion", json!({"prompt": "a", "json_schema": {"const": MARK}, "cache_salt": MARK}), true),
        ("/completion", json!({"prompt": "a", "grammar": format!("root ::= {MARK}")}), false),
        ("/completion", json!({"prompt": "a", "json_schema": {"$ref": MARK}}), false),
        ("/apply-template", json!({"messages": messages}), true),
        (CHAT, json!({"messages": messages, "model": MARK}), false),
        (CHAT, json!({"messages": MARK}), false),
        (CHAT, json!({"messages": messages, "temperature": MARK}), false),
        ("/completion", json!({"prompt": MARK.repeat(9000)}), false),
    ] {
        let mut response = client.send(path, &body.to_string());
        assert_eq!(
            response.status() == 200,
            is_valid,
            "{path} {}",
            response.body_mut().read_to_string().unwrap()
        );
    }
    client.send(CHAT, &format!("{{\"messages\": {MARK}"));
    let ids: Value =
        client.send("/tokenize", &json!({"content": MARK}).to_string()).body_mut().read_json().unwrap();
    let ids =
        format!("{:?}", Vec::from_iter(ids["tokens"].as_array().unwrap().iter().flat_map(Value::as_u64)));
    let mut running = client.events(json!({"prompt": MARK, "ignore_eos": true}));
    running.next().unwrap();
    let mut seen =
        Vec::from(["/metrics", "/status", "/slots", "/props", "/v1/models"].map(|path| client.text(path)));
    drop(running);
    seen.extend(pair.stop());
    seen.push(receiver.dump());

    assert!(
        seen[5].contains("\"TRACE\"") && seen[6].contains("\"reply\"") && seen[7].contains("model_not_found")
    );
    for line in seen.iter().flat_map(|text| text.lines()) {
        assert!(!line.contains(MARK) && !line.contains(ids.trim_matches(['[', ']'])), "{line}");
    }
}

#[test]
fn the_standard_variables_are_obeyed_and_a_dead_receiver_harms_nobody() {
    let serve = format!("serve --port 0 --model {LLAMA}");
    let run = |command: &mut Command| {
        let server = Server::spawn(command);
        server.client.complete(&tokens(1, 4), 1, json!({}));
        stop(server.process)
    };
    let folder = tempfile::tempdir().unwrap();
    make_authority(folder.path(), "ca");
    let read = |name| std::fs::read(folder.path().join(name)).unwrap();
    let identity = Identity::from_pem(read("ca-server.pem"), read("ca-server.key"));
    let receiver = Receiver::start(Some(ServerTlsConfig::new().identity(identity)));
    let exporting = |arguments: &str, endpoint: &str| {
        let mut command = exporting(arguments, endpoint);
        command.env("OTEL_EXPORTER_OTLP_CERTIFICATE", folder.path().join("ca.pem"));
        command
    };
    for (name, off) in [
        ("OTEL_SDK_DISABLED", "TRUE"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
    ] {
        assert!(!run(exporting(&serve, &receiver.url).env(name, off)).contains("trace_id"));
    }
    assert!(receiver.spans().is_empty());

    let variables = [("OTEL_SERVICE_NAME", "mine"), ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")];
    run(exporting(&serve, &receiver.url).envs(variables));
    eventually("spans have come", || !receiver.spans().is_empty());
    assert!(tree(&receiver.spans(), "", 0).starts_with("mine: text_completion llama\n"));
    assert!(receiver.dump().contains("\"x-team\": \"blue\""));

    let url = receiver.url.clone();
    drop(receiver);
    let server = Server::spawn(exporting(&serve, &url).env("OTEL_BSP_SCHEDULE_DELAY", "10"));
    server.client.complete(&tokens(1, 4), 1, json!({}));
    server.process.await_log("cannot export traces").unwrap();
    server.client.complete(&tokens(1, 4), 1, json!({}));
    assert!(!stop(server.process).contains("cannot export traces"));

    for (name, value) in [("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"), ("REPRISE_LOG_FORMAT", "xml")] {
        let output = exporting(&serve, &url).env(name, value).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.lines().count() == 1, "{message}");
    }
}
