//! Reads the tokenizer and templates of a Hugging Face folder.

use std::io::ErrorKind;
use std::path::Path;

use serde_json::Value;

use super::{Declared, TextSpec, token_id};
use crate::Error;

impl TextSpec {
    pub fn from_folder(folder: &Path) -> Result<Self, Error> {
        let tokenizer_path = folder.join("tokenizer.json");
        let tokenizer = read_json(&tokenizer_path)?;
        if tokenizer.is_null() {
            return Err(unreadable(&tokenizer_path, "no such file"));
        }
        let config = read_json(&folder.join("tokenizer_config.json"))?;
        let token_map = read_json(&folder.join("special_tokens_map.json"))?;

        let mut end_tokens = Vec::new();
        for file in ["generation_config.json", "config.json"] {
            let path = folder.join(file);
            // Python writes an infinite number as a bare word, as Mamba-2's `time_step_limit` has one.
            let text = read_text(&path)?.map(|text| text.replace(" Infinity", " null"));
            let settings = parse(&path, text)?;
            for declared in [&settings["eos_token_id"], &settings["text_config"]["eos_token_id"]] {
                match declared {
                    Value::Array(ids) => end_tokens.extend(ids.iter().filter_map(token_id)),
                    id => end_tokens.extend(token_id(id)),
                }
            }
        }
        let template = |file: &str, name: &str| -> Result<_, Error> {
            Ok(read_text(&folder.join(file))?.or_else(|| configured_template(&config["chat_template"], name)))
        };
        let declared = Declared {
            tokenizer,
            named_tokens: named_tokens(&token_map).chain(named_tokens(&config)).collect(),
            add_bos: config["add_bos_token"].as_bool(),
            end_tokens,
            default_template: template("chat_template.jinja", "default")?,
            tool_template: template("additional_chat_templates/tool_use.jinja", "tool_use")?,
        };
        Ok(declared.into_spec())
    }
}

/// The configuration holds one template, or a list of named ones.
fn configured_template(templates: &Value, name: &str) -> Option<String> {
    let template = match templates {
        Value::Array(list) => &list.iter().find(|entry| entry["name"] == name)?["template"],
        only if name == "default" => only,
        _ => return None,
    };
    template.as_str().map(str::to_owned)
}

/// A token is given as its spelling, or as an object with its attributes.
fn named_tokens(config: &Value) -> impl Iterator<Item = (String, String)> {
    config.as_object().into_iter().flatten().filter(|(role, _)| role.ends_with("_token")).filter_map(
        |(role, token)| Some((role.clone(), token.as_str().or(token["content"].as_str())?.to_owned())),
    )
}

/// The object in a file, or null if there is no such file.
fn read_json(path: &Path) -> Result<Value, Error> {
    parse(path, read_text(path)?)
}

fn parse(path: &Path, text: Option<String>) -> Result<Value, Error> {
    let Some(text) = text else { return Ok(Value::Null) };
    serde_json::from_str(&text).map(Value::Object).map_err(|error| unreadable(path, error))
}

fn read_text(path: &Path) -> Result<Option<String>, Error> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(path, error)),
    }
}

fn unreadable(path: &Path, reason: impl ToString) -> Error {
    Error::File { path: path.to_owned(), reason: reason.to_string() }
}
