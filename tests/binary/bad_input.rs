//! Mistakes get an error that names the cause.

use serde_json::{Value, json};

use crate::process::{LLAMA, QUANTIZED, Server, command, tokens};

#[test]
fn a_mistake_at_start_up_is_one_line_and_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let (truncated, template) = (folder.path().join("cut.gguf"), folder.path().join("bad.jinja"));
    std::fs::write(&truncated, &std::fs::read(QUANTIZED).unwrap()[..100_000]).unwrap();
    std::fs::write(&template, "{% if").unwrap();
    let (unknown, mut bytes) = (folder.path().join("unknown.gguf"), std::fs::read(QUANTIZED).unwrap());
    let pre_tokenizer = bytes.windows(6).position(|name| name == b"smollm").unwrap();
    bytes[pre_tokenizer..][..6].copy_from_slice(b"novels");
    std::fs::write(&unknown, bytes).unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();

    let serve = |flags: &str| format!("serve --port 0 --model {LLAMA} {flags}");
    for (arguments, cause) in [
        ("serve".into(), "--model"),
        ("serve --port 0 --model absent.gguf".into(), "absent.gguf"),
        ("serve --port 0 --model Cargo.toml".into(), "neither a GGUF file"),
        ("serve --port 0 --model docs".into(), "config.json"),
        (format!("serve --port 0 --model {}", truncated.display()), "cut.gguf is truncated"),
        (format!("serve --model {LLAMA} --port {}", taken.local_addr().unwrap().port()), "cannot listen on"),
        (serve(&format!("--chat-template-file {}", template.display())), "template"),
        (serve("--chat-template-file /dev/null"), "is empty"),
        (serve("--threads 0"), "--threads"),
        (serve("-ctk q8_0"), "-ctk q8_0 is not supported"),
        (serve("-md draft.gguf"), "-md is not supported"),
        (serve("--host 0.0.0.0"), "--no-auth"),
        (serve("--api-key="), "a key is empty"),
        (serve("--batch-size"), "needs a value"),
        (serve("--cpu-range 5000-5001"), "--cpu-range"),
        (serve("--top-p 1.5"), "`top_p` is 1.5"),
        (format!("serve --port 0 --model {}", unknown.display()), "\"novels\""),
        (serve("--device tpu"), "tpu"),
        (serve("--device cuda:0,0"), "no GPU twice"),
        (serve("--device cuda:99"), "there is no GPU cuda:99"),
        (serve("--device cuda:0 --workers 2"), "a GPU of its own"),
        (serve("--cache-ram 1 --ctx-size 4000"), "a context of 4000 tokens needs"),
        (serve("--cache-ram 900TiB"), "is available"),
        (format!("worker --etcd http://127.0.0.1:1 --model {LLAMA} --advertise 0.0.0.0:1"), "wildcard"),
    ] {
        let output = command(&arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success(), "{arguments}");
        assert!(message.lines().count() == 1 && message.contains(cause), "{arguments}: {message}");
    }
}

#[test]
fn a_bad_request_is_refused_and_the_server_carries_on() {
    let server = Server::serve(&format!("--model {LLAMA} --ctx-size 512"));
    let long = |stream| json!({"prompt": tokens(1, 600), "stream": stream}).to_string();
    for (path, body, causes) in [
        ("/v1/chat/completions", r#"{"messages": ["#.to_owned(), ["JSON", "line 1"]),
        ("/completion", json!({"prompt": [5, 70_000]}).to_string(), ["70000", "vocabulary"]),
        (
            "/completion",
            json!({"prompt": [5], "logit_bias": [[70_000, 1]]}).to_string(),
            ["70000", "vocabulary"],
        ),
        ("/completion", format!("{{\"a\": {}", "[".repeat(200)), ["JSON", "recursion limit"]),
        ("/completion", json!({"prompt": "a", "n": 129}).to_string(), ["129", "128"]),
        ("/completion", json!({"prompt": "a", "stop": vec!["a"; 257]}).to_string(), ["257", "256"]),
        ("/completion", long(false), ["600", "512"]),
        ("/v1/completions", long(true), ["600", "512"]),
    ] {
        let mut response = server.client.send(path, &body);
        assert_eq!(response.status(), 400);
        let reply: Value = response.body_mut().read_json().unwrap();
        let message = reply["error"]["message"].as_str().unwrap();
        assert!(causes.iter().all(|cause| message.contains(cause)), "{message}");
    }
    assert_eq!(server.client.send("/completion", &" ".repeat((16 << 20) + 1)).status(), 413);
    assert_eq!(server.client.complete(&tokens(1, 511), 1, json!({}))["tokens_predicted"], 1);
}
