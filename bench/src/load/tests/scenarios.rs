use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::mock::{prompt_tokens, shared_words, words};
use super::*;

/// With the scenario's own sizes, from one user.
fn scenario(kind: Kind, requests: u64) -> Plan {
    Plan { kind, sizes: Sizes::default(), requests: Some(requests), ..plan(Pace::Users(1), 3600) }
}

fn quick() -> Mock {
    Mock { tokens_per_chunk: 32, ..Mock::default() }
}

async fn bodies(mock: Mock, plan: &Plan) -> Vec<Value> {
    assert_eq!(run(&mock, plan).await.run.requests.failed, 0);
    mock.bodies()
}

fn file(folder: &TempDir, name: &str, text: &str) -> Option<PathBuf> {
    std::fs::write(folder.path().join(name), text).unwrap();
    Some(folder.path().join(name))
}

fn length(request: &Value) -> usize {
    request["messages"].as_array().unwrap().len()
}

const TRACE: &str = r#"{"timestamp": 0, "input_length": 4096, "output_length": 400, "hash_ids": [0, 1, 2, 3, 4, 5, 6, 7]}
{"timestamp": 1000, "input_length": 2048, "output_length": 40, "hash_ids": [0, 1, 8, 9]}
{"timestamp": 4000, "input_length": 512, "output_length": 4, "hash_ids": [10]}"#;
const SHAREGPT: &str = r#"[{"id": "a", "conversations": [{"from": "gpt", "value": "Hello"},
{"from": "human", "value": "Name a bird"}, {"from": "gpt", "value": "The wren is a small one"},
{"from": "human", "value": "Another"}]}, {"conversations": []}]"#;

#[tokio::test(start_paused = true)]
async fn a_second_run_with_the_same_seed_has_the_same_lengths_and_finds_nothing_cached() {
    let folder = TempDir::new().unwrap();
    for (kind, file) in [
        (Kind::Single, None),
        (Kind::Chat, None),
        (Kind::Agent, None),
        (Kind::Sharegpt, file(&folder, "chats.json", SHAREGPT)),
        (Kind::Replay, file(&folder, "trace.jsonl", TRACE)),
    ] {
        let plan = Plan { file, ..scenario(kind, 3) };
        let (first, second) = (bodies(quick(), &plan).await, bodies(quick(), &plan).await);
        for (one, other) in first.iter().zip(&second) {
            assert_eq!(
                (prompt_tokens(one), &one["max_tokens"]),
                (prompt_tokens(other), &other["max_tokens"])
            );
            assert!(shared_words(one, other) < 5, "{kind}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn single_turns_cover_their_range_and_print_their_hit_rate() {
    let mock = quick();
    let report = run(&mock, &Plan { pace: None, ..scenario(Kind::Single, 24) }).await;
    let lengths = Vec::from_iter(mock.bodies().iter().map(prompt_tokens));
    assert!(
        (64..130).contains(lengths.iter().min().unwrap())
            && (960..=1024).contains(lengths.iter().max().unwrap())
    );
    assert!(report.run.cache_hit_rate.unwrap() < 0.005);
    assert!(report.to_text().contains("Cache hit rate") && report.to_text().contains("With 8 users"));
}

#[tokio::test(start_paused = true)]
async fn chats_take_turns_send_the_replies_back_and_share_system_prompts() {
    let mut plan = Plan { chats: Some(3), ..scenario(Kind::Chat, 7) };
    (plan.sizes.system_prompts, plan.sizes.turns) = (Some(2), Some(2));
    let mock = quick();
    let (report, sent) = (run(&mock, &plan).await, mock.bodies());
    assert_eq!(Vec::from_iter(sent.iter().map(length)), [2, 2, 2, 4, 2, 4, 2]);
    assert!(shared_words(&sent[0], &sent[1]) < 5);
    assert!((512..517).contains(&shared_words(&sent[0], &sent[2])));
    assert_eq!(shared_words(&sent[0], &sent[3]), words(&sent[0]).len());
    assert!(sent[3]["messages"][2]["content"].as_str().unwrap().starts_with(" word word"));
    assert!((0.55..0.7).contains(&report.run.cache_hit_rate.unwrap()));
}

#[tokio::test(start_paused = true)]
async fn second_thoughts_regenerate_a_reply_and_edit_a_message() {
    let sent = bodies(quick(), &scenario(Kind::Edit, 5)).await;
    assert_eq!(Vec::from_iter(sent[..4].iter().map(length)), [1, 3, 3, 5]);
    assert_eq!(sent[1], sent[2]);
    let edited = length(&sent[4]) - 1;
    assert_ne!(sent[4]["messages"][edited], sent[3]["messages"][edited]);
    assert_eq!(
        sent[4]["messages"].as_array().unwrap()[..edited],
        sent[3]["messages"].as_array().unwrap()[..edited]
    );
}

#[tokio::test(start_paused = true)]
async fn an_agent_grows_its_history_and_clears_old_outputs() {
    let sent = bodies(Mock { context: 8192, ..quick() }, &scenario(Kind::Agent, 10)).await;
    let extends = |pair: &[Value]| shared_words(&pair[0], &pair[1]) == words(&pair[0]).len();
    assert_eq!(sent.windows(2).position(|pair| !extends(pair)), Some(7));
    assert_eq!((length(&sent[8]), &sent[8]["messages"][3]["content"]), (18, &json!("[cleared]")));
}

#[tokio::test(start_paused = true)]
async fn scenarios_keep_within_a_small_context_and_sizes_that_cannot_are_refused() {
    for kind in [Kind::Single, Kind::Chat, Kind::Edit, Kind::Agent] {
        assert_eq!(bodies(Mock { context: 256, ..Mock::default() }, &scenario(kind, 30)).await.len(), 30);
    }
    let message = refusal(&quick(), &Plan { sizes: sizes("4000", "100"), ..scenario(Kind::Single, 1) }).await;
    assert!(message.contains("4100 tokens") && message.contains("4096"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn sharegpt_files_read_alike_however_they_were_saved() {
    let folder = TempDir::new().unwrap();
    let lines = SHAREGPT[1..SHAREGPT.len() - 1].replace('\n', " ").replace("]}, {", "]}\n\n{");
    let windows = format!("\u{feff}{}\r\n", SHAREGPT.replace('\n', "\r\n").replace("human", "Human"));
    let openai =
        SHAREGPT.replace("conversations", "messages").replace("from", "role").replace("value", "content");
    for text in [SHAREGPT, &lines, &windows, &openai] {
        let sent =
            bodies(quick(), &Plan { file: file(&folder, "chats", text), ..scenario(Kind::Sharegpt, 3) })
                .await;
        assert!(sent[0]["messages"][0]["content"].as_str().unwrap().ends_with("\n\nName a bird"));
        assert_eq!(
            (&sent[0]["max_tokens"], &sent[1]["messages"][2]["content"]),
            (&json!(5), &json!("Another"))
        );
        assert!(length(&sent[2]) == 1 && sent[2] != sent[0]);
    }
    for (text, cause) in [
        ("[]", "no conversation"),
        ("[{\"id\": 1}]", "`conversations` at line 1"),
        ("[1]", "an object with"),
        (&SHAREGPT.replace("human", "humen"), "the speaker \"humen\""),
    ] {
        let message =
            refusal(&quick(), &Plan { file: file(&folder, "bad", text), ..scenario(Kind::Sharegpt, 1) })
                .await;
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_keeps_the_times_and_the_sharing_at_the_models_scale() {
    let folder = TempDir::new().unwrap();
    let file = file(&folder, "trace.jsonl", TRACE);
    for (pace, times) in [(None, [0, 1000, 4000]), (Some(Pace::Rate(1.5)), [0, 500, 2000])] {
        // This leaves room for a quarter of the longest request.
        let mock = Mock { context: 1165, ..quick() };
        run(&mock, &Plan { pace, file: file.clone(), ..scenario(Kind::Replay, 100) }).await;
        let (received, sent) = (mock.received(), mock.bodies());
        assert_eq!(Vec::from_iter(received.iter().map(|(time, _)| *time - received[0].0)), times.map(ms));
        let lengths = sent.iter().map(|body| (words(body).len(), body["max_tokens"].as_u64().unwrap()));
        assert_eq!(Vec::from_iter(lengths), [(1024, 100), (512, 10), (128, 1)]);
        assert!(
            (256..260).contains(&shared_words(&sent[0], &sent[1])) && shared_words(&sent[0], &sent[2]) < 5
        );
    }
}

#[tokio::test(start_paused = true)]
async fn extra_fields_are_added_and_taken_away() {
    let extra = json!({"ignore_eos": null, "temperature": 0}).as_object().unwrap().clone();
    let sent = bodies(quick(), &Plan { extra, ..scenario(Kind::Single, 1) }).await;
    assert_eq!(
        (sent[0].get("ignore_eos"), &sent[0]["temperature"], &sent[0]["model"]),
        (None, &json!(0), &json!("tiny"))
    );
}
