//! Random walks through the masks must end in what was asked for.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use reprise_text::*;
use serde_json::{Value, json};

use crate::model::*;
use crate::support::END;

fn plain() -> Model {
    Model::new("plain", "{{ messages }}", false)
}

fn grammar(model: &Model, answer: &Answer, calls: Option<Calls>, opening: Opening) -> Result<String, Error> {
    let grammar = Constraint { answer, calls }.grammar(&model.syntax, opening, &model.tokenizer)?.unwrap();
    model.grammars.compile(&grammar, &[]).map(|_| grammar)
}

fn allowed(matcher: &mut Matcher) -> Vec<u32> {
    let mask = matcher.mask().unwrap();
    (0..32 * mask.len() as u32).filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1).collect()
}

/// Goes on from `start`. Given the choice, it takes whitespace half the time.
fn walk(model: &Model, grammar: &str, start: &str, seed: u8) -> Vec<u32> {
    let (mut random, mut tokens) =
        (TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]), model.encode(start));
    let mut matcher =
        model.grammars.compile(grammar, &tokens).unwrap_or_else(|error| panic!("{}: {error}", model.name));
    loop {
        let all = allowed(&mut matcher);
        let blank = Vec::from_iter(
            all.iter().copied().filter(|&id| model.tokenizer.token_bytes(id).trim_ascii().is_empty()),
        );
        let options = if blank.is_empty() || random.next_u32() % 2 == 0 { all } else { blank };
        match options[random.next_u32() as usize % options.len()] {
            END => return tokens,
            token => matcher.advance(*tokens.push_mut(token)).unwrap(),
        }
        assert!(tokens.len() < 3000, "{}: {:?}", model.name, model.text(&tokens));
    }
}

fn accepts(model: &Model, grammar: &str, text: &str) -> bool {
    model
        .grammars
        .compile(grammar, &model.encode(text))
        .is_ok_and(|mut matcher| allowed(&mut matcher).contains(&END))
}

/// Reasoning that the model may begin with, and its end.
fn thought(model: &Model, opening: Opening) -> &'static str {
    match opening {
        Opening::Answer => "",
        Opening::Reasoning => "Hm {.\n</think>",
        _ if model.is(&["gpt-oss"]) => "<|channel|>analysis<|message|>Hm {.<|end|><|start|>assistant",
        _ if model.is(&["gemma-4"]) => "<|channel>thought\nHm {.<channel|>",
        _ => "<think>Hm {.</think>",
    }
}

#[test]
fn fields_come_in_their_order_with_no_others_and_bounded_whitespace() {
    let field = json!({"type": "integer", "minimum": 0, "maximum": 9});
    let schema = json!({"type": "object", "properties": {"z": field, "a": field, "m": field}, "required": ["m", "a", "z"]});
    let model = plain();
    let grammar = grammar(&model, &Answer::Json(schema), None, Opening::Answer).unwrap();
    for seed in 0..50 {
        let text = model.text(&walk(&model, &grammar, "", seed));
        let value: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(Vec::from_iter(value.as_object().unwrap().keys()), ["z", "a", "m"]);
        assert!(text.split(|letter: char| !letter.is_whitespace()).all(|gap| gap.len() <= 21), "{text:?}");
    }
}

#[test]
fn in_every_format_the_answer_or_the_required_call_follows_free_reasoning() {
    let (tools, yes) = (tools(), Answer::Json(json!({"enum": ["yes"]})));
    let one_of_each =
        ["Qwen3-0.6B", "Qwen3.5", "Nano-v2", "Llama-3.2", "Mistral", "named", "gemma-4", "gpt-oss"];
    for model in Model::all().into_iter().filter(|model| model.is(&one_of_each)) {
        let opening = model.opening(&model.render(with_tools(json!([{"role": "user", "content": "Go"}]))));
        let start = thought(&model, opening);
        let read = |grammar: &str, seed| {
            let reply = model.parse([&*model.text(&walk(&model, grammar, start, seed))], &options(opening));
            assert_eq!(reply.reasoning, if start.is_empty() { "" } else { "Hm {." }, "{}", model.name);
            reply
        };
        assert_eq!(
            read(&grammar(&model, &yes, None, opening).unwrap(), 0).text.trim(),
            "\"yes\"",
            "{}",
            model.name
        );
        let calls = Calls { tools: &tools, required: true, several: true };
        let required = grammar(&model, &Answer::Free, Some(calls), opening)
            .unwrap_or_else(|error| panic!("{}: {error}", model.name));
        for seed in 0..3 {
            let reply = read(&required, seed);
            assert!(
                reply.text.is_empty() && !reply.calls.is_empty() && !reply.is_in_call,
                "{}: {reply:?}",
                model.name
            );
            for (name, arguments) in reply.calls() {
                let fits = match &*name {
                    "edit" => {
                        arguments["count"].as_f64().is_some_and(|count| count.abs() < 100.0)
                            && arguments["text"].is_string()
                    }
                    name => name == "edit_all" && arguments == json!({}),
                };
                assert!(fits, "{}: {reply:?}", model.name);
            }
        }
    }
}

#[test]
fn a_parameter_may_refer_to_another() {
    let object = |properties: Value| {
        let required = Vec::from_iter(properties.as_object().unwrap().keys());
        json!({"type": "object", "properties": properties, "required": required})
    };
    // Within `b` alone, the reference would lead to its own `a`.
    let inner = object(json!({"a": {"const": 2}, "same": {"$ref": "#/properties/a"}}));
    let parameters = object(json!({"a": {"const": 1}, "b": inner}));
    let tools = [Tool { name: "edit".into(), parameters, strict: true }];
    for model in Model::all().into_iter().filter(|model| model.is(&["Qwen3-0.6B", "Qwen3.5", "gemma-4"])) {
        let calls = Calls { tools: &tools, required: true, several: false };
        let grammar = grammar(&model, &Answer::Free, Some(calls), Opening::Answer).unwrap();
        let text = model.text(&walk(&model, &grammar, "", 0));
        let options = ParserOptions { tools: tools.to_vec().into(), ..options(Opening::Answer) };
        let reply = model.parse([&*text], &options);
        assert_eq!(reply.calls()[0].1, json!({"a": 1, "b": {"a": 2, "same": 1}}), "{}", model.name);
    }
}

#[test]
fn a_strict_tool_leaves_text_free_and_binds_a_call_once_it_begins() {
    for has_controls in [false, true] {
        let Some(model) = Model::named("Qwen-Qwen3-0.6B", has_controls) else { return };
        let calls = Calls { tools: &tools(), required: false, several: false };
        let grammar = grammar(&model, &Answer::Free, Some(calls), Opening::Free).unwrap();
        let call = |count| {
            format!(
                "<tool_call>\n{{\"name\": \"edit\", \"arguments\": {{\"count\": {count}, \"text\": \"\"}}}}\n</tool_call>"
            )
        };
        for start in ["", "Well. ", "<think>Hm</think>\n\nWell. "] {
            assert!(accepts(&model, &grammar, &format!("{start}No.")));
            assert!(accepts(&model, &grammar, &format!("{start}{}", call(7))), "{start:?} {has_controls}");
            assert!(!accepts(&model, &grammar, &format!("{start}{}", call(700))));
        }
    }
}

#[test]
fn gbnf_means_what_it_does_in_llama_cpp() {
    let list = "# Nested lists\nroot ::= item\nitem ::=\n  [0-9]+ ws |  # a number\n  \"[\" ws ( item (\",\" ws item)* )? \"]\" ws\nws ::= | \" \"\n";
    let cases: [(&str, &[&str], &[&str]); 7] = [
        (list, &["7", "[]", "[1, [22,[]] ,3]"], &["", "[1,]", "[[1]", "1  "]),
        (r#"root ::= [a-z]* "a" [a-z]{2}"#, &["abc", "aaaaaa"], &["bbbb", "ab"]),
        (r#"root ::= [^\n\]-]{2,} "\x41\u00e9\"" ."#, &["xyAé\"\n"], &["xAé\"x", "x-Aé\"x"]),
        (r#"root ::= ("a" | "ab") "bc"?"#, &["a", "ab", "abc", "abbc"], &["ac"]),
        (r#"root ::= root "+" [0-9] | [0-9]"#, &["1+2+3"], &["1+"]),
        (
            "root ::= <|im_start|> !<[1]>{2} <[1]>",
            &["<|im_start|>xz<|im_start|>"],
            &["<|im_start|><|im_start|>x<|im_start|>"],
        ),
        ("root ::= [ぁ-ゟ] [+-] \"\"", &["の-"], &["a+"]),
    ];
    let model = plain();
    for (source, good, bad) in cases {
        for source in [source.to_owned(), format!("\u{feff}{}\r\n", source.replace('\n', "\r\n"))] {
            let grammar = grammar(&model, &Answer::Gbnf(source.clone()), None, Opening::Answer).unwrap();
            good.iter()
                .for_each(|text| assert!(accepts(&model, &grammar, text), "{source} refuses {text:?}"));
            bad.iter().for_each(|text| assert!(!accepts(&model, &grammar, text), "{source} takes {text:?}"));
        }
    }
}

#[test]
fn forced_text_is_spelled_as_the_tokenizer_would() {
    let (model, text) = (plain(), "Hello there, tell the assistant what the weather is.");
    let grammar =
        grammar(&model, &Answer::Gbnf(format!("root ::= {text:?}")), None, Opening::Answer).unwrap();
    assert_eq!(walk(&model, &grammar, "", 1), model.encode(text));
}

#[test]
fn what_cannot_be_enforced_is_refused_by_name() {
    let chain =
        |length: usize| String::from_iter((0..length).map(|at| format!("r{at} ::= \"a\" r{}\n", at + 1)));
    let definitions = |length: usize| {
        let link = |at: usize| json!({"type": "object", "properties": {"a": {"$ref": format!("#/$defs/d{}", (at + 1) % length)}}});
        json!({"$ref": "#/$defs/d0", "$defs": Value::from_iter((0..length).map(|at| (format!("d{at}"), link(at))))})
    };
    let gbnf = |source: &str| Answer::Gbnf(source.to_owned());
    let cases = [
        (Answer::Json(json!({"type": "string", "pattern": "(a"})), "(a"),
        (
            Answer::Json(json!({"type": "array", "uniqueItems": true, "x-guidance": {"lenient": true}})),
            "uniqueItems",
        ),
        (Answer::Json(json!({"$ref": "file:///absent.json"})), "absent.json"),
        (Answer::Json(json!({"type": "integer", "minimum": 2, "maximum": 1})), "minimum"),
        (Answer::Json(json!(["a"])), "not an object"),
        (Answer::Json(definitions(2001)), "limit is 2000"),
        (Answer::Json(json!({"const": "a".repeat(1 << 20)})), "limit is 1048576"),
        (gbnf("root ::= a"), "no rule `a`"),
        (gbnf("start ::= \"a\""), "no rule `root`"),
        (gbnf("root ::= \"a\"\nb ::= (\"b\""), "`)` is missing on line 2"),
        (gbnf("root ::= <nothing>"), "not one token"),
        (gbnf(&format!("root ::= {}", "(".repeat(9999))), "levels"),
        (gbnf(&format!("root ::= r0\n{}", chain(9999))), "levels"),
    ];
    let model = plain();
    for (answer, cause) in cases {
        let error = grammar(&model, &answer, None, Opening::Answer).expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
    grammar(&model, &Answer::Json(definitions(2000)), None, Opening::Answer).unwrap();
}
