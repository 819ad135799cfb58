//! Chat templates, rendered as transformers renders them.

mod environment;
mod fit;
mod messages;
mod old_replies;
mod plain_tools;
mod source;
mod tojson;

use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, Value};
use serde_json::{Map, Value as Json};

use self::fit::Abilities;
use self::messages::Dialect;
pub(crate) use self::source::combine;
use crate::quoting::Quoting;
use crate::reply::{CallFormat, Format};
use crate::{Error, TextSpec, Tokenizer};

const NAME: &str = "chat template";
/// The most steps that one rendering may take.
const FUEL: u64 = 20_000_000;
/// The same for the tiny chats that try it out, so that an endless template does not hold up the start.
const PROBE_FUEL: u64 = 100_000;

#[derive(Clone, Debug, Default)]
pub struct Chat {
    /// Messages in OpenAI's form.
    pub messages: Vec<Json>,
    pub tools: Option<Json>,
    pub add_generation_prompt: bool,
    /// More variables for the template, such as `enable_thinking`.
    pub kwargs: Map<String, Json>,
}

pub struct ChatTemplate {
    environment: Environment<'static>,
    dialect: Dialect,
    format: Format,
    abilities: Abilities,
    named_tokens: BTreeMap<String, String>,
}

impl ChatTemplate {
    /// Gives `None` for a model that has no template.
    pub fn new(spec: &TextSpec) -> Result<Option<Self>, Error> {
        let Some(source) = spec.chat_template.as_deref().map(source::prepare) else { return Ok(None) };
        let (dialect, format) = (Dialect::of(&source), Format::of(&source));
        let mut environment = environment::like_transformers()?;
        environment.set_fuel(Some(PROBE_FUEL));
        environment.add_template_owned(NAME, source)?;
        let named_tokens = spec.named_tokens.clone();
        let mut template =
            Self { environment, dialect, format, abilities: Abilities::default(), named_tokens };
        template.abilities = Abilities::of(&template);
        template.environment.set_fuel(Some(FUEL));
        if !template.abilities.tools && format.calls != Some(CallFormat::Harmony) {
            template.format.calls = Some(CallFormat::Hermes);
        }
        Ok(Some(template))
    }

    pub(crate) fn format(&self) -> Format {
        self.format
    }

    pub fn render(&self, chat: &Chat) -> Result<String, Error> {
        self.render_quoted(chat, None)
    }

    /// The tokens of the rendered prompt. Only the template can put a control token in it, BOS included.
    pub fn encode(&self, tokenizer: &Tokenizer, chat: &Chat) -> Result<Vec<u32>, Error> {
        tokenizer.encode_quoted(&self.render_quoted(chat, Some(&tokenizer.quoting))?)
    }

    /// As [`encode`](Self::encode), and quicker for the messages that `namespace` has sent lately.
    pub fn encode_in(&self, namespace: &[u8], tokenizer: &Tokenizer, chat: &Chat) -> Result<Vec<u32>, Error> {
        tokenizer.encode_cached(&self.render_quoted(chat, Some(&tokenizer.quoting))?, namespace)
    }

    fn render_quoted(&self, chat: &Chat, quoting: Option<&Arc<Quoting>>) -> Result<String, Error> {
        let import = |json: &Json| quoting.map_or_else(|| Serde(json).into(), |quoting| quote(json, quoting));
        let messages = chat.messages.iter().enumerate().map(|(index, message)| {
            if messages::is_plain(message) {
                return Ok(import(message));
            }
            let message =
                self.dialect.translate(message).map_err(|problem| Error::Message { index, problem })?;
            Ok(import(&message))
        });
        // A later entry replaces an earlier one.
        let mut variables = BTreeMap::from([("documents", Value::from(()))]);
        variables
            .extend(self.named_tokens.iter().map(|(role, token)| (role.as_str(), token.as_str().into())));
        variables.extend(chat.kwargs.iter().map(|(name, value)| (name.as_str(), import(value))));
        variables.extend([
            ("messages", messages.collect::<Result<Vec<_>, Error>>()?.into()),
            ("tools", chat.tools.as_ref().map(import).into()),
            ("add_generation_prompt", chat.add_generation_prompt.into()),
            (environment::QUOTING, quoting.cloned().map(Value::from_dyn_object).into()),
        ]);
        Ok(self.environment.get_template(NAME)?.render(Value::from_pairs(variables))?)
    }
}

/// `json` as a template value, with every string and key quoted.
fn quote(json: &Json, quoting: &Quoting) -> Value {
    match json {
        Json::String(text) => (*quoting.quote(text)).into(),
        Json::Array(items) => items.iter().map(|item| quote(item, quoting)).collect::<Vec<_>>().into(),
        Json::Object(fields) => Value::from_pairs(
            fields.iter().map(|(key, value)| (Value::from(&*quoting.quote(key)), quote(value, quoting))),
        ),
        scalar => Serde(scalar).into(),
    }
}

impl From<minijinja::Error> for Error {
    fn from(error: minijinja::Error) -> Self {
        match error.kind() {
            ErrorKind::OutOfFuel => Self::OutOfFuel { limit: FUEL },
            _ => Self::Template(error.to_string()),
        }
    }
}
