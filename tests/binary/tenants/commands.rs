//! The admin's commands, and the state folder.

use tempfile::TempDir;

use super::*;
use crate::process::{LLAMA, assert_refused};

#[track_caller]
fn assert_fails(client: &Client, arguments: &str, cause: &str) {
    let output = client.try_command(arguments);
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{arguments}");
    assert!(message.lines().count() == 1 && message.contains(cause), "{arguments}: {message}");
}

fn cells(table: &str) -> Vec<Vec<&str>> {
    table.lines().skip(1).map(|line| line.split_whitespace().collect()).collect()
}

#[test]
fn tenants_and_keys_outlast_a_kill_and_no_key_is_stored() {
    let (state, flags) = (TempDir::new().unwrap(), format!("--model {LLAMA}"));
    let server = serve(&state, &flags);
    let key =
        server.client.enrol("acme --requests-per-minute 60 --tokens-per-minute 9000 --models llama,big");
    server.client.command("tenant update acme --requests-per-minute none --weight 3 --cache-group team");
    let revoked = server.client.command("key create acme --label laptop");
    assert_eq!(revoked.lines().count(), 1);
    let keys = server.client.command("key list acme");
    let id = cells(&keys).into_iter().find(|row| row[3] == "laptop").unwrap()[0];
    server.client.command(&format!("key revoke {id}"));
    assert_refused(
        &format!("serve --port 0 {flags} --state-dir {}", state.path().display()),
        "another process",
    );
    drop(server);

    let server = serve(&state, &flags);
    assert_eq!(
        cells(&server.client.command("tenant list")),
        [["acme", "1", "-", "9000", "-", "3", "llama,big", "team"]]
    );
    assert_eq!([&key, revoked.trim()].map(|key| server.client.with_key(key).ping().status()), [200, 401]);
    assert!(server.client.command("status").contains("worker-0"));
    for file in files_under(state.path()) {
        let text = format!("{} {}", file.display(), std::fs::read_to_string(&file).unwrap());
        assert!(!text.contains(&key[key.len() - 16..]) && !text.contains(ADMIN_KEY), "{text}");
    }
}

#[test]
fn a_mistake_is_one_line_and_changes_nothing() {
    let state = TempDir::new().unwrap();
    let client = &serve(&state, &format!("--model {LLAMA}")).client;
    client.command("tenant add acme --concurrency 2");
    let before = client.command("tenant list --json");
    for (arguments, cause) in [
        ("tenant add acme", "already a tenant \"acme\""),
        ("tenant add default", "built in"),
        ("tenant add ../acme", "letters, digits"),
        ("tenant add new --requests-per-minute 0", "from 1 up"),
        ("tenant update acme", "give a setting"),
        ("tenant update acme --concurrency 99999999999", "`concurrency` must be"),
        ("tenant update nobody --weight 2", "no tenant \"nobody\""),
        ("tenant remove acm", "no tenant \"acm\""),
        ("key create nobody", "no tenant \"nobody\""),
        ("key revoke sk-unknown", "no key"),
        ("usage --from yesterday", "--from"),
        ("status --admin-key wrong", "does not know the key"),
    ] {
        assert_fails(client, arguments, cause);
    }
    for body in
        [json!({"name": "new", "request_per_minute": 5}), json!({"name": "a/b"}), json!({"weight": 1})]
    {
        assert_eq!(client.send("/admin/tenants", &body.to_string()).status(), 400, "{body}");
    }
    assert_eq!(client.command("tenant list --json"), before);
    assert_refused(&format!("status --url {}", client.url), "set REPRISE_ADMIN_KEY");
}

#[test]
fn a_server_that_would_forget_a_tenant_refuses_to_add_one() {
    assert_fails(&start(&format!("serve --model {LLAMA}")).client, "tenant add acme", "--state-dir");
}
