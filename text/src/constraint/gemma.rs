//! A tool's arguments in Gemma's notation.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::arguments::{bounds, check, properties, quantifier, strings};
use super::lark::{Lark, any_of, literal};
use super::{check_size, schema};
use crate::Tool;
use crate::reply::markers::QUOTE;
use crate::reply::types_of;

pub fn arguments(lark: &mut Lark, tool: &Tool) -> Result<String, String> {
    let mut writer = Gemma { lark, tool, rules: HashMap::new(), pending: Vec::new() };
    let arguments = writer.object(&tool.parameters)?;
    while let Some((name, schema)) = writer.pending.pop() {
        let body = writer.value(schema)?;
        writer.lark.define(&name, &body);
    }
    Ok(arguments)
}

struct Gemma<'a, 'b> {
    lark: &'a mut Lark<'b>,
    tool: &'a Tool,
    /// For each reference, and under `None` for any value at all.
    rules: HashMap<Option<&'a str>, String>,
    pending: Vec<(String, &'a Value)>,
}

impl<'a> Gemma<'a, '_> {
    fn rule(&mut self, reference: Option<&'a str>, schema: &'a Value) -> String {
        let define = || self.pending.push_mut((self.lark.name('r'), schema)).0.clone();
        self.rules.entry(reference).or_insert_with(define).clone()
    }

    fn inner(&mut self, schema: &'a Value) -> Result<String, String> {
        check_size(self.lark.source())?;
        match types_of(schema, &self.tool.parameters).is_empty() {
            true => Ok(self.rule(None, &Value::Null)),
            false => self.value(schema).map(|body| self.lark.rule(&body)),
        }
    }

    fn value(&mut self, schema: &'a Value) -> Result<String, String> {
        let root = &self.tool.parameters;
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| root.pointer(pointer));
            return Ok(
                self.rule(Some(reference), target.ok_or(format!("refers to the missing {reference:?}"))?)
            );
        }
        if let Some(options) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
            return options
                .iter()
                .map(|option| self.inner(option))
                .collect::<Result<Vec<_>, _>>()
                .map(any_of);
        }
        let mut types = types_of(schema, root);
        if types.is_empty() {
            types = vec!["array", "boolean", "null", "number", "object", "string"];
        }
        let options = types.into_iter().map(|name| match name {
            "string" => Ok(format!("{} {}", self.lark.marker(QUOTE), strings(self.lark, schema, self.tool, QUOTE)?)),
            "object" => self.object(schema),
            "array" => {
                check(schema, self.tool, &["enum", "const"])?;
                let (item, [min, max]) = (self.inner(&schema["items"])?, bounds(schema, ["minItems", "maxItems"]));
                let more = quantifier([min, max].map(|count| count.map(|count| count.saturating_sub(1))));
                let optional = if min.unwrap_or(0) == 0 { "?" } else { "" };
                Ok(if max == Some(0) { literal("[]") } else { format!("\"[\" ({item} (\",\" {item}){more}){optional} \"]\"") })
            }
            _ => {
                let is_integer = name == "number" && schema["type"].to_string().contains("integer");
                let only = json!({"allOf": [{"type": if is_integer { "integer" } else { name }}, if schema.is_object() { schema.clone() } else { true.into() }]});
                Ok(self.lark.json(&schema::for_arguments(&only, root, self.tool.strict)?))
            }
        });
        options.collect::<Result<Vec<_>, _>>().map(any_of)
    }

    fn object(&mut self, schema: &'a Value) -> Result<String, String> {
        check(schema, self.tool, &["enum", "const"])?;
        if schema["properties"].is_null() && schema["additionalProperties"] != false {
            let field = format!("/[A-Za-z0-9_-]+:/ {}", self.inner(&schema["additionalProperties"])?);
            return Ok(format!("\"{{\" ({field} (\",\" {field})*)? \"}}\""));
        }
        // The template sorts the keys. From the last: the fields that are left, as the first and after others.
        let mut fields = Vec::from_iter(properties(schema));
        fields.sort_by_key(|(key, ..)| key.to_lowercase());
        let (mut first, mut later) = (literal(""), literal(""));
        for (key, schema, is_required) in fields.into_iter().rev() {
            let field = format!("{} {} {later}", literal(&format!("{key}:")), self.inner(schema)?);
            let or = |skipped: &str| if is_required { String::new() } else { format!("| {skipped}") };
            first = self.lark.rule(&format!("{field} {}", or(&first)));
            later = self.lark.rule(&format!("\",\" {field} {}", or(&later)));
        }
        Ok(format!("\"{{\" {first} \"}}\""))
    }
}
