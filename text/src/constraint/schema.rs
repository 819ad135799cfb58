//! Readies a client's JSON schema for llguidance.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

/// llguidance follows a chain of references by recursion.
const MAX_REFERENCES: usize = 2000;
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
const COPY_OF_ROOT: &str = "x-parameters";

/// For an answer. The model may indent it, but cannot go on with whitespace for ever.
pub fn for_answer(schema: &Value) -> Result<Value, String> {
    prepare(schema.clone(), json!({"whitespace_pattern": r" |\n[ \t]{0,20}"}))
}

/// For `part` of a tool's `root` schema. It is spaced as templates space it, so that the call comes
/// back in the next prompt as it was written. Unless `strict`, keywords that cannot be enforced pass.
pub fn for_arguments(part: &Value, root: &Value, strict: bool) -> Result<Value, String> {
    let mut schema = part.clone();
    if part != root && part.is_object() && part.to_string().contains("\"$ref\"") {
        DEFINITIONS
            .iter()
            .filter(|key| root[key].is_object())
            .for_each(|key| schema[key] = root[key].clone());
        if point_into_copy(&mut schema) {
            let mut copy = root.clone();
            point_into_copy(&mut copy);
            let mut definitions = schema["$defs"].as_object().cloned().unwrap_or_default();
            definitions.insert(COPY_OF_ROOT.to_owned(), copy);
            schema["$defs"] = definitions.into();
        }
    }
    let spacing = json!({"whitespace_flexible": false, "item_separator": ", ", "key_separator": ": ", "lenient": !strict});
    prepare(schema, spacing)
}

/// A part that stands alone would otherwise look in itself for what refers to another parameter, as zod's
/// schemas do. Returns whether there is such a reference.
fn point_into_copy(schema: &mut Value) -> bool {
    let mut is_changed = false;
    visit(schema, &mut |fields| {
        if let Some(Value::String(reference)) = fields.get_mut("$ref")
            && let Some(pointer) =
                reference.strip_prefix('#').filter(|it| it.is_empty() || it.starts_with('/'))
            && !DEFINITIONS.contains(&pointer.split('/').nth(1).unwrap_or_default())
        {
            (*reference, is_changed) = (format!("#/$defs/{COPY_OF_ROOT}{pointer}"), true);
        }
    });
    is_changed
}

fn prepare(mut schema: Value, options: Value) -> Result<Value, String> {
    if schema == true {
        schema = json!({});
    }
    if !schema.is_object() {
        return Err("has a schema that is not an object".to_owned());
    }
    let (mut references, mut merges) = (HashSet::new(), false);
    visit(&mut schema, &mut |fields| {
        references.extend(fields.get("$ref").map(Value::to_string));
        let all_of = fields.get("allOf").and_then(Value::as_array).map_or(0, Vec::len);
        let others = ["$ref", "anyOf", "oneOf", "properties"].iter().filter(|key| fields.contains_key(**key));
        merges |= all_of + others.count() > 1;
    });
    if references.len() > MAX_REFERENCES {
        return Err(format!("refers to {} definitions; the limit is {MAX_REFERENCES}", references.len()));
    }
    // Where objects are merged, closing one would shut out the other's properties.
    if !merges {
        visit(&mut schema, &mut close);
    }
    schema["x-guidance"] = options;
    Ok(schema)
}

/// JSON Schema allows any other property unless told otherwise. People who list some want no more.
fn close(fields: &mut Map<String, Value>) {
    let Some(properties) = fields.get("properties").and_then(Value::as_object) else { return };
    let mut required = fields.get("required").and_then(Value::as_array).into_iter().flatten();
    let wants_others = ["additionalProperties", "patternProperties", "minProperties"]
        .iter()
        .any(|key| fields.contains_key(*key));
    if !wants_others && required.all(|name| name.as_str().is_some_and(|name| properties.contains_key(name))) {
        fields.insert("additionalProperties".to_owned(), false.into());
    }
}

/// Goes through a schema and those inside it, but not through the data in `const` or `default`.
fn visit(schema: &mut Value, action: &mut impl FnMut(&mut Map<String, Value>)) {
    let Some(fields) = schema.as_object_mut() else { return };
    action(fields);
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("const" | "enum" | "default" | "examples", _) => {}
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(|schema| visit(schema, action))
            }
            (_, Value::Array(listed)) => listed.iter_mut().for_each(|schema| visit(schema, action)),
            (_, schema) => visit(schema, action),
        }
    }
}
