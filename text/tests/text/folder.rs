use std::fs;

use reprise_text::{Chat, ChatTemplate, Error, TextSpec, Tokenizer};
use serde_json::{Value, json};

use crate::support::*;

/// The fixtures' tokenizer in a folder with `files`.
fn spec_with(files: &[(&str, String)]) -> Result<TextSpec, Error> {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture("llama/tokenizer.json"), folder.path().join("tokenizer.json")).unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    TextSpec::from_folder(folder.path())
}

fn edited_tokenizer(edit: impl FnOnce(&mut Value)) -> TextSpec {
    let mut config = read_json(&fixture("llama/tokenizer.json"));
    edit(&mut config);
    spec_with(&[("tokenizer.json", config.to_string())]).unwrap()
}

#[test]
fn a_spec_survives_json() {
    let spec = llama_spec();
    assert_eq!(serde_json::from_str::<TextSpec>(&serde_json::to_string(&spec).unwrap()).unwrap(), spec);
}

#[test]
fn end_tokens_are_the_declared_and_the_well_known() {
    let spec = spec_with(&[
        ("generation_config.json", json!({"eos_token_id": [40, 30]}).to_string()),
        ("config.json", json!({"eos_token_id": 50, "text_config": {"eos_token_id": 60}}).to_string()),
        ("special_tokens_map.json", json!({"eos_token": {"content": "<|im_start|>"}}).to_string()),
    ]);
    assert_eq!(spec.unwrap().end_tokens, [END_OF_TEXT, START, END, 30, 40, 50, 60]);
}

#[test]
fn bos_is_added_to_raw_prompts_once_and_to_chats_never() {
    let config =
        json!({"add_bos_token": true, "bos_token": "<|im_start|>", "chat_template": "{{ eos_token }}!"});
    let by_config = spec_with(&[("tokenizer_config.json", config.to_string())]).unwrap();
    let by_post_processor = edited_tokenizer(|config| {
        let sequence = |id| json!({"Sequence": {"id": id, "type_id": 0}});
        config["post_processor"] = json!({
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "bos", "type_id": 0}}, sequence("A")],
            "pair": [sequence("A"), sequence("B")],
            "special_tokens": {"bos": {"id": "bos", "ids": [START], "tokens": ["<|im_start|>"]}},
        });
    });
    for spec in [by_config, by_post_processor] {
        let tokenizer = Tokenizer::new(&spec).unwrap();
        assert_eq!(tokenizer.encode("<|im_end|>", true).unwrap(), [START, END]);
        assert_eq!(tokenizer.encode("<|im_start|><|im_end|>", true).unwrap(), [START, END]);
        assert_eq!(tokenizer.encode("<|im_end|>", false).unwrap(), [END]);
        assert_eq!(template("{{ eos_token }}").encode(&tokenizer, &Chat::default()).unwrap(), [END]);
    }
}

#[test]
fn added_tokens_keep_their_attributes() {
    let spec = edited_tokenizer(|config| {
        config["normalizer"] = json!({"type": "Lowercase"});
        config["truncation"] =
            json!({"max_length": 1, "strategy": "LongestFirst", "stride": 0, "direction": "Right"});
        for (id, attribute) in (357..).zip(["lstrip", "rstrip", "single_word", "normalized", "special"]) {
            let mut token = config["added_tokens"][0].clone();
            (token["id"], token["content"], token["special"]) = (id.into(), attribute.into(), false.into());
            token[attribute] = true.into();
            config["added_tokens"].as_array_mut().unwrap().push(token);
        }
    });
    let tokenizer = Tokenizer::new(&spec).unwrap();
    let encode = |text| tokenizer.encode(text, false).unwrap();
    assert_eq!(encode(" \nlstriprstrip \nNORMALIZEDspecial"), [357, 358, 360, 361]);
    assert!(encode("a single_word").contains(&359) && !encode("a single_words").contains(&359));
    let plain = tokenizer.encode_plain("lstripspecial").unwrap();
    assert!(plain.contains(&357) && !plain.contains(&361));
}

#[test]
fn tokens_give_their_exact_bytes() {
    let tokenizer = Tokenizer::new(&llama_spec()).unwrap();
    let bytes = |text| tokenizer.encode(text, false).unwrap().into_iter().map(|id| tokenizer.token_bytes(id));
    assert!(bytes(" the日").eq([&b" the"[..], &[0xe6], &[0x97], &[0xa5]]));
    let latin1: String = ('\0'..='\u{100}').collect();
    assert_eq!(decode(&tokenizer, &tokenizer.encode(&latin1, false).unwrap()), latin1);
    assert_eq!((tokenizer.token_bytes(357), tokenizer.is_control(357)), (&[][..], false));
}

#[test]
fn sentence_pieces_are_the_librarys_whether_or_not_they_cross_words() {
    for last_merge in ["a a", "a ▁"] {
        let merges = ["▁ ▁", last_merge, "▁ a"];
        let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
        let pieces = ["▁", "a"].iter().chain(&merges).map(|merge| merge.replace(' ', "")).chain(bytes);
        let config = json!({
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
            "model": {"vocab": pieces.zip(0..).collect::<Value>(), "merges": merges, "byte_fallback": true},
        });
        let ours = Tokenizer::new(&spec_with(&[("tokenizer.json", config.to_string())]).unwrap()).unwrap();
        let library = tokenizers::from_str(&config.to_string()).unwrap();
        let text = "a aa   a é  ";
        let ids = ours.encode(text, false).unwrap();
        assert_eq!(ids, library.encode(text, &Default::default()).wait().unwrap()[0].ids());
        assert_eq!(decode(&ours, &ids), format!(" {text}"));
    }
}

#[test]
fn named_templates_are_chosen_by_the_presence_of_tools() {
    let templates = json!([
        {"name": "tool_use", "template": "\n{% macro f() %}tools{% endmacro %}{{ f() }}\n  "},
        {"name": "default", "template": "plain\n"},
    ]);
    let spec =
        spec_with(&[("tokenizer_config.json", json!({"chat_template": templates}).to_string())]).unwrap();
    let template = ChatTemplate::new(&spec).unwrap().unwrap();
    assert_eq!(template.render(&Chat::default()).unwrap(), "plain");
    assert_eq!(template.render(&Chat { tools: Some(json!([1])), ..Chat::default() }).unwrap(), "\ntools\n  ");
}

#[test]
fn a_template_file_wins_and_may_come_from_windows() {
    let spec = spec_with(&[
        (
            "tokenizer_config.json",
            format!("\u{feff}{}\r\n", json!({"chat_template": "old", "bos_token": "B"})),
        ),
        ("chat_template.jinja", "\u{feff}{% if true %}\r\n{{ bos_token }}\r\n{% endif %}\r\n".to_owned()),
    ]);
    assert_eq!(ChatTemplate::new(&spec.unwrap()).unwrap().unwrap().render(&Chat::default()).unwrap(), "B\n");
}

#[test]
fn a_missing_or_broken_file_is_named() {
    assert_fails(TextSpec::from_folder(&fixture("llama-gguf")), "tokenizer.json: no such file");
    assert_fails(spec_with(&[("tokenizer_config.json", "{".to_owned())]), "tokenizer_config.json: EOF");
    assert_fails(spec_with(&[("tokenizer.json", "[]".to_owned())]), "tokenizer.json: invalid type");
    assert_fails(Tokenizer::new(&spec_with(&[("tokenizer.json", "{}".to_owned())]).unwrap()), "model");
}
