//! A model as workers share it: its files, and the card that routers get.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use reprise_engine::{FileFormat, ModelFiles};
use reprise_proto::{ModelCard, Sampling};
use reprise_text::{ChatTemplate, TextSpec, Tokenizer};
use serde_json::Value;

use crate::Error;

pub struct Model {
    pub(crate) files: ModelFiles,
    /// Complete but for the size of the vocabulary, which the engine knows.
    pub(crate) card: ModelCard,
    pub(crate) end_tokens: Arc<[u32]>,
    pub(crate) control_tokens: HashSet<u32>,
}

impl Model {
    /// Reads everything but the weights. `chat_template` replaces the model's own.
    pub fn open(path: &Path, name: String, chat_template: Option<String>) -> Result<Arc<Self>, Error> {
        let files = ModelFiles::open(path)?;
        let mut text = match files.format() {
            FileFormat::Gguf => TextSpec::from_gguf(files.metadata())?,
            FileFormat::HuggingFace => TextSpec::from_folder(path)?,
        };
        text.chat_template = chat_template.or(text.chat_template);
        // Routers build these. A fault in them should stop the worker, whose files are the cause.
        let control_tokens = Tokenizer::new(&text)?.control_tokens().collect();
        ChatTemplate::new(&text)?;

        let text_spec = serde_json::to_vec(&text).expect("a text spec is plain data");
        let model_id =
            blake3::keyed_hash(files.fingerprint()?.as_bytes(), &text_spec).to_hex()[..32].to_owned();
        let default_sampling = Some(default_sampling(&files)?);
        let card = ModelCard { name, model_id, vocab_size: 0, text_spec, default_sampling };
        Ok(Arc::new(Self { files, card, end_tokens: text.end_tokens.into(), control_tokens }))
    }
}

/// The makers' settings, and llama-server's defaults where they give none.
fn default_sampling(files: &ModelFiles) -> Result<Sampling, Error> {
    let settings = files.generation_settings()?;
    let setting = |name: &str, default: f64| settings.get(name).and_then(Value::as_f64).unwrap_or(default);
    Ok(Sampling {
        temperature: setting("temperature", 0.8) as f32,
        top_k: setting("top_k", 40.0) as u32,
        top_p: setting("top_p", 0.95) as f32,
        ..Sampling::default()
    })
}
