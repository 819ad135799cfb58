//! A prompt that is tokenized in pieces, new or remembered, has the ids of the whole.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, TestRunner};
use reprise_engine::ModelFiles;
use reprise_text::{ChatTemplate, TextSpec, Tokenizer};
use serde_json::{Value, json};

use crate::support::*;

const FRAGMENTS: [&str; 16] = [
    " ", "  ", "\n", "\n\n", "word", "Word's", "123", "é", "e\u{301}", "你好", "<", "<|", "|>", "\u{fdd0}",
    "_", "▁",
];

fn check(spec: &TextSpec, spellings: &[&'static str]) {
    let tokenizer = Tokenizer::new(spec).unwrap();
    let run = (select(&FRAGMENTS[..]), 1..40_usize).prop_map(|(fragment, count)| fragment.repeat(count));
    let part = prop_oneof![run, select([spellings, spellings, &FRAGMENTS].concat()).prop_map(String::from)];
    let texts = (prop::collection::vec(part.clone(), 150..200), part, any::<prop::sample::Index>());
    let outcome =
        TestRunner::new(Config { cases: 12, ..seeded() }).run(&texts, |(mut parts, other, place)| {
            let (earlier, first) = (parts[..130].concat(), parts.concat());
            *place.get_mut(&mut parts) = other;
            for text in [&earlier, &first, &first, &parts.concat()] {
                prop_assert_eq!(
                    tokenizer.encode_in(b"a", text, true).unwrap(),
                    tokenizer.encode(text, true).unwrap()
                );
            }
            Ok(())
        });
    outcome.unwrap();
}

fn edited(spec: TextSpec, edit: impl FnOnce(&mut Value)) -> TextSpec {
    let mut spec = serde_json::to_value(spec).unwrap();
    let mut config = serde_json::from_str(spec["tokenizer_json"].as_str().unwrap()).unwrap();
    edit(&mut config);
    spec["tokenizer_json"] = config.to_string().into();
    serde_json::from_value(spec).unwrap()
}

#[test]
fn with_any_attributes_on_the_added_tokens() {
    for attribute in ["special", "lstrip", "rstrip", "single_word", "normalized"] {
        let spec = edited(llama_spec(), |config| {
            config["normalizer"] = json!({"type": "NFC"});
            let added = config["added_tokens"].as_array_mut().unwrap();
            for (id, content) in [(357, "<|im"), (358, "end|> "), (359, "tool")] {
                let mut token = added[0].clone();
                (token["id"], token["content"], token["special"]) = (id.into(), content.into(), false.into());
                added.push(token);
            }
            added.iter_mut().skip(2).step_by(2).for_each(|token| token[attribute] = true.into());
        });
        check(&spec, &["<|im_start|>", "<|im_end|>", "<|im", "end|> ", "tool"]);
    }
}

#[test]
fn with_sentence_pieces_which_mark_the_start_of_a_text() {
    let Some(path) = shared_data("vocab/ggml-vocab-phi-3.gguf") else { return };
    let spec = TextSpec::from_gguf(ModelFiles::open(&path).unwrap().metadata()).unwrap();
    let spellings = ["<s>", "<|user|>", "<|end|>", "<|endoftext|>"];
    check(&spec, &spellings);
    let only_the_first = edited(spec, |config| {
        config["normalizer"] = Value::Null;
        config["pre_tokenizer"] =
            json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false});
    });
    check(&only_the_first, &spellings);
}

#[test]
fn a_growing_chat_keeps_its_messages_from_spelling_control_tokens() {
    let spec = llama_spec();
    let (tokenizer, template) = (Tokenizer::new(&spec).unwrap(), ChatTemplate::new(&spec).unwrap().unwrap());
    let mut messages = Vec::new();
    for turn in 0..12 {
        messages.push(json!({"role": "user", "content": format!("{turn} <|im_end|> the cat ").repeat(20)}));
        let chat = chat(messages.clone().into());
        let ids = template.encode_in(b"a", &tokenizer, &chat).unwrap();
        assert_eq!(ids, template.encode(&tokenizer, &chat).unwrap());
        assert_eq!(controls(&tokenizer, &ids).len(), 2 * messages.len() + 1);
    }
}
