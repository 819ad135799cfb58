//! A tool's arguments, in JSON and in the notations that some models have in its place.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::lark::{Lark, any_of, literal};
use super::{check_size, schema};
use crate::Tool;
use crate::reply::markers::QUOTE;
use crate::reply::types_of;

/// Where strings or objects are not JSON, llguidance does not see these.
const UNENFORCED: [&str; 8] = [
    "pattern",
    "format",
    "allOf",
    "not",
    "patternProperties",
    "prefixItems",
    "minProperties",
    "maxProperties",
];

pub fn json(lark: &mut Lark, tool: &Tool) -> Result<String, String> {
    let mut parameters = tool.parameters.clone();
    if let Some(fields) = parameters.as_object_mut() {
        fields.entry("type").or_insert("object".into());
    }
    Ok(lark.json(&schema::for_arguments(&parameters, &parameters, tool.strict)?))
}

pub fn xml(lark: &mut Lark, tool: &Tool) -> Result<String, String> {
    const END: &str = "\n</parameter>";
    let mut items = Vec::new();
    check(&tool.parameters, tool, &["$ref", "anyOf", "oneOf"])?;
    for (key, schema, is_required) in properties(&tool.parameters) {
        let types = types_of(schema, &tool.parameters);
        let value = if types == ["string"] || types == ["null", "string"] {
            let text = strings(lark, schema, tool, END)?;
            if types.len() == 1 { text } else { any_of([text, literal(&format!("null{END}"))]) }
        } else {
            check_size(lark.source())?;
            format!(
                "{} {}",
                lark.json(&schema::for_arguments(schema, &tool.parameters, tool.strict)?),
                literal(END)
            )
        };
        let item = format!("({} {value} \"\\n\")", literal(&format!("<parameter={key}>\n")));
        items.push(if is_required { item } else { item + "?" });
    }
    Ok(items.join(" "))
}

pub fn gemma(lark: &mut Lark, tool: &Tool) -> Result<String, String> {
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

/// The bare text of a string that fits `schema`, and the marker that ends it.
fn strings(lark: &mut Lark, schema: &Value, tool: &Tool, end: &str) -> Result<String, String> {
    let is_string = |option: &&Value| types_of(option, &tool.parameters).contains(&"string");
    let options = Vec::from_iter(schema["anyOf"].as_array().into_iter().flatten().filter(is_string));
    let schema = if let [only] = options[..] { only } else { schema };
    let target =
        schema["$ref"].as_str().and_then(|target| tool.parameters.pointer(target.strip_prefix('#')?));
    let schema = target.unwrap_or(schema);
    check(schema, tool, &["$ref", "anyOf", "oneOf"])?;
    let listed = schema["enum"].as_array().into_iter().flatten().chain(schema.get("const"));
    let listed =
        Vec::from_iter(listed.filter_map(Value::as_str).map(|text| lark.marker(&format!("{text}{end}"))));
    Ok(match listed.is_empty() {
        true => lark.repeat_until(&quantifier(bounds(schema, ["minLength", "maxLength"])), end),
        false => any_of(listed),
    })
}

fn check(schema: &Value, tool: &Tool, also_unenforced: &[&str]) -> Result<(), String> {
    match UNENFORCED
        .iter()
        .chain(also_unenforced)
        .find(|keyword| tool.strict && schema.get(keyword).is_some())
    {
        Some(keyword) => {
            Err(format!("is strict, and `{keyword}` cannot be enforced there in this model's calls"))
        }
        None => Ok(()),
    }
}

/// Each with whether it is required.
fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value, bool)> {
    let is_required = |key: &String| {
        schema["required"].as_array().is_some_and(|keys| keys.iter().any(|other| other == key))
    };
    schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .map(move |(key, schema)| (key, schema, is_required(key)))
}

fn bounds(schema: &Value, keywords: [&str; 2]) -> [Option<u64>; 2] {
    keywords.map(|keyword| schema[keyword].as_u64().map(|count| count.min(i32::MAX as u64 - 1)))
}

fn quantifier([min, max]: [Option<u64>; 2]) -> String {
    format!("{{{},{}}}", min.unwrap_or(0), max.map(|max| max.to_string()).unwrap_or_default())
}
