//! Several members, TLS and passwords, against a real etcd.

use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::authority::make_authority;
use crate::etcd::Etcd;
use crate::process::{LLAMA, Process, Server, command, eventually, signal, tokens};

const PASSWORD: &str = "correct-horse";

fn worker(etcd_flags: &str, name: &str) -> Command {
    command(&format!("worker {etcd_flags} --model {LLAMA} --name {name} -t 1"))
}

/// Shows that the worker could register, and that the router is watching.
#[track_caller]
fn join(router: &Server, etcd_flags: &str, name: &str) -> Process {
    let worker = Process::spawn(&mut worker(etcd_flags, name));
    worker.await_log("registered as").unwrap();
    router.process.await_log(&format!("in rotation worker={name:?}")).unwrap();
    assert_eq!(router.client.complete(&tokens(1, 4), 1, json!({}))["tokens_predicted"], 1);
    worker
}

#[track_caller]
fn assert_refused(etcd_flags: &str, cause: &str) {
    let message = crate::process::assert_refused(&format!("router --port 0 {etcd_flags}"), cause);
    assert!(!message.contains(PASSWORD), "{message}");
}

#[test]
fn any_one_member_of_three_may_be_down_or_frozen() {
    let Some(mut members) = Etcd::cluster(3, "http", &[]) else { return };
    let flags = format!("--etcd {}", members.iter().map(Etcd::url).collect::<Vec<_>>().join(","));

    members[0].kill();
    eventually("the others have a leader", || members[1..].iter().all(Etcd::is_healthy));
    let router = Server::listen(&format!("router {flags}")).unwrap();
    let mut first = join(&router, &flags, "first");

    // The second member is now the one in use.
    members[0].restart();
    signal(members[1].pid(), Signal::SIGSTOP);
    eventually("the others have a leader", || members[0].is_healthy() && members[2].is_healthy());
    let _second = join(&router, &flags, "second");

    // That took the router longer than a lease lasts.
    first.terminate();
    let log = first.await_log("a line that never comes").unwrap_err();
    assert!(first.wait().success() && !log.contains("cannot re"), "{log}");
}

#[test]
fn both_sides_check_certificates() {
    let folder = tempfile::tempdir().unwrap();
    ["ours", "theirs"].into_iter().for_each(|name| make_authority(folder.path(), name));
    let path = folder.path().display();
    let server_flags = [
        format!("--cert-file={path}/ours-server.pem"),
        format!("--key-file={path}/ours-server.key"),
        format!("--trusted-ca-file={path}/ours.pem"),
        "--client-cert-auth".into(),
    ];
    let Some(etcd) = Etcd::cluster(1, "https", &server_flags) else { return };
    let trusting = |authority: &str| format!("--etcd {} --etcd-ca-file {path}/{authority}", etcd[0].url());
    let flags = |authority: &str, certificate: &str, key: &str| {
        format!("{} --etcd-cert-file {path}/{certificate} --etcd-key-file {path}/{key}", trusting(authority))
    };

    let right = flags("ours.pem", "ours-client.pem", "ours-client.key");
    join(&Server::listen(&format!("router {right}")).unwrap(), &right, "trusted");

    for (flags, cause) in [
        (flags("theirs.pem", "ours-client.pem", "ours-client.key"), "invalid peer certificate"),
        (flags("ours.pem", "theirs-client.pem", "theirs-client.key"), "client certificate"),
        (trusting("ours.pem"), "client certificate"),
        (flags("ours.pem", "ours-client.pem", "theirs-client.key"), "KeyMismatch"),
        (flags("ours.pem", "ours-client.pem", "ours-client.pem"), "ours-client.pem: it holds no private key"),
        (trusting("absent.pem"), "absent.pem"),
        (right.replace("https://", "http://"), "HTTPS"),
    ] {
        assert_refused(&flags, cause);
    }
}

/// The user may touch only reprise's keys.
fn require_password(etcd: &Etcd) {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    // From "reprise/" to "reprise0".
    let permission = json!({"permType": "READWRITE", "key": "cmVwcmlzZS8=", "range_end": "cmVwcmlzZTA="});
    for (path, body) in [
        ("user/add", json!({"name": "root", "password": "unused"})),
        ("role/add", json!({"name": "root"})),
        ("user/grant", json!({"user": "root", "role": "root"})),
        ("user/add", json!({"name": "reprise", "password": PASSWORD})),
        ("role/add", json!({"name": "reprise"})),
        ("role/grant", json!({"name": "reprise", "perm": permission})),
        ("user/grant", json!({"user": "reprise", "role": "reprise"})),
        ("enable", json!({})),
    ] {
        agent.post(format!("{}/v3/auth/{path}", etcd.url())).send_json(body).unwrap();
    }
}

#[test]
fn a_login_outlasts_its_token_and_a_restart_and_its_password_is_never_shown() {
    let server_flags = ["--auth-token-ttl=1", "--bcrypt-cost=4"].map(String::from);
    let Some(mut members) = Etcd::cluster(1, "http", &server_flags) else { return };
    let etcd = &mut members[0];
    require_password(etcd);
    let folder = tempfile::tempdir().unwrap();
    let (path, anonymous) = (folder.path().display(), format!("--etcd {}", etcd.url()));
    std::fs::write(folder.path().join("right"), format!("\u{feff}{PASSWORD}\r\n")).unwrap();
    std::fs::write(folder.path().join("wrong"), format!("{PASSWORD}!")).unwrap();
    let user = format!("{anonymous} --etcd-user reprise");
    let flags = format!("{user} --etcd-password-file {path}/right");

    assert_refused(&anonymous, "user name is empty");
    assert_refused(&user, "REPRISE_ETCD_PASSWORD");
    assert_refused(&format!("{user} --etcd-password-file {path}/wrong"), "invalid user ID or password");
    assert_refused(&anonymous.replace("://", &format!("://reprise:{PASSWORD}@")), "may not hold");
    let help = command("router --help").env("REPRISE_ETCD_PASSWORD", PASSWORD).output().unwrap().stdout;
    assert!(!String::from_utf8(help).unwrap().contains(PASSWORD));

    let router = Server::listen(&format!("router {flags}")).unwrap();
    let mut verbose = worker(&user, "first");
    let mut first =
        Process::spawn(verbose.env("REPRISE_ETCD_PASSWORD", PASSWORD).env("REPRISE_LOG", "trace"));
    router.client.await_health(200);
    etcd.restart();
    let _second = join(&router, &flags, "second");

    // Leaving takes a valid token, and this one has not been used for longer than it lasts.
    std::thread::sleep(Duration::from_secs(3));
    first.terminate();
    let log = first.await_log("a line that never comes").unwrap_err();
    assert!(first.wait().success() && log.contains("invalid auth token"));
    assert!(!log.contains("cannot revoke") && !log.contains(PASSWORD));
}
