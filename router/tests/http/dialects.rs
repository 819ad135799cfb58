//! What goes to the worker, and what comes back, on each route.

use reprise_proto::stage::Kind;
use reprise_proto::{Dry, LogitBias, Penalties, Temperature, Xtc};
use serde_json::{Value, json};

use crate::fake_worker::{CACHED_TOKENS, END_OF_TURN, Script, encode};
use crate::harness::{CHAT, COMPLETIONS, NATIVE, ROUTES, Router};

const MIXED: &str = "Hi 🙂 世界";

fn every_route_and_mode() -> impl Iterator<Item = (&'static str, bool)> {
    ROUTES.into_iter().flat_map(|route| [(route, false), (route, true)])
}

#[test]
fn a_chat_is_templated_and_answered_in_openais_shape() {
    let (router, worker) = Router::with(Script::Reply("Hello"));
    let reply = router.post(CHAT, json!({"model": "tiny"}));
    let prompt = encode("<|im_start|>user\nHello there<|im_end|>\n<|im_start|>assistant\n");
    assert_eq!(worker.last_request().prompt, prompt);
    assert_eq!(worker.last_request().request_id, reply.header("x-request-id"));
    let body = reply.json();
    assert_eq!((&body["object"], &body["model"]), (&json!("chat.completion"), &json!("tiny")));
    let message = json!({"role": "assistant", "content": "Hello"});
    assert_eq!(
        body["choices"],
        json!([{"index": 0, "message": message, "logprobs": null, "finish_reason": "stop"}])
    );
    let usage = json!({
        "prompt_tokens": prompt.len(),
        "completion_tokens": 2,
        "total_tokens": prompt.len() + 2,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
    });
    assert_eq!(body["usage"], usage);
}

#[test]
fn every_reply_says_who_did_what_work() {
    let (router, worker) = Router::with(Script::Reply("Hello"));
    for (route, stream) in every_route_and_mode() {
        let reply = router.post(route, json!({"stream": stream}));
        assert_eq!(reply.header("x-reprise-worker"), "a");
        let evaluated = worker.last_request().prompt.len() - 1;
        let timings = json!({
            "cache_n": 1, "prompt_n": evaluated, "prompt_ms": 4.0,
            "prompt_per_token_ms": 4.0 / evaluated as f64, "prompt_per_second": 250.0 * evaluated as f64,
            "predicted_n": 2, "predicted_ms": 10.0, "predicted_per_token_ms": 10.0, "predicted_per_second": 100.0,
            "matched_n": 1, "miss_reason": null, "worker": "a", "replica": 0, "moves": 0, "replayed_n": 0,
        });
        assert_eq!(
            reply.collect(&["/timings"]),
            [serde_json::from_str::<Value>(&timings.to_string()).unwrap()]
        );
    }
}

#[test]
fn plain_and_streamed_text_agree_wherever_the_limit_cuts_a_character() {
    let (router, _) = Router::with(Script::Reply(MIXED));
    let tokens = encode(MIXED).len();
    for limit in 0..=tokens {
        let texts = every_route_and_mode().map(|(route, stream)| {
            let reply = router.post(route, json!({"stream": stream, "max_tokens": limit}));
            assert_eq!(reply.finishes(), [if route == NATIVE { "limit" } else { "length" }]);
            reply.text()
        });
        let texts = Vec::from_iter(texts);
        assert!(texts.iter().all(|text| *text == texts[0]), "{texts:?}");
        assert!(MIXED.starts_with(texts[0].trim_end_matches('\u{fffd}')));
        assert_eq!(texts[0] == MIXED, limit == tokens);
    }
}

#[test]
fn a_stop_string_ends_the_reply_and_a_near_miss_is_released() {
    let (router, _) = Router::with(Script::Reply("Hello xyz"));
    for (route, stream) in every_route_and_mode() {
        let reply = router.post(route, json!({"stream": stream, "stop": "lo x"}));
        assert_eq!(reply.text(), "Hel");
        assert_eq!(reply.finishes(), [if route == NATIVE { "word" } else { "stop" }]);
        assert_eq!(
            router.post(route, json!({"stream": stream, "stop": ["lo y", "yz!"]})).text(),
            "Hello xyz"
        );
    }
}

#[test]
fn usage_is_streamed_only_when_asked_for() {
    let (router, _) = Router::with(Script::Reply("Hello"));
    for route in [CHAT, COMPLETIONS] {
        let reply = router.post(route, json!({"stream": true, "stream_options": {"include_usage": true}}));
        assert_eq!(reply.collect(&["/usage"]), router.post(route, json!({})).collect(&["/usage"]));
        assert_eq!(reply.events().last().unwrap()["choices"], json!([]));
        assert!(reply.body.ends_with("data: [DONE]\n\n"));
        assert_eq!(reply.header("x-accel-buffering"), "no");
        for options in [json!(null), json!({"include_usage": false})] {
            assert!(
                !router
                    .post(route, json!({"stream": true, "stream_options": options}))
                    .body
                    .contains("usage")
            );
        }
    }
}

#[test]
fn logprobs_have_one_entry_a_token_whose_bytes_rebuild_the_text() {
    let (router, _) = Router::with(Script::Reply(MIXED));
    for (route, stream) in every_route_and_mode() {
        let fields = match route {
            CHAT => json!({"stream": stream, "logprobs": true, "top_logprobs": 2}),
            COMPLETIONS => json!({"stream": stream, "logprobs": 2}),
            _ => json!({"stream": stream, "n_probs": 2}),
        };
        let lists =
            router.post(route, fields).collect(&["/choices/0/logprobs/content", "/completion_probabilities"]);
        let entries = Vec::from_iter(lists.iter().flat_map(|list| list.as_array().unwrap()));
        assert_eq!(entries.len(), encode(MIXED).len() + 1);
        let bytes = entries.iter().flat_map(|entry| entry["bytes"].as_array().unwrap().clone());
        assert_eq!(Value::from_iter(bytes), json!(MIXED.as_bytes()));
        for entry in entries {
            let top = &entry["top_logprobs"];
            assert!(["id", "token", "bytes", "logprob"].iter().all(|key| top[0][key] == entry[key]));
            assert!(top[1]["logprob"].is_f64());
        }
    }
}

#[test]
fn text_completions_have_openais_logprob_columns() {
    let (router, _) = Router::with(Script::Reply("Helloé~"));
    let body = router.post(COMPLETIONS, json!({"logprobs": 1, "max_tokens": 4})).json();
    let logprobs = &body["choices"][0]["logprobs"];
    assert_eq!(logprobs["tokens"], json!(["Hello", "bytes:\\xc3", "bytes:\\xa9", "~"]));
    assert_eq!(logprobs["text_offset"], json!([0, 5, 6, 6]));
    assert_eq!(logprobs["token_logprobs"], json!([-0.5, -0.5, -0.5, -0.5]));
    assert_eq!(logprobs["top_logprobs"][0], json!({"Hello": -0.5}));
}

#[test]
fn the_native_route_takes_text_ids_or_a_mix_and_returns_ids() {
    let (router, worker) = Router::with(Script::Reply("Hello"));
    let hello = encode("Hello")[0];
    for prompt in [json!("Hello~"), json!(["Hello~"]), json!([hello, "~"]), json!([encode("Hello~")])] {
        let body = router.post(NATIVE, json!({"prompt": prompt, "return_tokens": true})).json();
        assert_eq!(worker.last_request().prompt, encode("Hello~"));
        assert_eq!(body["tokens"], json!([hello, END_OF_TURN]));
        let counts = ["tokens_evaluated", "tokens_cached", "tokens_predicted"].map(|key| body[key].clone());
        assert_eq!((counts, &body["stop_type"]), ([2, 1, 2].map(Value::from), &json!("eos")));
    }
    assert_eq!(router.post(NATIVE, json!({})).json()["tokens"], json!([]));
}

#[test]
fn the_seed_and_biases_in_both_shapes_reach_the_worker() {
    let (router, worker) = Router::with(Script::Reply(""));
    let biases = [json!({"5": 1.5, "~": false}), json!([[5, 1], [5, 0.5], ["~", false]])];
    for (route, logit_bias) in ROUTES.into_iter().zip(biases.iter().cycle()) {
        let fields = json!({"temperature": 0, "seed": u64::MAX, "logit_bias": logit_bias, "ignore_eos": true, "cache_prompt": false});
        router.post(route, fields);
        let request = worker.last_request();
        let logit_bias = vec![
            LogitBias { token: 5, bias: 1.5 },
            LogitBias { token: encode("~")[0], bias: f32::NEG_INFINITY },
        ];
        let sampling = request.sampling.unwrap();
        assert_eq!((sampling.seed, sampling.logit_bias), (u64::MAX, logit_bias));
        assert!(request.ignore_eos && request.skip_cache);
    }
    for seed in [json!(null), json!(-1)] {
        let [first, second] = [(); 2].map(|()| {
            router.post(NATIVE, json!({"seed": seed}));
            worker.last_request().sampling.unwrap().seed
        });
        assert_ne!(first, second);
    }
}

#[test]
fn settings_become_the_stages_that_change_something_in_the_order_asked_for() {
    let (router, worker) = Router::with(Script::Reply(""));
    let stages = |route, fields| {
        assert_eq!(router.post(route, fields).status, 200);
        Vec::from_iter(
            worker.last_request().sampling.unwrap().stages.into_iter().filter_map(|stage| stage.kind),
        )
    };
    let heat = |low, high| Kind::Temperature(Temperature { low, high, exponent: 1.0 });
    assert_eq!(stages(CHAT, json!({})), [Kind::TopK(7), Kind::TopP(0.25), heat(0.5, 0.5)]);
    assert_eq!(stages(CHAT, json!({"temperature": 0})), [Kind::TopK(1)]);
    assert_eq!(stages(CHAT, json!({"temperature": 1, "top_k": -1, "top_p": 1})), []);
    for samplers in [json!(["Temp", "tfs_z", "typical_p", "top-p"]), json!("tfp")] {
        assert_eq!(stages(NATIVE, json!({"samplers": samplers})), [heat(0.5, 0.5), Kind::TopP(0.25)]);
    }

    let everything = json!({
        "repetition_penalty": 1.5, "presence_penalty": 2, "frequency_penalty": 3, "dry_multiplier": 0.5,
        "dry_penalty_last_n": -1, "dry_sequence_breakers": "[\"a\"]", "top_n_sigma": 2, "typical_p": 0.75,
        "min_p": 0.125, "xtc_probability": 0.5, "dynatemp_range": 1,
    });
    let all = Penalties { window: 64, counts_prompt: true, repeat: 1.5, presence: 2.0, frequency: 3.0 };
    let expected = [
        Kind::Penalties(all),
        Kind::Dry(Dry {
            window: u32::MAX,
            multiplier: 0.5,
            base: 1.75,
            allowed_length: 2,
            breakers: vec!["a".into()],
        }),
        Kind::TopNSigma(2.0),
        Kind::TopK(7),
        Kind::TypicalP(0.75),
        Kind::TopP(0.25),
        Kind::MinP(0.125),
        Kind::Xtc(Xtc { probability: 0.5, threshold: 0.1 }),
        heat(0.0, 1.5),
    ];
    assert_eq!(stages(NATIVE, everything.clone()), expected);
    let in_reply = [
        Penalties { counts_prompt: false, presence: 0.0, frequency: 0.0, ..all },
        Penalties { counts_prompt: false, window: u32::MAX, repeat: 1.0, ..all },
    ];
    assert_eq!(stages(CHAT, everything)[..2], in_reply.map(Kind::Penalties));
}

#[test]
fn a_reply_ends_at_a_line_that_is_indented_too_little_or_late() {
    let (router, _) = Router::with(Script::Reply("a\n  b\n\n  c\n d\n"));
    for stream in [false, true] {
        for (name, limit, text) in [("n_indent", 2, "a\n  b\n\n  c\n "), ("t_max_predict_ms", 15, "a\n  b\n")]
        {
            let reply = router.post(NATIVE, json!({"stream": stream, name: limit}));
            assert_eq!((reply.text().as_str(), reply.finishes()), (text, vec![json!("limit")]));
        }
    }
}

#[test]
fn the_length_limit_has_three_spellings_on_every_route() {
    let (router, worker) = Router::with(Script::Reply(""));
    let limits = [
        (json!(0), Some(0)),
        (json!(2.0), Some(2)),
        (json!(-2), None),
        (json!(1e30), None),
        (json!(null), None),
    ];
    for route in ROUTES {
        for name in ["n_predict", "max_completion_tokens", "max_tokens"] {
            for (value, expected) in &limits {
                assert_eq!(router.post(route, json!({name: value})).status, 200);
                assert_eq!(worker.last_request().max_tokens, *expected, "{name}: {value}");
            }
        }
        router.post(route, json!({"max_tokens": 1, "max_completion_tokens": 2}));
        assert_eq!(worker.last_request().max_tokens, Some(2));
    }
}
