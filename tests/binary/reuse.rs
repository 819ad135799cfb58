//! How little is evaluated twice, and that resuming changes no bit, for every kind of model.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::process::{Client, Server, timing};

/// The first model of every family.
fn families() -> impl Iterator<Item = String> {
    let table = include_str!("../fixtures/families.txt");
    table.lines().filter_map(|family| Some(format!("tests/fixtures/{}", family.split(' ').next()?)))
}

/// Sends prompts, and compares the work with the floor: what no earlier prompt or reply has covered.
struct User<'a> {
    client: &'a Client,
    rng: StdRng,
    evaluated_before: Vec<Vec<u64>>,
    evaluated: usize,
    floor: usize,
}

impl<'a> User<'a> {
    fn new(client: &'a Client) -> Self {
        Self { client, rng: StdRng::seed_from_u64(1), evaluated_before: Vec::new(), evaluated: 0, floor: 0 }
    }

    fn text(&mut self, length: usize) -> Vec<u64> {
        (0..length).map(|_| self.rng.random_range(10..250)).collect()
    }

    /// Returns the reply, and the tokens evaluated beyond the floor.
    fn record(&mut self, prompt: &[u64], reply: &Value) -> (Vec<u64>, isize) {
        let shared = |old: &Vec<u64>| old.iter().zip(prompt).take_while(|(a, b)| a == b).count();
        let floor = (prompt.len() - self.evaluated_before.iter().map(shared).max().unwrap_or(0)).max(1);
        let tokens: Vec<u64> = serde_json::from_value(reply["tokens"].clone()).unwrap();
        self.evaluated_before.push([prompt, &tokens[..tokens.len() - 1]].concat());
        self.evaluated += timing(reply, "prompt_n");
        self.floor += floor;
        (tokens, timing(reply, "prompt_n") as isize - floor as isize)
    }

    fn send(&mut self, prompt: &[u64], count: usize) -> Vec<u64> {
        let reply = self.client.complete(prompt, count, json!({}));
        let (tokens, waste) = self.record(prompt, &reply);
        assert!((0..64).contains(&waste), "{}", reply["timings"]);
        assert_eq!(timing(&reply, "matched_n") - timing(&reply, "cache_n"), waste as usize);
        assert_eq!(reply["timings"]["miss_reason"].is_null(), waste == 0);
        tokens
    }

    fn edit(&mut self, prompt: &[u64], kept: usize, added: usize) -> Vec<u64> {
        [&prompt[..kept], &self.text(added)].concat()
    }
}

#[test]
fn edits_regenerates_trimmed_replies_and_bursts_cost_little_more_than_the_floor() {
    for model in families() {
        let server = Server::serve(&format!("--model {model}"));
        let (client, mut user) = (&server.client, User::new(&server.client));

        let mut prompt = user.text(1500);
        user.send(&prompt, 30);
        assert_eq!(timing(&client.complete(&prompt, 30, json!({})), "prompt_n"), 1, "{model}");
        for (kept, added) in [(1499, 400), (1100, 900), (1333, 2000), (700, 40)] {
            prompt = user.edit(&prompt, kept, added);
            user.send(&prompt, 20);
        }
        for _ in 0..3 {
            let whole = [prompt.clone(), user.send(&prompt, 150)].concat();
            prompt = user.edit(&whole, whole.len() - 3, 30);
        }

        let prefix = user.text(1000);
        let burst = [(); 4].map(|()| user.edit(&prefix, 1000, 50));
        let replies = std::thread::scope(|scope| {
            let requests =
                burst.each_ref().map(|prompt| scope.spawn(|| client.complete(prompt, 4, json!({}))));
            requests.map(|request| request.join().unwrap())
        });
        let waste: isize =
            burst.iter().zip(&replies).map(|(prompt, reply)| user.record(prompt, reply).1).sum();
        assert!(waste < 64, "{model}: the burst wasted {waste}");
        assert!(user.evaluated * 100 <= user.floor * 105, "{model}: {} for {}", user.evaluated, user.floor);
    }
}

#[test]
fn a_template_that_drops_earlier_reasoning_costs_only_the_new_turn() {
    let template = tempfile::NamedTempFile::new().unwrap();
    let source = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content.split('</think>')[-1] }}<|im_end|>\n\
        {% endfor %}<|im_start|>assistant\n<think>\n";
    std::fs::write(&template, source).unwrap();
    for model in families() {
        let server =
            Server::serve(&format!("--model {model} --chat-template-file {}", template.path().display()));
        let (mut messages, mut previous, mut evaluated, mut floor) = (Vec::new(), 0, 0, 0);
        for turn in 0..5 {
            messages.push(json!({"role": "user", "content": format!("question {turn}. ").repeat(40)}));
            let body = json!({"messages": messages, "max_tokens": 200, "ignore_eos": true});
            let reply = server.client.post("/v1/chat/completions", body.clone());
            let length = reply["usage"]["prompt_tokens"].as_u64().unwrap() as usize;
            // The last prompt's `<think>` is not in this one.
            assert!(timing(&reply, "matched_n") + 8 >= previous && timing(&reply, "matched_n") <= previous);
            assert!(
                timing(&reply, "matched_n") - timing(&reply, "cache_n") < 16,
                "{model}: {}",
                reply["timings"]
            );
            assert_eq!(timing(&server.client.post("/v1/chat/completions", body), "prompt_n"), 1);
            evaluated += timing(&reply, "prompt_n");
            floor += length - timing(&reply, "matched_n");
            previous = length;
            messages
                .push(json!({"role": "assistant", "content": format!("long thoughts</think>answer {turn}")}));
        }
        assert!(evaluated * 100 <= floor * 105, "{model}: {evaluated} for {floor}");
    }
}

#[test]
fn under_random_edits_cancellations_and_budgets_every_reply_has_the_bits_of_a_cold_run() {
    for (model, budget) in families().zip(["auto", "1500KiB", "4MiB", "1500KiB"].into_iter().cycle()) {
        let reference = Server::serve(&format!("--model {model} --threads 1"));
        let server = Server::serve(&format!("--model {model} --ctx-size 800 --cache-ram {budget}"));
        let (client, mut user) = (&server.client, User::new(&server.client));
        let (mut prompts, mut reused) = (vec![user.text(500)], 0);
        for _ in 0..12 {
            let round = [(); 3].map(|()| {
                let earlier = &prompts[user.rng.random_range(0..prompts.len())];
                let (kept, added) =
                    (user.rng.random_range(1..=earlier.len().min(600)), user.rng.random_range(0..150));
                user.edit(earlier, kept, added)
            });
            let sample = |client: &Client, prompt, cache_prompt: bool| {
                client.complete(
                    prompt,
                    12,
                    json!({"temperature": 1.0, "seed": 5, "n_probs": 3, "cache_prompt": cache_prompt}),
                )
            };
            let warm = std::thread::scope(|scope| {
                let requests =
                    [&round[0], &round[1]].map(|prompt| scope.spawn(move || sample(client, prompt, true)));
                client.stream(&round[2], -1).next();
                requests.map(|request| request.join().unwrap())
            });
            for (prompt, warm) in round.iter().zip(warm) {
                let cold = sample(&reference.client, prompt, false);
                assert!(
                    warm["completion_probabilities"] == cold["completion_probabilities"],
                    "{model}, {budget}"
                );
                reused += timing(&warm, "cache_n");
            }
            prompts.extend(round);
        }
        assert!(reused > 500, "{model}, {budget}: only {reused} tokens were reused");
    }
}
