//! A tool, as far as reading and constraining its calls goes.

use serde_json::Value;

/// References may go round in circles, and each level may branch.
const MAX_SCHEMAS_VISITED: usize = 256;

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    /// A JSON schema.
    pub parameters: Value,
    /// Its arguments must fit the schema, even if the model is free not to call it.
    pub strict: bool,
}

/// The JSON types that `schema`, a part of `root`, names. Empty if it names none.
pub(crate) fn types_of<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a str> {
    let list = |value: &'a Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let (mut types, mut pending) = (Vec::new(), vec![schema]);
    for _ in 0..MAX_SCHEMAS_VISITED {
        let Some(schema) = pending.pop() else { break };
        let under =
            |keys: &'static [&'static str]| keys.iter().filter_map(|key| schema.get(key)).flat_map(list);
        types.extend(under(&["type"]).filter_map(Value::as_str));
        types.extend(under(&["enum", "const"]).map(type_name));
        pending.extend(under(&["anyOf", "oneOf", "allOf"]));
        pending.extend(schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)));
    }
    types.iter_mut().filter(|name| **name == "integer").for_each(|name| *name = "number");
    types.sort_unstable();
    types.dedup();
    types
}

pub(super) fn type_name(value: &Value) -> &str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// JSON, or the Python with which templates print the values that they do not pass to `tojson`.
pub(super) fn literal(text: &str) -> Option<Value> {
    match text.trim() {
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        "None" => Some(Value::Null),
        text => serde_json::from_str(text).ok(),
    }
}
