//! The schema or the grammar that a reply must fit, in each of the envelopes that clients use.

use reprise_text::Answer;
use serde_json::{Value, json};

use super::Fields;
use crate::error::ApiError;
use crate::shape::Shape;

pub fn shape(fields: &mut Fields) -> Result<Shape, ApiError> {
    let grammar =
        fields.take::<String>("grammar", "a string of GBNF")?.filter(|grammar| !grammar.trim().is_empty());
    // Clients with a box for a schema send it empty.
    let schema = fields.take_value("json_schema").filter(|schema| schema != "" && *schema != json!({}));
    let given = [
        ("grammar", grammar.map(Answer::Gbnf)),
        ("json_schema", schema.map(|schema| Answer::Json(unwrapped(schema)))),
        ("response_format", format("response_format", fields.take_value("response_format"))?),
    ];
    let mut shape = Shape::default();
    given.into_iter().try_for_each(|(field, answer)| set(&mut shape, field, answer))?;
    Ok(shape)
}

/// Takes a format that a dialect keeps under a name of its own.
pub fn set_format(shape: &mut Shape, field: &'static str, value: Option<Value>) -> Result<(), ApiError> {
    set(shape, field, format(field, value)?)
}

fn set(shape: &mut Shape, field: &'static str, answer: Option<Answer>) -> Result<(), ApiError> {
    let Some(answer) = answer else { return Ok(()) };
    shape.answer = answer;
    let earlier = shape.answer_field.replace(field);
    earlier.map_or(Ok(()), |other| {
        Err(ApiError::field(field, format!("cannot be used together with `{other}`")))
    })
}

fn format(field: &'static str, format: Option<Value>) -> Result<Option<Answer>, ApiError> {
    let Some(format) = format.filter(|format| !format.is_null() && *format != json!({})) else {
        return Ok(None);
    };
    let schema = ["json_schema", "schema"].iter().map(|key| &format[key]).find(|schema| !schema.is_null());
    let schema = schema.cloned().map(unwrapped).filter(|schema| !is_bare_envelope(schema));
    match (format.get("type").unwrap_or(&format).as_str(), schema) {
        (Some("text"), _) => Ok(None),
        (Some("json_object" | "json_schema"), Some(schema)) => Ok(Some(Answer::Json(schema))),
        (Some("json_object"), None) => Ok(Some(Answer::Json(json!({"type": "object"})))),
        (Some("json_schema"), None) => Err(ApiError::field(field, "has no `schema`")),
        _ => Err(ApiError::field(field, "must have the type \"text\", \"json_object\" or \"json_schema\"")),
    }
}

/// Left in OpenAI's envelope, a schema would allow any JSON at all.
fn unwrapped(mut schema: Value) -> Value {
    schema.get_mut("schema").map(Value::take).unwrap_or(schema)
}

fn is_bare_envelope(schema: &Value) -> bool {
    let is_label = |key: &String| matches!(&**key, "name" | "description" | "strict");
    schema.is_null()
        || schema.as_object().is_some_and(|fields| fields.contains_key("name") && fields.keys().all(is_label))
}
