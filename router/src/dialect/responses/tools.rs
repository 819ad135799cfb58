//! The Responses API's tools, as the plain functions that models know.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::dialect::translation::{self, Skipped, list};

/// The one parameter of a custom tool, whose input is free text.
pub const INPUT: &str = "input";

/// What the client calls a function.
#[derive(Clone, Default)]
pub struct Origin {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
}

#[derive(Default)]
pub struct Tools {
    pub functions: Vec<Value>,
    pub skipped: Skipped,
    origins: HashMap<String, Origin>,
}

impl Tools {
    pub fn add(&mut self, tool: &Value, namespace: Option<&str>) {
        let kind = tool["type"].as_str().unwrap_or("function");
        let name = flat_name(namespace, &tool["name"]);
        let parameters = match kind {
            "namespace" if namespace.is_none() => {
                return list(&tool["tools"])
                    .iter()
                    .for_each(|inner| self.add(inner, tool["name"].as_str().or(Some(""))));
            }
            "function" => tool["parameters"].clone(),
            "custom" => {
                let description = match tool["format"]["definition"].as_str() {
                    Some(grammar) => format!("Text that follows this grammar:\n{grammar}"),
                    None => "Free text".to_owned(),
                };
                json!({"type": "object", "properties": {INPUT: {"type": "string", "description": description}}, "required": [INPUT]})
            }
            _ => return self.skipped.add(kind),
        };
        let origin = Origin {
            name: tool["name"].as_str().unwrap_or_default().to_owned(),
            namespace: namespace.map(str::to_owned),
            is_custom: kind == "custom",
        };
        self.functions.push(translation::function(&name.as_str().into(), tool, &parameters));
        self.origins.insert(name, origin);
    }

    /// A model may also call a function that it was not given.
    pub fn origin(&self, name: &str) -> Origin {
        self.origins
            .get(name)
            .cloned()
            .unwrap_or_else(|| Origin { name: name.to_owned(), ..Origin::default() })
    }
}

/// Of the function that a call or a choice names.
pub fn function_name(item: &Value) -> Value {
    flat_name(item["namespace"].as_str(), &item["name"]).into()
}

fn flat_name(namespace: Option<&str>, name: &Value) -> String {
    let name = name.as_str().unwrap_or_default();
    match namespace {
        None => name.to_owned(),
        Some(namespace) => format!("{namespace:.200}__{name}"),
    }
}
