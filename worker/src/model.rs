//! A model as workers share it: its files, and the card that routers get.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use reprise_engine::{FileFormat, ModelFiles, Quantization};
use reprise_proto::ModelCard;
use reprise_text::{ChatTemplate, Grammars, TextSpec, Tokenizer};
use serde_json::{Map, Value};

use crate::Error;
use crate::constraint::Compiler;

pub struct Model {
    pub(crate) files: ModelFiles,
    /// Complete but for the size of the vocabulary, which the engine knows.
    pub(crate) card: ModelCard,
    pub(crate) end_tokens: Vec<u32>,
    /// The bytes of each token.
    pub(crate) spellings: Vec<Box<[u8]>>,
    pub(crate) control_tokens: HashSet<u32>,
    pub(crate) compiler: Compiler,
}

/// The flags that change what is computed from a model's files.
#[derive(Clone, Copy, Default)]
pub struct Loading {
    pub quantization: Option<Quantization>,
    pub context_size: Option<usize>,
}

impl Model {
    /// Reads everything but the weights. `chat_template` and `request_defaults` replace the model's own.
    pub fn open(
        path: &Path,
        loading: Loading,
        name: String,
        chat_template: Option<String>,
        request_defaults: Map<String, Value>,
    ) -> Result<Arc<Self>, Error> {
        let mut files = ModelFiles::open(path)?;
        files.set_context_size(loading.context_size);
        if let Some(quantization) = loading.quantization {
            files.quantize(quantization)?;
        }
        // One core reads the text while the others hash the weights.
        let (text, fingerprint) = std::thread::scope(|scope| {
            let fingerprint = scope.spawn(|| files.fingerprint());
            (read_text(&files, chat_template), fingerprint.join().map_err(|_| Error::Panicked))
        });
        let (text, tokenizer) = text?;
        let (spellings, control_tokens) =
            (tokenizer.spellings().map(Box::from).collect(), tokenizer.control_tokens().collect());
        let compiler = Compiler::new(Grammars::new(tokenizer, text.end_tokens.clone()));

        let text_spec = serde_json::to_vec(&text).expect("a text spec is plain data");
        let model_id = blake3::keyed_hash(fingerprint??.as_bytes(), &text_spec).to_hex()[..32].to_owned();
        let request_defaults = recommended(&files)?.into_iter().chain(request_defaults);
        let request_defaults = Value::from_iter(request_defaults).to_string().into_bytes();
        let card = ModelCard { name, model_id, vocab_size: 0, text_spec, request_defaults };
        Ok(Arc::new(Self { files, card, end_tokens: text.end_tokens, spellings, control_tokens, compiler }))
    }

    /// As in the model's card.
    pub fn request_defaults(&self) -> &[u8] {
        &self.card.request_defaults
    }
}

fn read_text(files: &ModelFiles, chat_template: Option<String>) -> Result<(TextSpec, Arc<Tokenizer>), Error> {
    let mut text = match files.format() {
        FileFormat::Gguf => TextSpec::from_gguf(files.metadata())?,
        FileFormat::HuggingFace => TextSpec::from_folder(files.path())?,
    };
    text.chat_template = chat_template.or(text.chat_template);
    // Routers build these. A fault in them should stop the worker, whose files are the cause.
    let tokenizer = Tokenizer::shared(&text)?;
    ChatTemplate::new(&text)?;
    Ok((text, tokenizer))
}

/// The makers' generation settings, as request fields. Other entries of their files are not about sampling.
fn recommended(files: &ModelFiles) -> Result<Map<String, Value>, Error> {
    let settings = files.generation_settings()?;
    let fields = settings.iter().filter(|(_, value)| !value.is_null()).filter_map(|(name, value)| {
        let field = match name.as_str() {
            name @ ("temperature" | "top_k" | "top_p" | "min_p" | "typical_p") => name,
            name @ ("xtc_probability" | "xtc_threshold" | "presence_penalty" | "frequency_penalty") => name,
            "repetition_penalty" | "penalty_repeat" => "repetition_penalty",
            "penalty_last_n" => "repeat_last_n",
            "sequence" => return Some(("samplers".to_owned(), value.as_str()?.split(';').collect())),
            _ => return None,
        };
        Some((field.to_owned(), value.clone()))
    });
    let is_greedy = settings.get("do_sample").is_some_and(|samples| samples == false);
    Ok(fields.chain(is_greedy.then(|| ("temperature".to_owned(), 0.into()))).collect())
}
