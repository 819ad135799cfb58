//! Length limits and the end of the context, on every route.

use serde_json::json;

use crate::process::{LLAMA, Server};
use crate::routes::*;

#[test]
fn a_prompt_that_does_not_fit_is_refused_with_both_sizes_before_any_stream() {
    let client = &Server::serve(&format!("--model {LLAMA} --ctx-size 512")).client;
    let template = client.ask(CHAT, &with(&saying(""), json!({"max_tokens": 0}))).one("/usage/prompt_tokens");
    for (route, stream) in every_route_and_mode() {
        let overhead = if route == CHAT { template.as_u64().unwrap() as usize } else { 0 };
        let ask = |size: usize| {
            client.ask(route, &with(&saying(&"~".repeat(size - overhead)), json!({"stream": stream})))
        };
        assert_eq!(ask(511).one("/timings/predicted_n"), 1);
        for size in [512, 600] {
            let answer = ask(size);
            answer.assert_refused(&[&size.to_string(), "512"]);
            let error = answer.all(&["/error/code", "/error/n_prompt_tokens", "/error/n_ctx"]);
            assert_eq!(error, [json!("context_length_exceeded"), json!(size), json!(512)]);
        }
    }
}

#[test]
fn each_name_for_the_limit_gives_an_exact_count_or_fills_the_context() {
    let client = &Server::serve(&format!("--model {LLAMA} --ctx-size 32")).client;
    for (route, stream) in every_route_and_mode() {
        let request = with(&saying("~"), json!({"stream": stream, "logit_bias": [["x", 1000]]}));
        for name in ["n_predict", "max_tokens", "max_completion_tokens"] {
            for limit in [Some(0), Some(1), Some(2), Some(-1), Some(-2), Some(65_535), None] {
                let answer = client.ask(route, &with(&request, json!({name: limit})));
                let count = |name: &str| answer.one(&format!("/timings/{name}")).as_i64().unwrap();
                let room = 32 - count("cache_n") - count("prompt_n");
                let expected = limit.filter(|limit| (0..room).contains(limit)).unwrap_or(room);
                assert_eq!((answer.text(), count("predicted_n")), ("x".repeat(expected as usize), expected));
                assert_eq!(answer.finish(0), "length");
            }
        }
        let text = |limits| client.ask(route, &with(&request, limits)).text();
        assert_eq!(text(json!({"max_tokens": 1, "max_completion_tokens": 2})), "xx");
        assert_eq!(text(json!({"max_completion_tokens": 2, "n_predict": 3})), "xxx");
    }
}

#[test]
fn a_limit_of_zero_fills_the_cache() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    for (route, letter) in ROUTES.into_iter().zip(["@", "^", "~"]) {
        let request = with(&saying(&letter.repeat(100)), json!({"max_tokens": 0}));
        assert!(client.ask(route, &request).one("/timings/prompt_n").as_u64() >= Some(100));
        assert_eq!(client.ask(route, &request).one("/timings/prompt_n"), 1);
    }
}

#[test]
fn the_servers_limit_applies_where_a_request_sets_none() {
    let client = &Server::serve(&format!("--model {LLAMA} --ctx-size 11 -n 3 --ignore-eos")).client;
    for (limit, expected) in [(None, 3), (Some(-1), 3), (Some(5), 5), (Some(-2), 10)] {
        assert_eq!(
            client.ask(NATIVE, &json!({"prompt": "~", "n_predict": limit})).one("/tokens_predicted"),
            expected
        );
    }
}
