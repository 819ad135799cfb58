//! Rebuilds a `tokenizer.json` from GGUF metadata.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value, json};

use super::pre_tokenizer::PreTokenizer;
use super::{Declared, END_OF_TURN, TextSpec, token_id};
use crate::Error;

// The values of `tokenizer.ggml.token_type`.
const NORMAL: u64 = 1;
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
const UNUSED: u64 = 5;

struct Token<'a> {
    spelling: &'a str,
    kind: u64,
}

struct Metadata<'a>(&'a Map<String, Value>);

impl TextSpec {
    /// `metadata` holds a GGUF file's keys under their own names.
    pub fn from_gguf(metadata: &Map<String, Value>) -> Result<Self, Error> {
        let file = Metadata(metadata);
        let spellings = file.list("tokens", Value::as_str)?;
        let kinds = file.per_token("token_type", spellings.len(), Value::as_u64)?;
        // The converter knows only the control tokens that a model's settings name.
        let tokens = spellings.iter().zip(kinds).map(|(spelling, kind)| Token {
            spelling,
            kind: if kind == NORMAL && END_OF_TURN.contains(spelling) { CONTROL } else { kind },
        });
        let tokens: Vec<_> = tokens.collect();

        let mut named_tokens = BTreeMap::new();
        for (role, key) in [("bos", "bos"), ("eos", "eos"), ("unk", "unknown"), ("pad", "padding")] {
            if let Some(spelling) = file.id(key).and_then(|id| spellings.get(id as usize)) {
                named_tokens.insert(format!("{role}_token"), (*spelling).to_owned());
            }
        }
        let (mut tokenizer, usually_adds_bos) = match file.text("model")? {
            "gpt2" => {
                let pre_tokenizer = PreTokenizer::named(file.text("pre")?)?;
                (byte_level(&file, pre_tokenizer)?, pre_tokenizer.add_bos)
            }
            "llama" => (sentence_piece(&file, &tokens)?, true),
            "gemma4" => (characters(&tokens, json!(file.list("merges", Value::as_str)?), false), true),
            name => {
                let supported = "gpt2 (byte-level BPE), llama (SentencePiece), gemma4".to_owned();
                return Err(Error::Unsupported { what: "tokenizer", name: name.to_owned(), supported });
            }
        };
        let used = tokens.iter().enumerate().filter(|(_, token)| token.kind != UNUSED);
        tokenizer["model"]["vocab"] = used.map(|(id, token)| (token.spelling, id)).collect();
        tokenizer["added_tokens"] = added_tokens(&file, &tokens);

        let template = |key: &str| metadata.get(key).and_then(Value::as_str).map(str::to_owned);
        let declared = Declared {
            tokenizer,
            named_tokens,
            add_bos: Some(file.flag("add_bos_token").unwrap_or(usually_adds_bos)),
            end_tokens: ["eos", "eot", "eom"].into_iter().filter_map(|role| file.id(role)).collect(),
            default_template: template("tokenizer.chat_template"),
            tool_template: template("tokenizer.chat_template.tool_use"),
        };
        Ok(declared.into_spec())
    }
}

fn byte_level(file: &Metadata, pre_tokenizer: &PreTokenizer) -> Result<Value, Error> {
    let merges = file.list("merges", Value::as_str)?;
    Ok(json!({
        "normalizer": pre_tokenizer.normalizer(),
        "pre_tokenizer": pre_tokenizer.steps(),
        "model": {"type": "BPE", "merges": merges, "ignore_merges": pre_tokenizer.whole_words},
    }))
}

/// SentencePiece joins the neighbours that make the best-scored piece. That is BPE with a merge for
/// every way to cut a piece into two others, ranked by the piece's score.
fn sentence_piece(file: &Metadata, tokens: &[Token]) -> Result<Value, Error> {
    let scores = file.per_token("scores", tokens.len(), Value::as_f64)?;
    let normal = tokens.iter().zip(scores).filter(|(token, _)| token.kind == NORMAL);
    let mut pieces: Vec<_> = normal.map(|(token, score)| (token.spelling, score)).collect();
    pieces.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    let known: HashSet<_> = pieces.iter().map(|(piece, _)| *piece).collect();
    let merges: Vec<_> = pieces
        .iter()
        .flat_map(|(piece, _)| piece.char_indices().rev().map(|(at, _)| piece.split_at(at)))
        .filter(|(left, right)| known.contains(left) && known.contains(right))
        .collect();
    Ok(characters(tokens, json!(merges), file.flag("add_space_prefix").unwrap_or(true)))
}

/// BPE over characters, with `▁` for a space and single bytes for what the vocabulary lacks.
fn characters(tokens: &[Token], merges: Value, starts_with_space: bool) -> Value {
    let prefix = starts_with_space.then(|| json!({"type": "Prepend", "prepend": "▁"}));
    let spaces = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let unknown = tokens.iter().find(|token| token.kind == UNKNOWN).map(|token| token.spelling);
    json!({
        "normalizer": {"type": "Sequence", "normalizers": prefix.into_iter().chain([spaces]).collect::<Value>()},
        "model": {"type": "BPE", "merges": merges, "byte_fallback": true, "unk_token": unknown, "fuse_unk": true},
    })
}

/// The tokens that are matched in the text before it is split into words.
fn added_tokens(file: &Metadata, tokens: &[Token]) -> Value {
    // GGUF has no place for strip attributes. Phi-3's chat tokens swallow the whitespace after them.
    // Phi-4 shares its architecture but not its SentencePiece vocabulary.
    let is_phi3 = file.0.get("general.architecture").is_some_and(|name| name == "phi3")
        && file.get("model").is_some_and(|model| model == "llama");
    let added =
        tokens.iter().enumerate().filter(|(_, token)| matches!(token.kind, UNKNOWN | CONTROL | USER_DEFINED));
    added
        .map(|(id, token)| {
            let rstrip = is_phi3 && !matches!(token.spelling, "<unk>" | "<s>" | "<|endoftext|>");
            json!({
                "id": id, "content": token.spelling, "special": token.kind != USER_DEFINED,
                "normalized": false, "single_word": false, "lstrip": false, "rstrip": rstrip,
            })
        })
        .collect()
}

impl<'a> Metadata<'a> {
    fn get(&self, name: &str) -> Option<&'a Value> {
        self.0.get(&format!("tokenizer.ggml.{name}"))
    }

    fn flag(&self, name: &str) -> Option<bool> {
        self.get(name)?.as_bool()
    }

    fn id(&self, role: &str) -> Option<u32> {
        token_id(self.get(&format!("{role}_token_id"))?)
    }

    fn required<T>(&self, name: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<T, Error> {
        let value = self.get(name).ok_or_else(|| bad_key(name, "is missing"))?;
        read(value).ok_or_else(|| bad_key(name, "has the wrong type"))
    }

    fn text(&self, name: &str) -> Result<&'a str, Error> {
        self.required(name, Value::as_str)
    }

    fn list<T>(&self, name: &str, item: fn(&'a Value) -> Option<T>) -> Result<Vec<T>, Error> {
        self.required(name, |value| value.as_array()?.iter().map(item).collect())
    }

    fn per_token<T>(
        &self,
        name: &str,
        tokens: usize,
        item: fn(&'a Value) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let list = self.list(name, item)?;
        if list.len() != tokens {
            return Err(bad_key(name, &format!("has {} entries for {tokens} tokens", list.len())));
        }
        Ok(list)
    }
}

fn bad_key(name: &str, problem: &str) -> Error {
    Error::Metadata { key: format!("tokenizer.ggml.{name}"), problem: problem.to_owned() }
}
