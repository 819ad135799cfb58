//! The Jinja that chat templates are written for: Python's, with transformers' additions.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, ValueKind};
use minijinja::{AutoEscape, Environment, Error, State, Value};
use minijinja_contrib::pycompat;

use super::tojson::{failure, tojson};
use crate::quoting::Quoting;

/// The variable that holds the [`Quoting`] in use. No template can spell its name.
pub(super) const QUOTING: &str = "(quoting)";

impl Object for Quoting {}

pub(super) fn like_transformers() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    environment.set_unknown_method_callback(|state, value, method, args| match method {
        "replace" => replace(state, value, args),
        _ => pycompat::unknown_method_callback(state, value, method, args),
    });
    environment.add_filter("replace", |state: &mut State, value: &Value, args: &[Value]| {
        replace(state, &value.to_string().into(), args)
    });
    environment.add_filter("tojson", tojson);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(failure(message)));
    environment.add_function("strftime_now", |format: &str| {
        jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now()).map_err(failure)
    });
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::Seq | ValueKind::Map | ValueKind::String | ValueKind::Undefined)
    });
    Ok(environment)
}

/// A template that deletes `/think` from `<|im_/thinkend|>` must not be left with a control token.
fn replace(state: &mut State, value: &Value, args: &[Value]) -> Result<Value, Error> {
    let replaced = pycompat::unknown_method_callback(state, value, "replace", args)?;
    let Some(quoting) = state.lookup(QUOTING).and_then(|value| value.downcast_object::<Quoting>()) else {
        return Ok(replaced);
    };
    // Spellings that were live before are the template's own.
    let mut inputs = [value].into_iter().chain(args.get(1)).filter_map(Value::as_str);
    let is_templates_own = inputs.any(|text| quoting.spellings_in(text).next().is_some());
    Ok(if is_templates_own { replaced } else { quoting.quote_spellings(&replaced.to_string()).into() })
}
