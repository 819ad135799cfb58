//! The parsers, against what the real templates write.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use reprise_text::*;
use serde_json::{Value, json};

use crate::model::*;
use crate::support::*;

const ENDS_OF_TURN: &str = "<|im_end|> <|end_of_text|> <|eot_id|> <|call|> <|return|> <|tool_response> <turn|> \
    <end_of_turn> \n<SPECIAL_12> <｜end▁of▁sentence｜>";
const SHOW_REASONING: [&str; 5] = ["Qwen3-0.6B", "Qwen3.5", "Nemotron-3", "gemma-4", "gpt-oss"];
/// These write no text beside a call, or have no place for it.
const CALLS_ALONE: [&str; 5] = ["Hermes", "Llama", "Mistral", "gpt-oss", "gemma-4"];

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, ..seeded() })
}

fn call() -> impl Strategy<Value = (String, Value)> {
    let text = || r#"([a1 "\\{}\[\],:<>\né🦀]|null|</parameter> ){0,3}"#;
    let edit = (-99..99, any::<bool>(), prop::collection::vec(text(), 0..3), text(), any::<bool>());
    let edit = edit.prop_map(|(count, deep, lines, text, is_brief)| match is_brief {
        true => json!({"count": count, "text": text}),
        false => {
            json!({"count": count, "detail": {"deep": deep, "lines": lines}, "mode": "add", "text": text})
        }
    });
    prop_oneof![3 => edit.prop_map(|arguments| ("edit".to_owned(), arguments)), 1 => Just(("edit_all".to_owned(), json!({})))]
}

/// The reply that the template writes for this turn, and how the prompt before it ends.
fn written(model: &Model, reasoning: &str, text: &str, calls: &[(String, Value)]) -> (String, Opening) {
    let call = |(name, arguments): &(String, Value)| json!({"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
    let mut turn =
        json!({"role": "assistant", "content": text, "tool_calls": Value::from_iter(calls.iter().map(call))});
    turn["reasoning_content"] = (!reasoning.is_empty()).then_some(reasoning).into();
    let question = json!({"role": "user", "content": "Go"});
    let prompt = model.render(with_tools(json!([question])));
    let mut whole = Chat { add_generation_prompt: false, ..with_tools(json!([question, turn])) };
    if model.is(&["Nano-v2"]) {
        whole.messages.push(question);
    }
    let whole = model.render(whole);
    // Some templates open the reasoning for a new turn, and leave it out of an old one.
    let without_reasoning = prompt.rsplit_once("<think>").map_or(&*prompt, |(before, _)| before);
    let prompt = [&*prompt, without_reasoning].into_iter().find(|prompt| whole.starts_with(prompt));
    let prompt = prompt.unwrap_or_else(|| panic!("{}: {whole}", model.name));
    let ends = ENDS_OF_TURN.split(' ').chain(model.is(&["Phi"]).then_some("<|end|>"));
    let reply = &whole[prompt.len()..];
    (reply[..ends.filter_map(|end| reply.find(end)).min().unwrap()].to_owned(), model.opening(prompt))
}

fn characters(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(|_| true)
}

#[test]
fn what_a_template_writes_is_read_back_however_it_is_split() {
    let words = || "([a-z<{]{1,4}[ \n]{1,2}){0,2}[a-z.]{1,3}";
    for model in Model::all() {
        let turns =
            (prop::option::of(words()), prop::option::of(words()), prop::collection::vec(call(), 0..3));
        let outcome = runner(12).run(&turns, |(reasoning, text, mut calls)| {
            calls.truncate(if model.is(&["Llama-3.2", "gpt-oss"]) { 1 } else { 2 });
            let shows_reasoning = model.is(&SHOW_REASONING) && !(model.is(&["gemma-4"]) && calls.is_empty());
            let reasoning = reasoning.filter(|_| shows_reasoning).unwrap_or_default();
            let text = text
                .filter(|_| !model.is(&CALLS_ALONE))
                .or(calls.is_empty().then(|| "Done.".into()))
                .unwrap_or_default();
            let (reply, opening) = written(&model, &reasoning, &text, &calls);
            let (marked, options) = (model.text(&model.encode(&reply)), options(opening));
            let read = model.parse([&*marked], &options);
            prop_assert_eq!(
                (&read.reasoning, read.text.trim_end(), read.calls()),
                (&reasoning, &*text, calls),
                "{:?}",
                reply
            );
            prop_assert!(!read.is_in_call);
            prop_assert_eq!(model.parse(characters(&marked), &options), read);
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("{}: {error}", model.name));
    }
}

#[test]
fn a_damaged_reply_is_read_the_same_however_it_is_split() {
    let calls = [("edit".to_owned(), json!({"count": 1, "detail": {"lines": ["a"]}, "text": "b\"é"}))];
    for model in Model::all() {
        let (reply, opening) =
            written(&model, "Hm.", if model.is(&CALLS_ALONE) { "" } else { "So:" }, &calls);
        let letters = Vec::from_iter(model.text(&model.encode(&reply)).chars());
        let stretches = prop::collection::vec((0..letters.len(), 0..letters.len(), any::<bool>()), 1..6);
        let formats = prop::sample::select(vec![
            ReasoningFormat::Apart,
            ReasoningFormat::Inline,
            ReasoningFormat::Both,
        ]);
        let outcome = runner(60).run(
            &(stretches, formats, any::<bool>(), 1..9usize),
            |(stretches, reasoning, several_calls, size)| {
                let stretch = |&(from, length, is_start): &(usize, usize, bool)| {
                    letters.iter().skip(if is_start { 0 } else { from }).take(length)
                };
                let text = Vec::from_iter(stretches.iter().flat_map(stretch));
                let pieces =
                    Vec::from_iter(text.chunks(size).map(|piece| String::from_iter(piece.iter().copied())));
                let options = ParserOptions { reasoning, several_calls, ..options(opening) };
                prop_assert_eq!(
                    model.parse(pieces.iter().map(String::as_str), &options),
                    model.parse([&*pieces.concat()], &options)
                );
                Ok(())
            },
        );
        outcome.unwrap_or_else(|error| panic!("{}: {error}", model.name));
    }
}

#[test]
fn a_call_that_is_cut_anywhere_is_whole_or_known_to_be_cut() {
    let calls = [("edit".to_owned(), json!({"count": 12, "text": "a}"}))];
    for model in Model::all() {
        let (reply, opening) = written(&model, "", "", &calls);
        let marked = model.text(&model.encode(&reply));
        for (end, _) in marked.char_indices() {
            let read = model.parse([&marked[..end]], &options(opening));
            assert!(
                read.is_in_call || read.calls.is_empty() || read.calls() == calls,
                "{}: {read:?}",
                model.name
            );
        }
    }
}

#[test]
fn the_calls_that_models_really_write_are_understood() {
    let edit = json!({"count": 1, "text": "a\nb"});
    let cases = [
        (
            "Qwen-Qwen2.5-7B-Instruct",
            "<tool_call>{\"arguments\": {\"count\": 1, \"text\": \"a\nb\"}, \"name\": \"edit\"}",
        ),
        (
            "Qwen-Qwen2.5-7B-Instruct",
            r#"<tool_call>{"name":"edit","arguments":"{\"count\":1,\"text\":\"a\\nb\"}"</tool_call>"#,
        ),
        (
            "Qwen3-Coder",
            "<function=edit><parameter=count>1</parameter><parameter=text>a\nb</parameter></function>\n</tool_call>",
        ),
        (
            "meta-llama-Llama-3.2-3B-Instruct",
            r#" {"type": "function", "name": "edit", "parameters": {"count": 1, "text": "a\nb"}}"#,
        ),
        (
            "openai-gpt-oss-120b",
            r#"<|channel|>commentary to=functions.edit <|constrain|>json<|message|>{"count":1,"text":"a\nb"}"#,
        ),
    ];
    for (file, reply) in cases {
        let Some(model) = Model::named(file, true) else { return };
        let lenient = tools().into_iter().map(|tool| Tool { strict: false, ..tool }).collect();
        let read = model.read(reply, &ParserOptions { tools: lenient, ..options(Opening::Free) });
        assert_eq!((&*read.text, read.calls()), ("", vec![("edit".to_owned(), edit.clone())]), "{reply}");
    }
}

#[test]
fn what_only_looks_like_a_call_stays_text() {
    let cases = [
        ("Qwen-Qwen2.5-7B-Instruct", "Write <tool_call> and then {a call}. \n"),
        ("Qwen3-Coder", "Not <function=other> nor <tool_call> alone"),
        ("meta-llama-Llama-3.2-3B-Instruct", r#"{"name": "Ada", "age": 36}"#),
    ];
    for (file, reply) in cases {
        let Some(model) = Model::named(file, false) else { return };
        assert_eq!(
            model.read(reply, &options(Opening::Free)),
            Reply { text: reply.into(), ..Reply::default() }
        );
    }
    let Some(model) = Model::named("Qwen-Qwen3-0.6B", true) else { return };
    let spelled = "<think>a</think><tool_call>{\"name\": \"edit\"}</tool_call>";
    assert_eq!(model.parse([spelled], &options(Opening::Free)).text, spelled);
}

#[test]
fn reasoning_stays_in_the_text_if_asked() {
    let Some(model) = Model::named("Qwen3.5-4B", true) else { return };
    let read = |reasoning| {
        let Reply { reasoning, text, .. } =
            model.read("Hm.\n</think>\n\nYes", &ParserOptions { reasoning, ..options(Opening::Reasoning) });
        [reasoning, text]
    };
    assert_eq!(read(ReasoningFormat::Apart), ["Hm.", "Yes"]);
    assert_eq!(read(ReasoningFormat::Inline), ["", "<think>\nHm.\n</think>\n\nYes"]);
    assert_eq!(read(ReasoningFormat::Both), ["Hm.", "<think>\nHm.\n</think>\n\nYes"]);
}
