//! The page at `/`, in a real browser.

use serde_json::json;

use crate::browser::{Browser, ENTER};
use crate::process::{LLAMA, Server, command, eventually};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";
const ADMIN_KEY: &str = "admin-0123456789abcdef";

/// Sends a message, and waits for the end of its turn.
fn say(browser: &Browser, text: &str) {
    let finished = || browser.texts(".turn[aria-busy=false]").len();
    let before = finished();
    browser.fill("#message", &format!("{text}{ENTER}"));
    eventually("the turn is over", || finished() > before);
}

#[test]
fn a_chat_shows_its_worker_reuse_and_speed_and_whatever_comes_stays_text() {
    let mut serve = command(&format!("serve --port 0 --model {LLAMA} -n 8 --ignore-eos --temp 0 --alias"));
    let Server { client, process } = Server::spawn(serve.arg(MARKUP));
    let Some(browser) = Browser::open(&client.url) else { return };
    browser.await_text("option", MARKUP);
    say(&browser, MARKUP);
    say(&browser, "Again");
    let question = json!({"role": "user", "content": MARKUP});
    let first = client.post("/v1/chat/completions", json!({"messages": [question]}));
    assert_eq!(browser.texts(".question"), [MARKUP, "Again"]);
    assert_eq!(browser.texts(".answer")[0], first["choices"][0]["message"]["content"]);
    assert_eq!(browser.texts(".worker"), ["worker-0"; 2]);
    assert_eq!(browser.texts(".speed").len(), 2);
    let (prompt, reused) = (first["usage"]["prompt_tokens"].as_u64().unwrap(), browser.texts(".reuse b"));
    assert_eq!(browser.texts(".reuse")[0], format!("0 of {prompt} tokens reused"));
    assert!(reused[1].parse::<u64>().unwrap() >= prompt, "{reused:?}");

    // No small model says these things, so this one reply is played back, a byte at a time.
    let delta = |delta| format!("data: {}\n\n: ping\n\n", json!({"choices": [{"delta": delta}]}));
    let long = "é".repeat(200);
    let events = delta(json!({"reasoning_content": format!("Hm {MARKUP}")}))
        + &delta(json!({"content": format!("{MARKUP}{long}\n```html\n{MARKUP}{long}\n```")}))
        + &format!("data: {}\n\n", json!({"error": {"message": MARKUP}}));
    let play_back = "const [real, bytes] = [fetch, new TextEncoder().encode(arguments[0])];
        const start = (out) => { bytes.forEach((byte) => out.enqueue(Uint8Array.of(byte))); out.close(); };
        window.fetch = async (path, options) =>
            options.body ? ((window.fetch = real), new Response(new ReadableStream({ start }))) : real(path, options);";
    browser.run(play_back, json!([events]));
    say(&browser, "Think");
    browser.click(".turn:last-child summary");
    assert_eq!(browser.texts(".reasoning div"), [format!("Hm {MARKUP}")]);
    assert_eq!(browser.texts(".answer")[2], format!("{MARKUP}{long}").repeat(2));
    assert_eq!(browser.texts(".answer pre"), [format!("{MARKUP}{long}")]);
    assert_eq!(browser.texts(".error"), [MARKUP]);
    assert!(browser.fits_a_phone());

    browser.click("[href='#cluster']");
    browser.await_text("#workers small", MARKUP);
    assert!(browser.fits_a_phone());
    assert_eq!(browser.run("return document.querySelectorAll('main img').length", json!([])), 0);
    assert_eq!(browser.complaints(), [""; 0]);
    let inject = "try { document.body.innerHTML = '<p>'; } catch (error) { return error.name; }";
    assert_eq!(browser.run(inject, json!([])), "TypeError");

    drop(process);
    browser.await_text("#notice", "cannot be reached");
}

#[test]
fn the_page_can_be_turned_off() {
    assert_eq!(Server::serve(&format!("--model {LLAMA} --no-webui")).client.get("/").0, 404);
}

#[test]
fn a_tenant_can_chat_and_stop_and_only_the_admin_sees_the_cluster() {
    let state = tempfile::tempdir().unwrap();
    let flags = format!("--model {LLAMA} -c 500000 --ignore-eos --state-dir {}", state.path().display());
    let server = Server::serve(&format!("{flags} --admin-key {ADMIN_KEY}"));
    let administer = |arguments: &str| {
        let arguments = format!("{arguments} --url {} --admin-key {ADMIN_KEY}", server.client.url);
        String::from_utf8(command(&arguments).output().unwrap().stdout).unwrap()
    };
    administer("tenant add blue");
    let key = administer("key create blue");
    let Some(browser) = Browser::open(&server.client.url) else { return };
    let use_key = |key: &str| browser.fill("#key", &format!("{}{ENTER}", key.trim()));

    browser.await_text("dialog", "API key");
    use_key("wrong");
    browser.await_text("#notice", "does not know this key");
    browser.click("#change-key");
    use_key(&key);
    browser.await_text("option", "llama");
    browser.fill("#message", &format!("Go on for ever{ENTER}"));
    browser.await_text(".worker", "worker-0");
    browser.click("#send");
    assert!(server.process.await_log("outcome=").unwrap().starts_with("cancelled"));
    administer("tenant update blue --tokens-per-minute 2");
    say(&browser, "One too many");
    assert!(browser.texts(".error")[1].contains("minute"), "{:?}", browser.texts(".error"));
    assert_eq!(browser.run("return document.getElementById('message').value", json!([])), "One too many");

    browser.click("[href='#cluster']");
    browser.await_text("#notice", "needs the admin key");
    assert!(browser.texts("#workers > *").is_empty());
    browser.click("#change-key");
    use_key(ADMIN_KEY);
    browser.await_text("#workers .state", "ready");
    browser.await_text("td", "blue");
    assert_eq!(browser.texts("td")[..4], ["blue", "2 tokens/min", "1", "1"]);
    assert!(browser.fits_a_phone());
}
