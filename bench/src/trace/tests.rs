use std::collections::HashSet;

use super::*;

fn read(files: &[(&str, &str)], path: &str) -> Result<Trace, String> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    Trace::read(&folder.path().join(path)).map_err(|error| error.cause)
}

fn line(timestamp: i64, tokens: usize, ids: &[u64]) -> String {
    format!(r#"{{"timestamp":{timestamp},"input_length":{tokens},"output_length":7,"hash_ids":{ids:?}}}"#)
}

#[test]
fn lines_are_put_in_order_and_share_ids_only_along_a_prefix() {
    let lines = [line(1500, 1030, &[9, 8, 7]), line(1000, 1024, &[9, 5]), line(2000, 600, &[4, 8])];
    let trace = read(&[("a.jsonl", &format!("\u{feff}{}\r\n\r\n", lines.join("\r\n")))], "a.jsonl").unwrap();
    let seen = trace.requests.into_iter().map(|request| (request.arrival.as_millis(), request.blocks));
    assert_eq!(Vec::from_iter(seen), [(0, vec![0, 3]), (500, vec![0, 1, 2]), (1000, vec![4, 5])]);
}

#[test]
fn sessions_share_nothing_and_a_tail_is_like_no_other() {
    let session = r#"{"block_size": 64, "requests": [
        {"t": 0, "in": 70, "out": 5, "hash_ids": [1]}, {"t": 9, "in": 128, "out": 0, "hash_ids": [1, 2]}]}"#;
    let trace = read(&[("a.json", session), ("b.JSON", session), ("LICENSE", "")], "").unwrap();
    let blocks = Vec::from_iter(trace.requests.iter().map(|request| &request.blocks[..]));
    assert_eq!(blocks, [[0, 1], [3, 4], [0, 2], [3, 5]]);
    assert_eq!(trace.requests[3].turn, Some(Turn { session: 1, think_time: Duration::from_secs(9) }));
}

#[test]
fn a_bad_file_is_refused_with_the_place_and_the_cause() {
    let cases = [
        (
            "a.jsonl",
            format!("{}\n{{\"timestamp\":1}}", line(0, 1, &[1])),
            "line 2: missing field `input_length`",
        ),
        ("a.jsonl", line(0, 2000, &[1]), "line 1: 2000 tokens take 4 hash_ids of 512 each, not 1"),
        ("a.jsonl", line(-5, 1, &[1]), "line 1: -0.005 s is not a time"),
        ("a.jsonl", line(0, 0, &[]), "line 1: a prompt has 0 tokens"),
        ("a.jsonl", "\n".into(), "it holds no requests"),
        ("a.json", line(0, 1, &[1]), "must be named *.jsonl"),
    ];
    for (name, text, expected) in cases {
        let cause = read(&[(name, &text)], name).unwrap_err();
        assert!(cause.contains(expected), "{cause}");
    }
}

#[test]
fn the_public_traces_repeat_as_much_as_an_independent_count_found() {
    let Some(folder) = reprise_testing::shared_data("traces") else { return };
    for (name, per_mille) in
        [("mooncake_conversation_trace.jsonl", 374), ("mooncake_synthetic_trace.jsonl", 651)]
    {
        let trace = Trace::read(&folder.join(name)).unwrap();
        let (mut seen, mut repeated, mut all) = (HashSet::new(), 0, 0);
        for request in &trace.requests {
            let known = request.blocks.iter().filter(|&&block| !seen.insert(block)).count();
            repeated += (known * trace.block_tokens).min(request.prompt_tokens);
            all += request.prompt_tokens;
        }
        assert_eq!((repeated * 1000 + all / 2) / all, per_mille, "{name}");
    }
    assert_eq!(Trace::read(&folder.join("agent-sessions")).unwrap().requests.len(), 394);
}
