//! Sampling settings, seeds and several choices.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::files::llama_with;
use crate::process::{Client, LLAMA, Server, tokens};
use crate::routes::*;

fn numbers(entries: &Value, name: &str) -> Vec<f64> {
    entries.as_array().unwrap().iter().map(|entry| entry[name].as_f64().unwrap()).collect()
}

/// The ids that `settings` leave for the first token, likeliest first, and their probabilities.
fn survivors(client: &Client, settings: Value) -> (Vec<f64>, Vec<f64>) {
    let plain = json!({"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "n_probs": 100, "post_sampling_probs": true});
    let top = &client.complete(&tokens(1, 9), 1, with(&plain, settings))["completion_probabilities"][0]["top_probs"];
    (numbers(top, "id"), numbers(top, "prob"))
}

#[test]
fn each_sampler_keeps_the_tokens_that_its_definition_says_in_the_order_asked_for() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    // Four tokens with probabilities 0.5, 0.3, 0.15 and 0.05, whatever the model thinks of them.
    let own = &client.complete(&tokens(1, 9), 1, json!({"n_probs": 4}))["completion_probabilities"][0]["top_logprobs"];
    let (ids, chances) = (numbers(own, "id"), [0.5f64, 0.3, 0.15, 0.05]);
    let biases =
        (0..4).map(|at| json!([ids[at] as u64, 200.0 + chances[at].ln() - numbers(own, "logprob")[at]]));
    let biases = json!({"logit_bias": Vec::from_iter(biases)});
    for (settings, kept, temperature) in [
        (json!({"top_k": 3}), 0..3, 1.0),
        (json!({"top_p": 0.7}), 0..2, 1.0),
        (json!({"top_p": 0.7, "min_keep": 3}), 0..3, 1.0),
        (json!({"min_p": 0.2}), 0..3, 1.0),
        (json!({"typical_p": 0.2}), 1..2, 1.0),
        (json!({"top_k": 4, "xtc_probability": 1, "xtc_threshold": 0.1}), 2..4, 1.0),
        (json!({"top_k": 4, "top_n_sigma": 1, "samplers": "ks"}), 0..2, 1.0),
        (json!({"min_p": 0.2, "temperature": 0.5}), 0..3, 0.5),
        (json!({"min_p": 0.2, "temperature": 0.5, "samplers": ["temperature", "tfs_z", "min_p"]}), 0..2, 0.5),
    ] {
        let (left, probabilities) = survivors(client, with(&biases, settings.clone()));
        assert_eq!(left, ids[kept.clone()], "{settings}");
        let weights = chances[kept].iter().map(|chance| chance.powf(1.0 / temperature));
        let total: f64 = weights.clone().sum();
        assert!(
            weights.zip(probabilities).all(|(weight, given)| (weight / total - given).abs() < 1e-3),
            "{settings}"
        );
    }
}

#[test]
fn penalties_change_the_reply_and_count_the_prompt_only_on_the_native_route() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let request = with(&saying("@@@"), json!({"logit_bias": {"@": 2000, "^": 1500}, "max_tokens": 2}));
    for route in ROUTES {
        assert_eq!(client.ask(route, &request).text(), "@@");
        for (name, value) in [("presence_penalty", 1000), ("frequency_penalty", 1000), ("repeat_penalty", 2)]
        {
            let penalised = with(&request, json!({name: value}));
            let text = client.ask(route, &penalised).text();
            assert!(text.starts_with(if route == NATIVE { "^" } else { "@^" }), "{route}, {name}: {text}");
            assert_eq!(client.ask(route, &with(&penalised, json!({"repeat_last_n": 0}))).text(), "@@");
        }
    }
}

#[test]
fn dry_breaks_off_a_repeat_unless_it_crosses_a_breaker() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let request = json!({"prompt": "~|@~|", "logit_bias": {"@": 2000, "^": 1500}, "n_predict": 1, "dry_multiplier": 1000});
    for (fields, expected) in [
        (json!({}), "^"),
        (json!({"dry_allowed_length": 3}), "@"),
        (json!({"dry_penalty_last_n": 4}), "@"),
        (json!({"dry_sequence_breakers": ["~"]}), "@"),
    ] {
        assert_eq!(client.ask(NATIVE, &with(&request, fields.clone())).text(), expected, "{fields}");
    }
}

#[test]
fn a_seed_gives_one_reply_alone_among_others_and_on_another_server() {
    let [first, second] =
        [1, 2].map(|threads| Server::serve(&format!("--model {LLAMA} --threads {threads}")));
    let run = |client: &Client, seed: u64| {
        let settings = json!({"temperature": 1, "seed": seed, "repeat_penalty": 1.3, "dry_multiplier": 1, "xtc_probability": 0.5});
        client.complete(&tokens(1, 20), 100, settings)["content"].to_string()
    };
    let (alone, client) = (run(&first.client, 0), &first.client);
    let together = std::thread::scope(|scope| {
        [0, 1, 2, 3, 4, 5, 6, 7]
            .map(|seed| scope.spawn(move || run(client, seed)))
            .map(|run| run.join().unwrap())
    });
    assert!(together[0] == alone && run(&second.client, 0) == alone);
    assert_eq!(HashSet::from(together).len(), 8);
}

#[test]
fn choices_differ_repeat_with_their_seed_and_each_has_its_own_stop() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let request = with(
        &saying("Hello"),
        json!({"n": 3, "seed": 5, "temperature": 1, "max_tokens": 30, "ignore_eos": true}),
    );
    for (route, stream) in every_route_and_mode() {
        let whole = client.ask(route, &request);
        let texts = [0, 1, 2].map(|choice| whole.pieces(choice).concat());
        assert_eq!(HashSet::from(texts.clone()).len(), 3);
        assert_eq!(client.ask(route, &with(&request, json!({"n": 1}))).text(), texts[0]);

        let stop = String::from_iter(texts[1].chars().skip(5).take(8));
        let cut = client.ask(route, &with(&request, json!({"stop": stop, "stream": stream})));
        let endings = [0, 1, 2].map(|choice| (cut.pieces(choice).concat(), cut.finish(choice)));
        let [first, second, third] = texts;
        assert_eq!(
            endings,
            [(first, "length"), (second.chars().take(5).collect(), "stop"), (third, "length")]
        );
        client.ask(route, &with(&request, json!({"n": 0, "stream": stream}))).assert_refused(&["`n`"]);
    }
}

#[test]
fn choices_share_one_prefill_on_one_worker_and_the_prompt_counts_once() {
    let client = &Server::serve(&format!("--model {LLAMA} --workers 2 --parallel 2")).client;
    let request =
        json!({"prompt": tokens(1, 700), "n": 5, "max_tokens": 4, "ignore_eos": true, "cache_prompt": false});
    let native = client.ask(NATIVE, &request);
    assert_eq!(native.all(&["/timings/prompt_n"]), [700, 1, 1, 1, 1]);
    assert_eq!(HashSet::<Value>::from_iter(native.all(&["/timings/worker"])).len(), 1);
    for (cache_prompt, cached) in [(false, 0), (true, 699)] {
        let usage =
            client.ask(COMPLETIONS, &with(&request, json!({"cache_prompt": cache_prompt}))).one("/usage");
        let details = json!({"cached_tokens": cached});
        assert_eq!(
            usage,
            json!({"prompt_tokens": 700, "completion_tokens": 20, "total_tokens": 720, "prompt_tokens_details": details})
        );
    }
}

#[test]
fn a_batch_of_prompts_gets_the_replies_that_each_would_alone() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let prompts = [json!("Hello"), json!([5, 6, "~"])];
    for (route, stream) in every_route_and_mode().filter(|&(route, _)| route != CHAT) {
        let ask = |prompt| {
            client
                .ask(route, &json!({"prompt": prompt, "n": 2, "seed": 1, "max_tokens": 9, "stream": stream}))
        };
        let batch = ask(json!(prompts));
        for index in 0..4 {
            assert_eq!(batch.pieces(index), ask(prompts[index / 2].clone()).pieces(index % 2));
        }
    }
    assert_eq!(
        client
            .ask(COMPLETIONS, &json!({"prompt": prompts, "n": 2, "max_tokens": 1}))
            .one("/usage/prompt_tokens"),
        4
    );
}

#[test]
fn a_setting_comes_from_the_request_then_the_flags_then_the_model() {
    let folder = llama_with(
        "generation_config.json",
        json!({"top_k": 3, "temperature": 50, "repetition_penalty": 1.5}),
    );
    let client = &Server::serve(&format!("--model {} --repeat-penalty 1.25", folder.path().display())).client;
    let used = |fields| {
        let request = json!({"prompt": "~", "n_predict": 1, "top_p": 1, "min_p": 0, "n_probs": 9, "post_sampling_probs": true});
        let answer = client.ask(NATIVE, &with(&request, fields));
        let left = answer.one("/completion_probabilities/0/top_probs").as_array().unwrap().len();
        (left, answer.all(&["/generation_settings/temperature", "/generation_settings/repeat_penalty"]))
    };
    assert_eq!(used(json!({})), (3, vec![json!(50.0), json!(1.25)]));
    assert_eq!(used(json!({"top_k": 5, "repetition_penalty": 2})), (5, vec![json!(50.0), json!(2.0)]));
}
