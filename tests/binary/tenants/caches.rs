//! No tenant gets a hit from another's prompt, or sees anything of it.

use tempfile::TempDir;

use super::*;
use crate::fleet::VAST;
use crate::process::{FAMILIES, LLAMA, timing, tokens};
use crate::routes::{ROUTES, saying, with};

fn reused(client: &Client, prompt: &[u64]) -> usize {
    timing(&client.complete(prompt, 1, json!({})), "cache_n")
}

fn cache_files(root: &TempDir) -> usize {
    files_under(root.path()).iter().filter(|path| !path.ends_with("lock")).count()
}

#[test]
fn on_every_route_a_repeat_hits_and_another_tenant_misses_even_with_the_same_salt() {
    let state = TempDir::new().unwrap();
    let admin = &serve(&state, &format!("--model {LLAMA}")).client;
    for (index, route) in ROUTES.into_iter().chain(["/v1/messages", "/v1/responses"]).enumerate() {
        let names = [format!("a{index}"), format!("b{index}")];
        let [a, b] = names.each_ref().map(|name| (name, admin.tenant(name)));
        let a_again = (a.0, admin.with_key(admin.command(&format!("key create {}", a.0)).trim()));
        // Read from the usage, which is the same for every dialect.
        let hits = |(name, client): &(&String, Client), salt: Option<&str>| {
            let text = "A secret. ".repeat(9);
            let fields = json!({"input": text, "max_tokens": 1, "max_output_tokens": 1, "cache_salt": salt});
            let mut body = with(&saying(&text), fields);
            if route == "/v1/responses" {
                body["prompt"].take();
            }
            let before = admin.usage(name)[2];
            assert_eq!(client.ask(route, &body).status, 200, "{route}");
            admin.usage(name)[2] > before
        };
        assert_eq!([&a, &a_again, &b].map(|caller| hits(caller, None)), [false, true, false], "{route}");
        assert_eq!([&a, &a, &b].map(|caller| hits(caller, Some("x"))), [false, true, false], "{route}");
        assert!(!hits(&a, Some("y")), "{route}");
    }
}

#[test]
fn the_disk_tier_is_private_too() {
    for model in FAMILIES {
        let (state, cache) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let (flags, prompt) =
            (format!("--model {model} --cache-dir {}", cache.path().display()), tokens(1, 300));
        let server = serve(&state, &flags);
        let keys = ["b", "a"].map(|name| server.client.enrol(name));
        assert_eq!(reused(&server.client.with_key(&keys[1]), &prompt), 0);
        stop(server);
        let server = serve(&state, &flags);
        assert_eq!(keys.map(|key| reused(&server.client.with_key(&key), &prompt)), [0, 299], "{model}");
    }
}

#[test]
fn the_routers_index_and_transfers_between_workers_are_private_too() {
    let Some(mut fleet) = fleet(&format!("--model {LLAMA}"), &["first"]) else { return };
    let ([a, b, c], prompt) = (["a", "b", "c"].map(|name| fleet.client().tenant(name)), tokens(1, 300));
    assert_eq!(reused(&a, &prompt), 0);
    fleet.add("second");
    assert_eq!(reused(&b, &prompt), 0);
    for _ in [&a, &b] {
        assert!(fleet.router.process.await_log("expected=").unwrap().starts_with("0 "));
    }
    fleet.stop("first");
    assert_eq!([&c, &a].map(|client| reused(client, &prompt)), [0, 299]);
}

#[test]
fn a_group_shares_until_one_of_it_leaves() {
    let state = TempDir::new().unwrap();
    let (admin, prompt) = (&serve(&state, &format!("--model {LLAMA}")).client, tokens(1, 100));
    let [a, b, c] = ["a", "b", "c"].map(|name| admin.tenant(&format!("{name} --cache-group team")));
    let others = [admin.tenant("team"), admin.tenant("d --cache-group rivals")];
    assert_eq!([&a, &b, &others[0], &others[1]].map(|client| reused(client, &prompt)), [0, 99, 0, 0]);
    admin.command("tenant update a --cache-group none");
    assert_eq!([&a, &b, &c].map(|client| reused(client, &prompt)), [0, 0, 99]);
    admin.command("tenant remove b");
    assert_eq!(reused(&c, &prompt), 0);
}

#[test]
fn removal_purges_memory_and_disk_also_of_a_worker_that_was_away() {
    let cache = TempDir::new().unwrap();
    let flags = format!("--model {} --cache-dir {}", FAMILIES[2], cache.path().display());
    let Some(mut fleet) = fleet(&flags, &["w"]) else { return };
    let (kept, prompt) = (fleet.client().tenant("kept"), tokens(1, 300));
    let restart = |fleet: &mut Fleet| {
        fleet.stop("w");
        fleet.add("w");
    };
    let held = |fleet: &Fleet| {
        let replica = &fleet.worker("w").unwrap()["replicas"][0];
        (cache_files(&cache), replica["positions"].clone(), replica["cache_used_tokens"].clone())
    };
    reused(&kept, &prompt);
    restart(&mut fleet);
    let before = held(&fleet);

    reused(&fleet.client().tenant("gone"), &prompt);
    eventually("it is on disk", || cache_files(&cache) > before.0);
    fleet.client().command("tenant remove gone");
    eventually("the worker has purged it", || held(&fleet) == before);

    assert_eq!(reused(&fleet.client().tenant("gone"), &prompt), 0, "a namesake starts empty");
    fleet.stop("w");
    assert!(cache_files(&cache) > before.0);
    fleet.client().command("tenant remove gone");
    fleet.add("w");
    eventually("the worker has caught up", || held(&fleet) == before);
    assert_eq!(reused(&kept, &prompt), 299);
}

#[test]
fn amid_a_flood_and_its_cancellations_a_tenant_keeps_its_cache_and_its_own_replies() {
    for model in [FAMILIES[0], FAMILIES[2]] {
        let state = TempDir::new().unwrap();
        let admin =
            &serve(&state, &format!("--model {model} --cache-ram 2 --parallel 4 --ctx-size 512")).client;
        let (light, heavy) = (admin.tenant("light"), admin.tenant("heavy"));
        let reply = |client: &Client, seed, cache_prompt: bool| {
            let prompt = [tokens(1, 40), tokens(seed, 160)].concat();
            client.complete(&prompt, 20, json!({"cache_prompt": cache_prompt}))
        };
        let alone = reply(&light, 0, true);
        let replies = std::thread::scope(|scope| {
            let threads = Vec::from_iter((1..=8).map(|user| {
                let (heavy, light) = (&heavy, &light);
                scope.spawn(move || {
                    (0..3).for_each(|turn| drop(heavy.stream(&tokens(user * 10 + turn, 400), -1).next()));
                    if user == 4 { reply(light, 0, true) } else { reply(heavy, user, true) }
                })
            }));
            Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
        });
        assert_eq!(
            (&replies[3]["tokens"], timing(&replies[3], "cache_n")),
            (&alone["tokens"], 199),
            "{model}"
        );
        for user in [1, 8] {
            assert_eq!(replies[user as usize - 1]["tokens"], reply(&heavy, user, false)["tokens"], "{model}");
        }
        assert!(reused(&heavy, &tokens(10, 400)) < 399, "{model}: nothing was evicted");
    }
}

#[test]
fn a_tenant_that_holds_every_slot_for_ever_holds_up_no_other() {
    let state = TempDir::new().unwrap();
    let admin = &serve(&state, &format!("--model {LLAMA} {VAST} --parallel 2")).client;
    let (light, heavy) = (admin.tenant("light"), admin.tenant("heavy"));
    let mut replies = [1, 2].map(|seed| heavy.stream(&tokens(seed, 50), -1));
    // Enough choices to take every place at the replica, were they allowed to.
    let many =
        json!({"prompt": Vec::from_iter((0..128).map(|seed| tokens(seed, 3))), "sse_ping_interval": 0.01});
    let _waiting = [(); 3].map(|()| heavy.events(many.clone()));
    eventually("they wait at the router", || admin.get("/status").1["queued"].as_u64() > Some(200));
    assert_eq!(light.ping().status(), 200);

    let second = replies[1].by_ref().take(300).map(|event| event["content"].as_str().unwrap().to_owned());
    assert_eq!(second.count(), 300, "the reply that made way goes on");
}

#[test]
fn no_route_or_log_shows_anything_of_a_running_prompt() {
    let state = TempDir::new().unwrap();
    let server = serve(&state, &format!("--model {LLAMA} {VAST}"));
    let (admin, key) = (&server.client, server.client.enrol("a"));
    let marked =
        json!({"prompt": "MARKER", "stop": ["MARKER2"], "cache_salt": "MARKER3", "ignore_eos": true});
    let mut reply = admin.with_key(&key).events(marked);
    reply.next().unwrap();
    let other = admin.tenant("b");
    for client in [admin, &other, &admin.with_headers(&[])] {
        for path in ["/slots", "/props", "/metrics", "/status", "/admin/tenants", "/admin/usage"] {
            let text = client.text(path);
            assert!(!text.contains("MARKER") && !text.contains(&key), "{path}: {text}");
        }
    }
    drop(reply);
    server.process.terminate();
    let log = server.process.await_log("until the end").unwrap_err();
    assert!(log.contains("outcome=cancelled") && !log.contains("MARKER") && !log.contains(&key), "{log}");
}
