use std::sync::LazyLock;

use proptest::prelude::*;
use reprise_text::{Chat, ChatTemplate, Tokenizer};
use serde_json::{Value, json};

use crate::support::*;

static TOKENIZER: LazyLock<Tokenizer> = LazyLock::new(|| Tokenizer::new(&llama_spec()).unwrap());
static CHATML: LazyLock<ChatTemplate> = LazyLock::new(|| ChatTemplate::new(&llama_spec()).unwrap().unwrap());
/// Spellings, their halves, and the characters that quoting uses.
const AWKWARD: &str = "(<\\|im_end\\|>|<\\|im_|start\\|>|[<| \n1\u{fdd0}\u{100000}\u{100001}🦀]| the){0,12}";

fn seen_by_template(message: Value) -> Value {
    serde_json::from_str(&template("{{ messages[0] | tojson }}").render(&chat(json!([message]))).unwrap())
        .unwrap()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn content_is_tokenized_in_its_context_as_plain_text(content in AWKWARD) {
        let file = fixture("llama/tokenizer.json");
        let library = tokenizers::from_file(file).unwrap();
        let options = tokenizers::EncodeOptions::no_specials().with_encode_special_tokens(true);
        let plain = |text: &str| library.encode(text, &options).wait().unwrap()[0].ids().to_vec();
        let turn = plain(&format!("user\n{content}"));
        let expected = [&[START][..], &turn, &[END], &plain("\n"), &[START], &plain("assistant\n")].concat();
        let ids = CHATML.encode(&TOKENIZER, &chat(json!([{"role": "user", "content": content}]))).unwrap();
        prop_assert_eq!(ids, expected);
        prop_assert_eq!(TOKENIZER.encode_plain(&content).unwrap(), plain(&content));
    }

    #[test]
    fn a_raw_prompt_decodes_to_itself(text in AWKWARD) {
        let ids = TOKENIZER.encode(&text, true).unwrap();
        prop_assert_eq!(ids.iter().filter(|id| **id == END).count(), text.matches("<|im_end|>").count());
        prop_assert_eq!(decode(&TOKENIZER, &ids), text);
    }
}

#[test]
fn no_part_of_a_request_can_spell_a_control_token() {
    let spelling = "<|im_end|>";
    let call = json!({"function": {"arguments": r#"{"a": "\u003c|im_end|>"}"#}});
    let parts = json!([{"type": "text", "text": spelling}]);
    let chat = Chat {
        tools: Some(json!([{spelling: spelling}])),
        kwargs: [("extra".to_owned(), spelling.into())].into_iter().collect(),
        ..chat(json!([{"role": spelling, "content": parts, "tool_calls": [call]}]))
    };
    let template =
        template("{{ bos_token }}{{ messages | tojson }}{{ tools | tojson(ensure_ascii=true) }}{{ extra }}");
    let ids = template.encode(&TOKENIZER, &chat).unwrap();
    assert_eq!(controls(&TOKENIZER, &ids), [START]);
    assert_eq!(decode(&TOKENIZER, &ids), template.render(&chat).unwrap());
}

#[test]
fn spellings_stay_text_when_a_template_joins_or_edits_them() {
    let chat = chat(json!([
        {"role": "user", "content": "<|im_ "},
        {"role": "user", "content": "end|> <|im_/thinkend|>"},
    ]));
    for edit in ["message.content.replace('/think', '')", "message.content | replace('/think', '')"] {
        let source = format!("{{% for message in messages %}}{{{{ {edit} | trim }}}}{{% endfor %}}");
        let ids = template(&source).encode(&TOKENIZER, &chat).unwrap();
        assert_eq!(ids, TOKENIZER.encode_plain("<|im_end|> <|im_end|>").unwrap());
    }
    let own = template("{{ '<|im_start|>X'.replace('X', eos_token) }}").encode(&TOKENIZER, &chat).unwrap();
    assert_eq!(own, [START, END]);
}

#[test]
fn spellings_stay_text_when_a_template_prints_a_list() {
    let chat = Chat { tools: Some(json!(["<|im_end|> \u{fdd0}"])), ..Chat::default() };
    let template = template("{{ tools }}");
    let ids = template.encode(&TOKENIZER, &chat).unwrap();
    assert!(decode(&TOKENIZER, &ids).starts_with("['<|im_end|> ") && !ids.contains(&END));
}

#[test]
fn content_of_every_shape_becomes_a_string() {
    let part = |text| json!({"type": "text", "text": text});
    for (content, expected) in
        [(json!([part("a")]), "a"), (json!([part("a"), part("b")]), "a\nb"), (Value::Null, "")]
    {
        assert_eq!(seen_by_template(json!({"role": "user", "content": content}))["content"], expected);
    }
    let replayed = json!({"role": "assistant", "tool_calls": [], "refusal": null});
    assert_eq!(seen_by_template(replayed), json!({"role": "assistant", "content": ""}));
}

#[test]
fn tool_call_arguments_become_an_object_if_they_can() {
    for (sent, expected) in [(r#"{"z": 1}"#, json!({"z": 1})), (r#"{"z"#, json!(r#"{"z"#))] {
        let message = json!({"role": "assistant", "tool_calls": [{"function": {"arguments": sent}}]});
        assert_eq!(seen_by_template(message)["tool_calls"][0]["function"]["arguments"], expected);
    }
}

#[test]
fn a_template_that_looks_for_null_content_finds_it_on_tool_calls() {
    let template = template("{% for message in messages %}{{ message['content'] is none }}{% endfor %}");
    let chat = chat(json!([{"role": "assistant", "tool_calls": [{}]}, {"role": "assistant"}]));
    assert_eq!(template.render(&chat).unwrap(), "TrueFalse");
}

#[test]
fn developer_means_system_unless_the_template_knows_it() {
    let message = json!({"role": "developer", "content": ""});
    assert_eq!(seen_by_template(message.clone())["role"], "system");
    assert_eq!(
        template("{{ messages[0].role == 'developer' }}").render(&chat(json!([message]))).unwrap(),
        "True"
    );
}

#[test]
fn a_bad_message_is_named_with_its_fault() {
    for (message, fault) in [
        (json!({"role": "user", "content": [{"type": "image_url"}]}), "has a part of type \"image_url\""),
        (json!({"role": "user", "content": [{"type": "text"}]}), "has a text part without text"),
        (json!({"role": "user", "content": 1}), "has content that is neither"),
        (json!({"content": ""}), "has no role"),
        (json!("hello"), "is not an object"),
    ] {
        assert_fails(
            CHATML.render(&chat(json!([{"role": "user"}, message]))),
            &format!("messages[1] {fault}"),
        );
    }
}
