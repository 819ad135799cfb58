//! Renderings against transformers' (see `references/make_digests.py`).

use std::path::{Path, PathBuf};

use reprise_text::{Chat, ChatTemplate, Tokenizer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

fn reference(name: &str) -> PathBuf {
    repository().join("text/tests/references").join(name)
}

fn load(path: &Path) -> ChatTemplate {
    template(&std::fs::read_to_string(path).unwrap().replace("strftime_now(", "("))
}

fn digest(text: &str) -> String {
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

fn differences(path: &Path) -> Vec<String> {
    let file = path.file_name().unwrap().to_str().unwrap();
    let digests = read_json(&reference("digests.json"));
    let (template, tokenizer) = (load(path), Tokenizer::new(&llama_spec()).unwrap());
    let mut differences = Vec::new();
    for (name, case) in read_json(&reference("chats.json")).as_object().unwrap() {
        let chat = Chat {
            tools: case.get("tools").cloned(),
            add_generation_prompt: case["add_generation_prompt"] != false,
            kwargs: case["kwargs"].as_object().cloned().unwrap_or_default(),
            ..chat(case["messages"].clone())
        };
        let prompt = template.render(&chat);
        if prompt.as_deref().ok().map(digest).as_deref() != digests[file][name].as_str() {
            differences.push(format!("{file}, {name}: {prompt:?}"));
        }
        if let Ok(prompt) = prompt {
            assert_eq!(
                template.encode(&tokenizer, &chat).unwrap(),
                tokenizer.encode(&prompt, false).unwrap()
            );
        }
    }
    differences
}

#[test]
fn real_templates_render_as_in_transformers() {
    let Some(folder) = shared_data("templates") else { return };
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let differences: Vec<_> = files.flat_map(|path| differences(&path)).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn the_corners_of_jinja_render_as_in_transformers() {
    assert_eq!(differences(&reference("dialect.jinja")), [""; 0]);
}

#[test]
fn real_templates_take_a_long_chat_and_keep_its_spellings_as_text() {
    let Some(folder) = shared_data("templates") else { return };
    let tokenizer = Tokenizer::new(&llama_spec()).unwrap();
    let roles = ["user", "assistant"].into_iter().cycle().take(201);
    let messages: Value =
        roles.map(|role| json!({"role": role, "content": "<|endoftext|> <|end/thinkoftext|>"})).collect();
    let chat = Chat { tools: Some(json!([])), ..chat(messages) };
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let ids = load(&path).encode(&tokenizer, &chat).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        assert!(!ids.contains(&END_OF_TEXT), "{path:?}");
    }
}

#[test]
fn todays_date_is_available() {
    let today = || jiff::ZonedDateTime::now().date().to_string();
    let before = today();
    let rendered = template("{{ strftime_now('%Y-%m-%d') }}").render(&Chat::default()).unwrap();
    assert!([before, today()].contains(&rendered));
}

#[test]
fn a_failing_template_is_an_error() {
    assert_fails(
        template("{{ raise_exception('Roles must alternate') }}").render(&Chat::default()),
        "must alternate",
    );
    let mut spec = llama_spec();
    spec.chat_template = Some("\n{% if %}".into());
    assert_fails(ChatTemplate::new(&spec), "chat template:2");
    spec.chat_template = None;
    assert!(ChatTemplate::new(&spec).unwrap().is_none());
}

#[test]
fn an_endless_template_runs_out_of_fuel() {
    let endless = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}";
    assert_fails(template(endless).render(&Chat::default()), "limit of");
}
