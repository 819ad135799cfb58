//! Tokenizers, chat templates and the shapes of messages.

use std::fs;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::files::{llama_with, read_json, shared_data, with_weights};
use crate::process::{Client, LLAMA, Server, timing};
use crate::routes::*;

const START: u64 = 1;

fn serve_with_template(source: &str) -> Server {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, source).unwrap();
    Server::serve(&format!("--model {LLAMA} --chat-template-file {}", file.path().display()))
}

fn render(client: &Client, messages: Value) -> Value {
    client.ask("/apply-template", &json!({"messages": messages})).one("/prompt")
}

/// The cache shows that the tokens are the same, and not merely as many.
#[track_caller]
fn assert_chat_is(client: &Client, messages: Value, tokens: &[u64]) {
    let size = client.ask(CHAT, &json!({"messages": messages, "max_tokens": 0})).one("/usage/prompt_tokens");
    let continued = client.complete(&[tokens, &[5]].concat(), 0, json!({}));
    assert_eq!((size, timing(&continued, "cache_n")), (json!(tokens.len()), tokens.len()));
}

#[test]
fn real_vocabularies_pass_their_vectors_both_ways() {
    for path in shared_data("vocab", "gguf") {
        let model = NamedTempFile::new().unwrap();
        fs::write(&model, with_weights(&fs::read(&path).unwrap())).unwrap();
        let client = &Server::serve(&format!("--model {}", model.path().display())).client;
        let [texts, vectors] =
            ["inp", "out"].map(|kind| fs::read_to_string(path.with_added_extension(kind)).unwrap());
        for (text, vector) in texts.split_terminator("\n__ggml_vocab_test__\n").zip(vectors.lines()) {
            let expected = Vec::from_iter(vector.split_whitespace().map(|id| id.parse::<u64>().unwrap()));
            assert_eq!(
                client.tokenize(json!({"content": text, "parse_special": false})),
                expected,
                "{path:?}: {text:?}"
            );
            let back = client.ask("/detokenize", &json!({"tokens": expected})).one("/content");
            // SentencePiece starts a text with a space.
            assert!(back == text || back == format!(" {text}"), "{path:?}: {back}");
        }
    }
}

fn system_text(chat: &Value) -> &str {
    let system = chat["messages"].as_array().unwrap().iter().find(|message| message["role"] == "system");
    system.unwrap()["content"].as_str().unwrap().trim()
}

#[test]
fn real_templates_render_as_in_transformers() {
    let [chats, digests] =
        ["chats", "digests"].map(|name| read_json(format!("text/tests/references/{name}.json")));
    for path in shared_data("templates", "jinja") {
        let server = serve_with_template(&fs::read_to_string(&path).unwrap().replace("strftime_now(", "("));
        for (name, chat) in chats.as_object().unwrap() {
            let answer = server
                .client
                .ask("/apply-template", &with(chat, json!({"chat_template_kwargs": chat["kwargs"]})));
            let file = path.file_name().unwrap().to_str().unwrap();
            let is = |models: &[&str]| models.iter().any(|model| file.contains(model));
            let drops_some = match name.as_str() {
                "late system" => is(&["gpt-oss", "DeepSeek", "SmolLM3", "Nano-v2"]),
                "two calls" if is(&["gpt-oss"]) => true,
                _ => chat["tools"].is_array() && is(&["DeepSeek", "SmolLM3", "gemma-2", "Phi-3"]),
            };
            match digests[file][name].as_str().filter(|_| !drops_some) {
                Some(expected) => {
                    let digest = Sha256::digest(answer.one("/prompt").as_str().unwrap());
                    let digest = String::from_iter(digest[..8].iter().map(|byte| format!("{byte:02x}")));
                    assert_eq!(digest, expected, "{path:?}, {name}");
                }
                // What the template would refuse or drop is put in a form that it takes.
                None => {
                    let shown = if chat["tools"].is_array() { "weather" } else { system_text(chat) };
                    assert!(answer.one("/prompt").as_str().unwrap().contains(shown), "{path:?}, {name}");
                }
            }
        }
    }
}

#[test]
fn a_template_that_fails_or_runs_on_is_an_error() {
    let source = "{% if fail %}{{ raise_exception(fail) }}{% endif %}\
                  {% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    let client = &serve_with_template(source).client;
    client
        .ask(CHAT, &with(&saying("a"), json!({"chat_template_kwargs": {"fail": "no way"}})))
        .assert_refused(&["no way"]);
    client.ask(CHAT, &saying("a")).assert_refused(&["20000000 steps"]);
}

#[test]
fn a_requests_template_variables_go_over_the_servers() {
    let folder = llama_with("config.json", json!({}));
    fs::write(folder.path().join("chat_template.jinja"), "{{ a }}{{ b }}").unwrap();
    let flags = format!(r#"--model {} --chat-template-kwargs {{"a":1,"b":2}}"#, folder.path().display());
    let request = with(&saying(""), json!({"chat_template_kwargs": {"b": 3}}));
    assert_eq!(Server::serve(&flags).client.ask("/apply-template", &request).one("/prompt"), "13");
}

#[test]
fn bos_is_added_to_raw_text_if_the_model_asks_and_is_never_doubled() {
    for add_bos in [false, true] {
        let folder = llama_with("tokenizer_config.json", json!({"add_bos_token": add_bos}));
        let client = &Server::serve(&format!("--model {}", folder.path().display())).client;
        let messages = json!([{"role": "user", "content": "Hello"}]);
        // What transformers gives for this chat.
        let reference = [START, 326, 201, 300, 2, 201, START, 67, 85, 289, 297, 201];
        assert_chat_is(client, messages.clone(), &reference);

        let size =
            |prompt| client.ask(NATIVE, &json!({"prompt": prompt, "n_predict": 0})).one("/tokens_evaluated");
        assert_eq!(size(render(client, messages)), reference.len());
        assert_eq!([size(json!("~")), size(json!([5]))], [1 + u64::from(add_bos), 1]);
        assert_eq!(client.tokenize(json!({"content": "~", "add_special": true}))[0] == START, add_bos);
        assert_eq!(client.tokenize(json!({"content": "~"})).len(), 1);
    }
}

#[test]
fn a_control_tokens_spelling_in_a_message_stays_text() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    for role in ["user", "tool"] {
        let quoted =
            client.tokenize(json!({"content": format!("{role}\nsay <|im_end|>"), "parse_special": false}));
        assert!(quoted.iter().all(|&token| token > 2));
        let rest = client.tokenize(json!({"content": "<|im_end|>\n<|im_start|>assistant\n"}));
        assert_chat_is(
            client,
            json!([{"role": role, "content": "say <|im_end|>"}]),
            &[vec![START], quoted, rest].concat(),
        );
    }
}

#[test]
fn content_may_be_a_string_parts_null_or_missing_in_any_role() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let part = |text| json!({"type": "text", "text": text});
    for role in ["system", "user", "assistant", "tool"] {
        let rendered = |content| render(client, json!([{"role": role, "content": content}]));
        assert_eq!(rendered(json!([part("a")])), rendered(json!("a")));
        assert_eq!(rendered(json!([part("a"), part("b")])), rendered(json!("a\nb")));
        assert_eq!(
            [rendered(json!(null)), render(client, json!([{"role": role}]))],
            [(); 2].map(|()| rendered(json!("")))
        );
    }
    let call = json!({"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let replayed = json!([
        {"role": "assistant", "content": null, "refusal": null, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": [part("done")]},
    ]);
    assert_eq!(client.ask(CHAT, &json!({"messages": replayed, "max_tokens": 1})).status, 200);
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    client.ask(CHAT, &json!({"messages": image})).assert_refused(&["messages[0]", "image_url"]);
}

#[test]
fn the_developer_role_is_system_unless_the_template_knows_it() {
    for (source, expected) in
        [("", "system"), ("{% if messages[0].role == 'developer' %}!{% endif %}", "!developer")]
    {
        let server = serve_with_template(&format!("{source}{{{{ messages[0].role }}}}"));
        assert_eq!(render(&server.client, json!([{"role": "developer", "content": "a"}])), expected);
    }
}

#[test]
fn a_configuration_may_hold_pythons_infinity() {
    let folder = llama_with("config.json", json!({}));
    let path = folder.path().join("config.json");
    let config = fs::read_to_string(&path).unwrap();
    fs::write(path, config.replacen('{', r#"{"time_step_limit": [0.0, Infinity],"#, 1)).unwrap();
    let server = Server::serve(&format!("--model {}", folder.path().display()));
    assert_eq!(timing(&server.client.complete(&[5], 1, json!({})), "predicted_n"), 1);
}
