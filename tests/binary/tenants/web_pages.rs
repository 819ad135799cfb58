//! What a browser would send to a server with no key, on behalf of some page.

use super::*;
use crate::process::LLAMA;

const PAGE: &str = "https://page.example";

fn preflight(client: &Client, origin: &str) -> Response {
    let request = client.agent.options(format!("{}/completion", client.url)).header("origin", origin);
    let request = request.header("access-control-request-method", "POST");
    request.header("access-control-request-headers", "authorization").call().unwrap()
}

#[test]
fn by_default_no_other_page_can_call_and_the_servers_own_can() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    for origin in [PAGE, "null", "http://127.0.0.1:1"] {
        let form = client.with_headers(&[("origin", origin), ("content-type", "text/plain")]);
        assert_eq!(error_code(form.ping()), "origin_not_allowed");
        assert!(!preflight(client, origin).headers().contains_key("access-control-allow-origin"));
    }
    let rebound =
        client.with_headers(&[("host", "page.example:8080"), ("origin", "http://page.example:8080")]);
    assert_eq!(error_code(rebound.ping()), "host_not_allowed");
    assert_eq!(client.with_headers(&[("host", "page.example:8080")]).status("/admin/usage"), 403);

    assert_eq!(client.with_headers(&[("origin", &client.url)]).ping().status(), 200);
    for host in ["localhost:8080", "[::1]:8080", "host.docker.internal:8080"] {
        assert_eq!(
            client.with_headers(&[("host", host), ("origin", &format!("http://{host}"))]).ping().status(),
            200
        );
    }
    assert_eq!(error_code(client.send("/admin/tenants", r#"{"name": "acme"}"#)), "no_admin_key");
}

#[test]
fn no_auth_lets_programs_use_any_name_but_still_not_pages() {
    let client = &Server::serve(&format!("--model {LLAMA} --no-auth")).client;
    assert_eq!(client.with_headers(&[("host", "llm.example")]).ping().status(), 200);
    let rebound = client.with_headers(&[("host", "page.example"), ("origin", "http://page.example")]);
    assert_eq!(error_code(rebound.ping()), "origin_not_allowed");
}

#[test]
fn a_listed_origin_can_read_replies_and_refusals() {
    for (flags, status) in [("", 200), ("--api-key secret", 401)] {
        let client =
            &Server::serve(&format!("--model {LLAMA} --cors-origins https://Page.example/ {flags}")).client;
        let allowed = preflight(client, PAGE);
        assert_eq!(allowed.headers()["access-control-allow-origin"], PAGE);
        assert_eq!(allowed.headers()["access-control-allow-headers"], "authorization");
        let reply = client.with_headers(&[("origin", PAGE)]).ping();
        assert_eq!(
            (reply.status().as_u16(), &reply.headers()["access-control-allow-origin"]),
            (status, &PAGE.parse().unwrap())
        );
        assert!(
            !preflight(client, "https://other.example").headers().contains_key("access-control-allow-origin")
        );
    }
}
