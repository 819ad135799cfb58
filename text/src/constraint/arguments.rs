//! A tool's arguments, as JSON or between tags.

use std::collections::HashSet;

use serde_json::Value;

use super::lark::{Lark, any_of, literal};
use super::{check_size, schema};
use crate::Tool;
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
        check_size(lark.source())?;
        let types = types_of(schema, &tool.parameters);
        let value = if types == ["string"] || types == ["null", "string"] {
            let text = strings(lark, schema, tool, END)?;
            if types.len() == 1 { text } else { any_of([text, literal(&format!("null{END}"))]) }
        } else {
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

/// The bare text of a string that fits `schema`, and the marker that ends it.
pub fn strings(lark: &mut Lark, schema: &Value, tool: &Tool, end: &str) -> Result<String, String> {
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
        false => lark.rule(&any_of(listed)),
    })
}

pub fn check(schema: &Value, tool: &Tool, also_unenforced: &[&str]) -> Result<(), String> {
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
pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value, bool)> {
    let required = HashSet::<_>::from_iter(
        schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str),
    );
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties.map(move |(key, schema)| (key, schema, required.contains(key.as_str())))
}

pub fn bounds(schema: &Value, keywords: [&str; 2]) -> [Option<u64>; 2] {
    keywords.map(|keyword| schema[keyword].as_u64().map(|count| count.min(i32::MAX as u64 - 1)))
}

pub fn quantifier([min, max]: [Option<u64>; 2]) -> String {
    format!("{{{},{}}}", min.unwrap_or(0), max.map(|max| max.to_string()).unwrap_or_default())
}
