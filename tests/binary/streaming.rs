//! What a stream holds, compared with the plain reply.

use serde_json::{Value, json};

use crate::process::{LLAMA, Server, tokens};
use crate::routes::*;

/// No byte comes twice, so it can be forced.
const MIXED: &str = "Hello 🙂世é界";

#[test]
fn a_character_split_over_tokens_arrives_whole_wherever_the_limit_cuts() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let forced = client.forcing(MIXED);
    for limit in 1..=20 {
        // "Hello" is one token, and each later byte is another.
        let expected = String::from_utf8_lossy(&MIXED.as_bytes()[..MIXED.len().min(limit + 4)]);
        for (route, stream) in every_route_and_mode() {
            let answer = client.ask(route, &with(&forced, json!({"max_tokens": limit, "stream": stream})));
            assert_eq!(answer.text(), expected, "{route}");
        }
    }
}

#[test]
fn a_stop_string_over_three_tokens_is_never_sent_and_only_its_start_is_held() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let forced = client.forcing("Hello the server again");
    for (stop, limit, pieces, finish) in [
        ("lo the se", 9, &["Hel"][..], "stop"),
        ("lo the sex", 9, &["Hel", "lo the server", " again"], "stop"),
        ("lo the se", 2, &["Hel", "lo the"], "length"),
    ] {
        for (route, stream) in every_route_and_mode() {
            let answer = client
                .ask(route, &with(&forced, json!({"stop": [stop], "max_tokens": limit, "stream": stream})));
            assert_eq!((answer.text(), answer.finish(0)), (pieces.concat(), finish), "{route}");
            if stream && route == CHAT {
                // After the chunk with the role.
                assert_eq!(answer.pieces(0)[1..], *pieces);
            }
        }
    }
}

#[test]
fn usage_comes_in_one_last_chunk_and_only_when_asked_for() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let request = with(&client.forcing("Hello the server"), json!({"cache_prompt": false}));
    for route in [CHAT, COMPLETIONS] {
        let stream =
            |options| client.ask(route, &with(&request, json!({"stream": true, "stream_options": options})));
        let asked = stream(json!({"include_usage": true}));
        assert_eq!(asked.all(&["/usage"]), [client.ask(route, &request).one("/usage")]);
        let last = asked.events.last().unwrap();
        assert!(last["choices"] == json!([]) && last["usage"]["completion_tokens"] == 4, "{last}");
        assert!(asked.body.ends_with("data: [DONE]\n\n"));
        assert!(
            [json!(null), json!({"include_usage": false})]
                .map(stream)
                .iter()
                .all(|other| !other.body.contains("usage"))
        );
    }
}

#[test]
fn logprobs_rebuild_the_text_and_spell_the_chosen_token_alike_among_the_alternatives() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let (forced, mut compared) = (client.forcing(MIXED), 0);
    for (route, stream) in every_route_and_mode() {
        let fields = match route {
            CHAT => json!({"stream": stream, "logprobs": true, "top_logprobs": 100}),
            COMPLETIONS => json!({"stream": stream, "logprobs": 100}),
            _ => json!({"stream": stream, "n_probs": 100}),
        };
        let answer = client.ask(route, &with(&forced, fields));
        let lists = answer.all(&["/choices/0/logprobs/content", "/completion_probabilities"]);
        let entries = Vec::from_iter(lists.iter().flat_map(|list| list.as_array().unwrap()));
        assert_eq!(answer.one("/timings/predicted_n"), entries.len());
        assert_eq!(
            Value::from_iter(entries.iter().flat_map(|entry| ids(&entry["bytes"]))),
            json!(MIXED.as_bytes())
        );
        for entry in entries {
            let top = entry["top_logprobs"].as_array().unwrap();
            assert_eq!(top.len(), 100);
            for same in top.iter().filter(|other| other["id"] == entry["id"]) {
                assert!(["token", "bytes", "logprob"].iter().all(|key| same[key] == entry[key]), "{same}");
                compared += 1;
            }
        }
    }
    assert!(compared > 0);
}

#[test]
fn progress_runs_from_what_was_cached_to_the_whole_prompt_and_only_when_asked_for() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let prompt = tokens(1, 1500);
    client.complete(&prompt[..100], 0, json!({}));
    let request = json!({"prompt": prompt, "max_tokens": 1, "stream": true, "return_progress": true});
    let reports = client.ask(NATIVE, &request).all(&["/prompt_progress"]);
    assert!(
        reports
            .iter()
            .all(|report| report["total"] == 1500 && report["cache"] == 100 && report["time_ms"].is_u64())
    );
    let processed = ids(&reports.iter().map(|report| report["processed"].clone()).collect());
    assert!(
        matches!(processed[..], [100, _, .., 1500]) && processed.is_sorted_by(|a, b| a < b),
        "{processed:?}"
    );

    for route in ROUTES {
        let request = with(&request, saying("Hello"));
        let last = client.ask(route, &request).one("/prompt_progress");
        assert_eq!(last["processed"], last["total"]);
        assert!(
            !client
                .ask(route, &with(&request, json!({"return_progress": false})))
                .body
                .contains("prompt_progress")
        );
    }
}

#[test]
fn timings_can_come_with_every_token() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let request = with(
        &client.forcing("Hello the server"),
        json!({"stream": true, "timings_per_token": true, "max_tokens": 3}),
    );
    for route in ROUTES {
        assert_eq!(client.ask(route, &request).all(&["/timings/predicted_n"]), [1, 2, 3, 3]);
    }
}
