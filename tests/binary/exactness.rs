//! The same request gets the same tokens and the same log probabilities, to the last digit.

use serde_json::{Value, json};

use crate::metrics::sum;
use crate::process::{Client, FAMILIES, LLAMA, QUANTIZED, Server, eventually, timing, tokens};

fn sample(client: &Client, prompt: &[u64], count: usize, cache_prompt: bool) -> (Value, usize) {
    let settings = json!({"temperature": 1.0, "seed": 7, "n_probs": 5, "cache_prompt": cache_prompt});
    let reply = client.complete(prompt, count, settings);
    assert_eq!(reply["completion_probabilities"].as_array().unwrap().len(), count);
    (reply["completion_probabilities"].clone(), timing(&reply, "cache_n"))
}

#[test]
fn cold_warm_and_partly_warm_runs_agree_on_any_number_of_threads() {
    for model in [LLAMA, QUANTIZED] {
        let one = Server::serve(&format!("--model {model} --threads 1"));
        let three = Server::serve(&format!("--model {model} --threads 3"));
        for length in [63, 64, 65, 600] {
            let prompt = tokens(length, length);
            let (cold, cached) = sample(&one.client, &prompt, 20, true);
            assert_eq!(cached, 0);
            assert_eq!(sample(&one.client, &prompt, 20, true), (cold.clone(), prompt.len() - 1));
            assert_eq!(sample(&one.client, &prompt, 20, false), (cold.clone(), 0));

            three.client.complete(&prompt[..37], 0, json!({}));
            assert_eq!(sample(&three.client, &prompt, 20, true), (cold, 37));
        }
    }
}

#[test]
fn requests_that_overflow_the_cache_together_all_finish_as_they_would_alone() {
    let roomy = Server::serve(&format!("--model {QUANTIZED}"));
    // 1,024 tokens at this model's 1 KiB each.
    let tight = Server::serve(&format!("--model {QUANTIZED} --cache-ram 1"));
    let prompts: Vec<_> = (0..4).map(|seed| tokens(seed, 200)).collect();
    let alone: Vec<_> = prompts.iter().map(|prompt| sample(&roomy.client, prompt, 400, true).0).collect();
    let client = &tight.client;
    std::thread::scope(|scope| {
        for (prompt, alone) in prompts.iter().zip(&alone) {
            scope.spawn(move || assert!(sample(client, prompt, 400, true).0 == *alone));
        }
    });
}

#[test]
fn speculative_decoding_changes_neither_a_reply_nor_where_the_next_turn_resumes() {
    // Two tokens, one of them likelier, so that the reply often repeats itself and often does not.
    let settings = json!({"temperature": 20, "seed": 7, "n_probs": 5, "logit_bias": [[10, 100], [11, 70]], "top_k": 2, "min_p": 0, "top_p": 1});
    for model in FAMILIES.into_iter().chain(["tests/fixtures/qwen3-5", "tests/fixtures/gemma4-2"]) {
        let [speculative, plain] = [7, 0].map(|most| {
            let server = Server::serve(&format!("--model {model} --metrics --draft-max {most}"));
            let reply = server.client.complete(&tokens(1, 30), 150, settings.clone());
            let written = reply["tokens"].as_array().unwrap().iter().map(|id| id.as_u64().unwrap());
            let next =
                sample(&server.client, &Vec::from_iter(tokens(1, 30).into_iter().chain(written)), 1, true);
            let count = |name| sum(&server.client, &format!("replica_{name}_tokens_total"), "");
            eventually("the tokens are counted", || count("decode") == 149);
            assert_eq!(0 < count("accepted") && count("accepted") < count("drafted"), most > 0, "{model}");
            (reply["completion_probabilities"].clone(), next)
        });
        assert!(speculative == plain && plain.1.1 == 179, "{model}");
    }
}

#[test]
fn unseeded_requests_vary() {
    let server = Server::serve(&format!("--model {LLAMA}"));
    let run = || server.client.complete(&tokens(1, 5), 40, json!({"temperature": 1.5}))["tokens"].clone();
    assert_ne!(run(), run());
}
