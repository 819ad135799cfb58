//! Text to token ids, and token ids to bytes.

use std::sync::Arc;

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

impl Tokenizer {
    pub fn new(spec: &TextSpec) -> Result<Self, Error> {
        let mut config = serde_json::from_str(&spec.tokenizer_json).map_err(Error::tokenizer)?;
        let quoting = install_quoting(&mut config);
        split_sentence_pieces(&mut config);
        let inner = tokenizers::from_str(&Value::Object(config).to_string()).map_err(Error::tokenizer)?;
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
fn split_sentence_pieces(config: &mut Map<String, Value>) {
    let Some(model) = config.get("model") else { return };
    let Some(pieces) = model["vocab"].as_object() else { return };
    let own = config.get("pre_tokenizer").filter(|step| !step.is_null());
    if model["byte_fallback"] != true
        || model["ignore_merges"] == true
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
