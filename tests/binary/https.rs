//! HTTPS, as curl and its OpenSSL see it.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use crate::authority::make_authority;
use crate::process::{LLAMA, Server, assert_refused, command, eventually};

/// The reply, if there is a good one from a server that `authority` vouches for.
fn curl(authority: &Path, url: &str, body: Option<&str>) -> Option<String> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail", "--noproxy", "*", url, "--cacert"]).arg(authority);
    let output = curl.args(body.iter().flat_map(|body| ["--data", body])).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

#[test]
fn certificates_rotate_and_stalled_handshakes_hold_up_nobody() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str| folder.path().join(name);
    ["old", "new"].into_iter().for_each(|name| make_authority(folder.path(), name));
    // As Notepad saves it.
    let install = |from: &str, to: &str| {
        let text = std::fs::read_to_string(file(from)).unwrap().replace('\n', "\r\n");
        std::fs::write(file(to), format!("\u{feff}{text}")).unwrap();
    };
    install("old-server.pem", "tls.crt");
    install("old-server.key", "tls.key");
    let path = folder.path().display();
    let flags = format!("serve --model {LLAMA} --ssl-cert-file {path}/tls.crt --ssl-key-file {path}/tls.key");
    let Server { process, client } = Server::listen(&flags).unwrap();
    let is_up = |authority| curl(&file(authority), &format!("{}/health", client.url), None).is_some();
    eventually("it serves", || is_up("old.pem"));
    assert!(!is_up("new.pem"));
    assert!(curl(&file("old.pem"), &client.url.replace("https", "http"), None).is_none());

    // One after another, these would take an hour to time out.
    let mut stalled = Vec::from_iter((0..400).map(|_| TcpStream::connect(&client.url[8..]).unwrap()));
    stalled.iter_mut().step_by(2).for_each(|socket| socket.write_all(&[22, 3, 1]).unwrap());
    let request = r#"{"prompt": "a", "max_tokens": 3, "stream": true}"#;
    let events = curl(&file("old.pem"), &format!("{}/v1/completions", client.url), Some(request));
    assert!(events.unwrap().ends_with("data: [DONE]\n\n"));

    install("new-server.pem", "tls.crt");
    assert!(process.await_log("keeping the earlier").unwrap().contains("the key is not that of"));
    assert!(is_up("old.pem"));
    install("new-server.key", "tls.key");
    process.await_log("rotated").unwrap();
    assert!(is_up("new.pem") && !is_up("old.pem"));

    for line in ["status", "tenant list", "bench run --users 1 --requests 1 --duration 60s"] {
        let trusting = |authority| format!("{line} --url {} --ca-file {path}/{authority}", client.url);
        let output = command(&trusting("new.pem")).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        assert_refused(&trusting("old.pem"), "certificate");
    }
}

#[test]
fn files_that_are_of_no_use_stop_the_start() {
    let folder = tempfile::tempdir().unwrap();
    make_authority(folder.path(), "a");
    let path = folder.path().display();
    for (certificate, key, cause) in [
        ("a-server.pem", "a-client.key", "the key is not that of"),
        ("a-server.key", "a-server.pem", "holds no certificate"),
        ("a-server.pem", "a-server.pem", "holds no unencrypted private key"),
        ("absent.pem", "a-server.key", "absent.pem"),
    ] {
        let flags = format!("--tls-cert-file {path}/{certificate} --tls-key-file {path}/{key}");
        assert_refused(&format!("serve --port 0 --model {LLAMA} {flags}"), cause);
    }
    assert_refused(&format!("serve --model {LLAMA} --tls-cert-file {path}/a-server.pem"), "--tls-key-file");
}
