//! Which key opens which route, and how soon a change takes hold.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::*;
use crate::fleet::VAST;
use crate::process::{LLAMA, assert_refused, signal, tokens};

#[test]
fn each_role_reaches_its_routes_and_no_others() {
    let state = TempDir::new().unwrap();
    let server = serve(&state, &format!("--model {LLAMA} --api-key one,two --scrape-key scrape"));
    let (admin, key) = (&server.client, server.client.enrol("acme"));
    let callers = [
        admin.with_headers(&[]),
        admin.with_key("unknown"),
        admin.with_key(&key),
        admin.with_headers(&[("x-api-key", &key), ("authorization", "Bearer placeholder")]),
        admin.with_headers(&[("authorization", "bearer  two")]),
        admin.with_key("scrape"),
        admin.with_key(ADMIN_KEY),
    ];
    for (paths, expected) in [
        (&["/health", "/health/live", "/v1/health"][..], [200; 7]),
        (&["/v1/models", "/props", "/slots"], [401, 401, 200, 200, 200, 403, 200]),
        (&["/metrics"], [401, 401, 403, 403, 403, 200, 200]),
        (&["/status", "/admin/tenants", "/admin/usage"], [401, 401, 403, 403, 403, 403, 200]),
        (&["/a-later-route"], [401, 401, 404, 404, 404, 403, 404]),
        (&["/admin/a-later-route"], [401, 401, 403, 403, 403, 403, 404]),
    ] {
        for path in paths {
            assert_eq!(callers.each_ref().map(|caller| caller.status(path)), expected, "{path}");
        }
    }
    assert_eq!(callers.each_ref().map(|caller| caller.ping().status()), [401, 401, 200, 200, 200, 403, 200]);
    let anthropic = callers[0].ask("/v1/messages", &json!({}));
    assert_eq!([anthropic.one("/type"), anthropic.one("/error/type")], ["error", "authentication_error"]);
    assert_eq!(callers[0].ping().headers()["www-authenticate"], "Bearer");
    assert_eq!(callers[2].send("/admin/keys", r#"{"tenant": "acme"}"#).status(), 403);
}

#[test]
fn a_key_file_is_read_as_editors_save_it_and_a_missing_key_stops_the_start() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("keys");
    let flags = format!("--model {LLAMA} --api-key-file {}", file.display());
    std::fs::write(&file, "\u{feff}first\r\n\r\n# second\r\n  third  ").unwrap();
    let server = Server::serve(&flags);
    let statuses = ["first", "# second", "third"].map(|key| server.client.with_key(key).ping().status());
    assert_eq!(statuses, [200, 401, 200]);

    std::fs::write(&file, "# none yet\n").unwrap();
    assert_refused(&format!("serve --port 0 {flags}"), "holds no key");
    assert_refused(&format!("serve --port 0 --model {LLAMA} --api-key same --admin-key same"), "must differ");
    assert_refused(&format!("serve --port 0 --model {LLAMA} --api-key a --no-auth"), "--no-auth");
}

#[test]
fn a_tenant_sees_and_uses_only_its_models() {
    let Some(mut fleet) = fleet(&format!("--model {LLAMA}"), &["a"]) else { return };
    fleet.enlist("b", Process::start(&format!("{} --alias other", fleet.worker_arguments("b"))));
    let client = fleet.client().tenant("acme --models other");
    assert_eq!(client.get("/v1/models").1["data"].as_array().unwrap().len(), 1);
    assert_eq!(client.complete(&[10], 1, json!({}))["timings"]["worker"], "b");
    for route in ["/completion", "/tokenize"] {
        let body = json!({"model": "llama", "prompt": "a", "content": "a"});
        assert_eq!(error_code(client.send(route, &body.to_string())), "model_not_allowed");
    }
    assert_eq!(client.status("/props?model=llama"), 403);
    fleet.client().command("tenant update acme --models all");
    assert_eq!(client.status("/props?model=llama"), 200);
}

fn await_refusal(client: &Client) {
    let revoked = Instant::now();
    eventually("the key fails", || client.status("/v1/models") == 401);
    println!("the other router refused the key after {:?}", revoked.elapsed());
    // The bound is 2 s. This leaves room for a busy machine, and none for waiting out a dead connection.
    assert!(revoked.elapsed() < Duration::from_secs(5));
}

#[test]
fn a_key_revoked_on_one_router_fails_on_another_even_in_mid_reply() {
    let Some(fleet) = fleet(&format!("--model {LLAMA} {VAST}"), &["a"]) else { return };
    let (second, key) = (another_router(&fleet), fleet.client().enrol("acme"));
    let kept = second.client.once_known(fleet.client().command("key create acme").trim());
    let busy = second.client.once_known(&key);
    let mut reply = busy.stream(&tokens(1, 5), -1);
    reply.next().unwrap();

    fleet.client().command(&format!("key revoke {key}"));
    assert_eq!(fleet.client().with_key(&key).status("/v1/models"), 401);
    await_refusal(&busy);
    assert_eq!(reply.last().unwrap()["error"]["code"], "invalid_api_key");
    assert_eq!(kept.ping().status(), 200);

    fleet.client().command("tenant remove acme");
    eventually("the other key fails", || kept.status("/v1/models") == 401);
    // With no key of its own and no tenant left, a router is closed all the same.
    let third = Server::listen(&format!("router --etcd {}", fleet.etcd_url)).unwrap();
    assert_eq!(third.client.status("/v1/models"), 401);
}

#[test]
fn a_revocation_reaches_a_router_whose_own_member_of_etcd_is_frozen() {
    let Some(members) = Etcd::cluster(3, "http", &[]) else { return };
    let urls = Vec::from_iter(members.iter().map(Etcd::url));
    let [admin, other] = [&urls[1..], &urls].map(|urls| start(&format!("router --etcd {}", urls.join(","))));
    let key = admin.client.enrol("acme");
    let client = other.client.once_known(&key);
    signal(members[0].pid(), Signal::SIGSTOP);
    eventually("the others have a leader", || members[1..].iter().all(Etcd::is_healthy));
    admin.client.try_command(&format!("key revoke {key}"));
    eventually("it is revoked", || admin.client.with_key(&key).status("/v1/models") == 401);
    await_refusal(&client);
}

#[test]
fn without_etcd_known_keys_work_and_a_router_keeps_to_the_limits_by_itself() {
    let Some(fleet) = fleet(&format!("--model {LLAMA}"), &["a"]) else { return };
    let client = fleet.client().tenant("acme --requests-per-minute 2 --concurrency 1");
    signal(fleet.etcd.pid(), Signal::SIGSTOP);
    assert_eq!([(); 3].map(|()| client.ping().status()), [200, 200, 429]);
    assert_eq!(client.with_key("unknown").ping().status(), 401);
    signal(fleet.etcd.pid(), Signal::SIGCONT);
    let second = another_router(&fleet);
    eventually("the usage has been written", || second.client.usage("acme") == [2, 2, 0, 2]);
}
