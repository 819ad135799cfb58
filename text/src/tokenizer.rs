//! Text to token ids, and token ids to bytes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use tokenizers::EncodeOptions;

use crate::quoting::Quoting;
use crate::token_cache::TokenCache;
use crate::token_table::{TokenEntry, token_table};
use crate::{Error, TextSpec};

pub struct Tokenizer {
    pub(crate) inner: tokenizers::Tokenizer,
    table: Vec<TokenEntry>,
    /// What a raw prompt starts with, if the model wants that.
    bos: Option<u32>,
    pub(crate) quoting: Arc<Quoting>,
    pub(crate) cache: TokenCache,
}

/// A `tokenizer.json`. Its model is megabytes of vocabulary, which only the library needs to take apart.
#[derive(Deserialize, Serialize)]
struct Config<'a> {
    #[serde(borrow)]
    model: &'a RawValue,
    #[serde(flatten)]
    steps: Map<String, Value>,
}

impl Tokenizer {
    /// The one that this process already has for `spec`, as when it holds both a worker and a router.
    pub fn shared(spec: &TextSpec) -> Result<Arc<Self>, Error> {
        static IN_USE: Mutex<Vec<(TextSpec, Weak<Tokenizer>)>> = Mutex::new(Vec::new());
        let in_use = || IN_USE.lock().expect("no holder of the lock panics");
        in_use().retain(|(_, tokenizer)| tokenizer.strong_count() > 0);
        if let Some(known) =
            in_use().iter().filter(|(known, _)| known == spec).find_map(|(_, it)| it.upgrade())
        {
            return Ok(known);
        }
        let tokenizer = Arc::new(Self::new(spec)?);
        in_use().push((spec.clone(), Arc::downgrade(&tokenizer)));
        Ok(tokenizer)
    }

    pub fn new(spec: &TextSpec) -> Result<Self, Error> {
        let mut config: Config = serde_json::from_str(&spec.tokenizer_json).map_err(Error::tokenizer)?;
        let quoting = install_quoting(&mut config.steps);
        split_sentence_pieces(config.model, &mut config.steps);
        let config = serde_json::to_string(&config).map_err(Error::tokenizer)?;
        let inner = tokenizers::from_str(&config).map_err(Error::tokenizer)?;
        let bos = match spec.add_bos {
            Some(true) => spec.named_tokens.get("bos_token").and_then(|spelling| inner.token_to_id(spelling)),
            Some(false) => None,
            None => inner.get_post_processor().single().prefix.first().map(|(token, _)| token.id()),
        };
        let cache = TokenCache::new(&inner);
        Ok(Self { table: token_table(&inner)?, inner, bos, quoting: Arc::new(quoting), cache })
    }

    /// Encodes a raw prompt, in which the spelling of a control token is that token.
    /// With `add_special`, the result starts with BOS if the model wants one.
    pub fn encode(&self, text: &str, add_special: bool) -> Result<Vec<u32>, Error> {
        let mut ids = self.encode_quoted(&self.quoting.quote_marks(text))?;
        if add_special {
            self.add_bos(&mut ids);
        }
        Ok(ids)
    }

    /// As [`encode`](Self::encode), and quicker for what has been encoded in `namespace` lately.
    pub fn encode_in(&self, namespace: &[u8], text: &str, add_special: bool) -> Result<Vec<u32>, Error> {
        let mut ids = self.encode_cached(&self.quoting.quote_marks(text), namespace)?;
        if add_special {
            self.add_bos(&mut ids);
        }
        Ok(ids)
    }

    /// If the model wants one, and it is not there already.
    pub fn add_bos(&self, ids: &mut Vec<u32>) {
        if let Some(bos) = self.bos.filter(|bos| ids.first() != Some(bos)) {
            ids.insert(0, bos);
        }
    }

    /// Encodes text that holds no control tokens, whatever it spells. Adds no BOS.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>, Error> {
        self.encode_quoted(&self.quoting.quote(text))
    }

    pub(crate) fn encode_quoted(&self, text: &str) -> Result<Vec<u32>, Error> {
        let options = EncodeOptions::no_specials().without_padding().without_truncation();
        let mut tokens = Vec::new();
        self.inner.encode_into(text, &options, &mut tokens).map_err(Error::tokenizer)?;
        Ok(tokens.into_iter().map(u32::from).collect())
    }

    /// What a token adds to the text, which may be part of a character. A control token gives its
    /// spelling. Ids past the vocabulary give nothing: models pad their output layer.
    pub fn token_bytes(&self, id: u32) -> &[u8] {
        self.table.get(id as usize).map_or(&[], |token| &token.bytes)
    }

    /// The [`token_bytes`](Self::token_bytes) of every id, in order.
    pub fn spellings(&self) -> impl Iterator<Item = &[u8]> {
        self.table.iter().map(|token| &*token.bytes)
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.table.get(id as usize).is_some_and(|token| token.is_control)
    }

    pub fn control_tokens(&self) -> impl Iterator<Item = u32> {
        (0..self.table.len() as u32).filter(|&id| self.is_control(id))
    }
}

/// Changes a `tokenizer.json` to match control tokens first and then to undo quoting.
fn install_quoting(config: &mut Map<String, Value>) -> Quoting {
    let added = config.get_mut("added_tokens").and_then(Value::as_array_mut);
    let mut spellings = Vec::new();
    for token in added.into_iter().flatten().filter(|token| token["special"] == true) {
        token["normalized"] = false.into();
        spellings.extend(token["content"].as_str().map(str::to_owned));
    }
    let quoting = Quoting::new(spellings);
    let own = config.remove("normalizer").filter(|normalizer| !normalizer.is_null());
    let normalizers: Value = quoting.normalizers().chain(own).collect();
    config.insert("normalizer".to_owned(), json!({"type": "Sequence", "normalizers": normalizers}));
    quoting
}

/// SentencePiece models merge a whole message as one word, which is slow and defeats the word cache.
/// Where no piece reaches from one word into the next, splitting first gives the same tokens.
fn split_sentence_pieces(model: &RawValue, config: &mut Map<String, Value>) {
    #[derive(Deserialize)]
    struct Model<'a> {
        byte_fallback: bool,
        ignore_merges: Option<bool>,
        #[serde(borrow)]
        vocab: &'a RawValue,
    }
    let Ok(Model { byte_fallback: true, ignore_merges, vocab }) = serde_json::from_str(model.get()) else {
        return;
    };
    let Ok(pieces) = serde_json::from_str::<HashMap<String, IgnoredAny>>(vocab.get()) else { return };
    let own = config.get("pre_tokenizer").filter(|step| !step.is_null());
    if ignore_merges == Some(true)
        || own.is_some_and(|step| step["type"] != "Metaspace")
        || pieces.keys().any(|piece| piece.trim_start_matches('▁').contains('▁'))
    {
        return;
    }
    let words =
        json!({"type": "Split", "pattern": {"Regex": "▁+"}, "behavior": "MergedWithNext", "invert": false});
    let steps: Value = own.cloned().into_iter().chain([words]).collect();
    config.insert("pre_tokenizer".to_owned(), json!({"type": "Sequence", "pretokenizers": steps}));
}
