//! What a model's files say about text, in one form for every file format.

mod folder;
mod gguf;
mod pre_tokenizer;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Tokens that end a turn in some family. Many models declare only one of those they use.
const END_OF_TURN: [&str; 13] = [
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<end_of_turn>",
    "<turn|>",
    "<eos>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
];

/// All that a router needs to turn chats into tokens, and tokens into text, without the model's files.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct TextSpec {
    /// Jinja source.
    pub chat_template: Option<String>,
    /// The tokens that end a reply, in ascending order.
    pub end_tokens: Vec<u32>,
    pub(crate) tokenizer_json: String,
    /// Spellings by role, such as `bos_token`.
    pub(crate) named_tokens: BTreeMap<String, String>,
    /// `None` leaves it to the tokenizer's post-processor.
    pub(crate) add_bos: Option<bool>,
}

impl TextSpec {
    /// The spelling of the token with a role, such as `bos_token`.
    pub fn named_token(&self, role: &str) -> Option<&str> {
        self.named_tokens.get(role).map(String::as_str)
    }
}

/// What a file format declares.
struct Declared {
    tokenizer: Value,
    named_tokens: BTreeMap<String, String>,
    add_bos: Option<bool>,
    end_tokens: Vec<u32>,
    default_template: Option<String>,
    tool_template: Option<String>,
}

impl Declared {
    fn into_spec(mut self) -> TextSpec {
        let added = self.tokenizer.get_mut("added_tokens").and_then(Value::as_array_mut);
        let added = added.map_or(&mut [][..], Vec::as_mut_slice);
        // In gpt-oss, <|end|> closes one of several messages of a reply.
        let replies_have_parts = added.iter().any(|token| token["content"] == "<|return|>");
        for token in added {
            let (Some(spelling), Some(id)) = (token["content"].as_str(), token_id(&token["id"])) else {
                continue;
            };
            let is_named = |role| self.named_tokens.get(role).is_some_and(|named| named == spelling);
            let ends_turn = END_OF_TURN.contains(&spelling) && !(replies_have_parts && spelling == "<|end|>");
            if ends_turn || is_named("eos_token") {
                self.end_tokens.push(id);
            }
            // Fine-tunes often add these as ordinary tokens, which a message could then spell.
            if is_named("bos_token") || self.end_tokens.contains(&id) {
                token["special"] = true.into();
            }
        }
        self.end_tokens.sort_unstable();
        self.end_tokens.dedup();
        TextSpec {
            chat_template: crate::template::combine(self.default_template, self.tool_template),
            end_tokens: self.end_tokens,
            tokenizer_json: self.tokenizer.to_string(),
            named_tokens: self.named_tokens,
            add_bos: self.add_bos,
        }
    }
}

fn token_id(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

impl std::fmt::Debug for TextSpec {
    /// Leaves out the megabytes of vocabulary.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TextSpec")
            .field("end_tokens", &self.end_tokens)
            .field("named_tokens", &self.named_tokens)
            .finish_non_exhaustive()
    }
}
