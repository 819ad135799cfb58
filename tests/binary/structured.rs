//! Replies that a schema or a grammar holds to its form.

use serde_json::{Value, json};

use crate::agents::{CHAT, MESSAGES, RESPONSES};
use crate::files::{llama_with, read_json};
use crate::fleet::{Fleet, VAST, token_ids};
use crate::process::{FAMILIES, LLAMA, Server, tokens};

fn asking(mut fields: Value) -> Value {
    fields["messages"] = json!([{"role": "user", "content": "Write a poem."}]);
    fields["input"] = "Write a poem.".into();
    fields
}

/// Each with its route, and the field that an error must name.
fn envelopes(schema: &Value) -> [(&'static str, &'static str, Value); 8] {
    let (flat, wrapped) =
        (json!({"type": "json_schema", "schema": schema}), json!({"name": "poem", "schema": schema}));
    [
        (CHAT, "response_format", json!({"type": "json_schema", "json_schema": wrapped})),
        (CHAT, "response_format", json!({"type": "json_schema", "json_schema": schema})),
        (CHAT, "response_format", json!({"type": "json_object", "schema": schema})),
        (CHAT, "response_format", flat.clone()),
        (CHAT, "json_schema", schema.clone()),
        (CHAT, "json_schema", wrapped),
        (MESSAGES, "output_config", json!({"format": flat})),
        (RESPONSES, "text", json!({"format": flat})),
    ]
}

#[test]
fn a_schema_in_any_envelope_is_obeyed_or_refused_before_the_stream() {
    let server = Server::serve(&format!("--model {LLAMA}"));
    for (route, field, value) in envelopes(&json!({"enum": ["no"]})) {
        let reply: Value = server.client.post(route, asking(json!({field: value, "ignore_eos": true})));
        let texts = ["/choices/0/message/content", "/content/0/text", "/output/0/content/0/text"];
        assert_eq!(
            texts.iter().find_map(|text| reply.pointer(text)).unwrap().as_str().unwrap().trim(),
            "\"no\""
        );
    }
    for (schema, cause) in
        [(json!({"type": "string", "pattern": "(a"}), "(a"), (json!({"not": {"type": "null"}}), "not")]
    {
        for (route, field, value) in envelopes(&schema) {
            let mut response =
                server.client.send(route, &asking(json!({field: value, "stream": true})).to_string());
            let error: Value = response.body_mut().read_json().unwrap();
            let message = error["error"]["message"]
                .as_str()
                .unwrap()
                .strip_prefix(&format!("`{field}` cannot be enforced"));
            assert!(
                response.status() == 400 && message.is_some_and(|message| message.contains(cause)),
                "{error}"
            );
        }
    }
}

#[test]
fn each_choice_has_its_own_place_in_the_schema_and_fields_keep_their_order() {
    let server = Server::serve(&format!("--model {LLAMA}"));
    let field = json!({"type": "string", "maxLength": 4});
    let schema = json!({"type": "object", "properties": {"z": field, "a": field, "m": field}, "required": ["a", "m", "z"]});
    let request =
        asking(json!({"json_schema": schema, "n": 50, "seed": 1, "temperature": 1, "max_tokens": 400}));
    let mut texts = vec![String::new(); 50];
    for chunk in server.client.events_from(CHAT, request.clone()) {
        let choice = &chunk["choices"][0];
        texts[choice["index"].as_u64().unwrap() as usize] +=
            choice["delta"]["content"].as_str().unwrap_or_default();
    }
    let whole = server.client.post(CHAT, request);
    for (text, choice) in texts.iter().zip(whole["choices"].as_array().unwrap()) {
        assert_eq!((&choice["message"]["content"], &choice["finish_reason"]), (&json!(text), &json!("stop")));
        let value: Value = serde_json::from_str(text).unwrap();
        assert_eq!(Vec::from_iter(value.as_object().unwrap().keys()), ["z", "a", "m"]);
    }
    assert_eq!(std::collections::HashSet::<_>::from_iter(&texts).len(), 50);
}

#[test]
fn a_constrained_stream_outlives_its_worker_with_the_same_tokens() {
    let Some(mut fleet) = Fleet::start(&format!("--model {} {VAST}", FAMILIES[2]), &["a", "b"]) else {
        return;
    };
    let item = json!({"properties": {"name": {"type": "string", "maxLength": 9}, "ok": {"type": "boolean"}}, "required": ["name", "ok"], "type": "object"});
    let mut request = json!({
        "prompt": tokens(1, 100), "json_schema": {"type": "array", "items": item, "minItems": 2000},
        "seed": 1, "temperature": 1, "timings_per_token": true, "return_tokens": true,
    });
    let (mut ids, mut since_move) = (Vec::new(), 0);
    for event in fleet.client().events(request.clone()) {
        ids.extend(token_ids(&event));
        if ids.len() == 50 {
            fleet.kill(event["timings"]["worker"].as_str().unwrap());
        }
        since_move += usize::from(event["timings"]["moves"] == 1);
        if since_move == 100 {
            break;
        }
    }
    (request["n_predict"], request["cache_prompt"]) = (ids.len().into(), false.into());
    let cold = fleet.client().post("/completion", request);
    assert_eq!((since_move, token_ids(&cold)), (100, ids));
    assert!(serde_json::from_str::<Value>(cold["content"].as_str().unwrap()).unwrap_err().is_eof());
}

#[test]
fn a_marker_that_is_a_control_token_counts_only_as_that_token() {
    let mut added = read_json(format!("{LLAMA}/tokenizer.json"));
    added["added_tokens"][1]["content"] = "</think>".into();
    let vocabulary = added["model"]["vocab"].as_object_mut().unwrap();
    let id = vocabulary.shift_remove("<|im_start|>");
    vocabulary.extend(id.map(|id| ("</think>".to_owned(), id)));
    let folder = llama_with("tokenizer.json", added);
    std::fs::write(folder.path().join("chat_template.jinja"), "{{ messages[0].content }}<think>").unwrap();
    let server = Server::serve(&format!("--model {}", folder.path().display()));
    let grammar = r#"root ::= "Spell </thi" "nk>." "</think>" "Done""#;
    let reply = server.client.post(CHAT, asking(json!({"grammar": grammar})));
    let message = &reply["choices"][0]["message"];
    assert_eq!([&message["reasoning_content"], &message["content"]], ["Spell </think>.", "Done"]);
}
