//! What the pre-tokenizer names in GGUF files stand for.
//!
//! The patterns are spelled exactly as in the models' `tokenizer.json`: the tokenizers crate knows
//! those spellings and splits them without a regex engine.

use serde_json::{Value, json};

use crate::Error;

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const CL100K: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN2: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const QWEN35: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}",
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const O200K: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);
const TEKKEN: &str = concat!(
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
);

pub(super) struct PreTokenizer {
    names: &'static [&'static str],
    pattern: &'static str,
    /// Digits are split off one by one before the pattern runs.
    single_digits: bool,
    /// Text is put in Unicode's composed form first.
    nfc: bool,
    /// A word that is in the vocabulary is one token, whatever the merges say.
    pub whole_words: bool,
    /// Whether raw prompts start with BOS when the file does not say.
    pub add_bos: bool,
}

const fn splitting(names: &'static [&'static str], pattern: &'static str) -> PreTokenizer {
    PreTokenizer { names, pattern, single_digits: false, nfc: false, whole_words: false, add_bos: false }
}

const KNOWN: &[PreTokenizer] = &[
    splitting(&["gpt-2", "phi-2"], GPT2),
    PreTokenizer { nfc: true, ..splitting(&["olmo", "mpt"], GPT2) },
    PreTokenizer { single_digits: true, ..splitting(&["smollm", "starcoder", "refact"], GPT2) },
    splitting(&["dbrx", "smaug-bpe"], CL100K),
    PreTokenizer {
        whole_words: true,
        add_bos: true,
        ..splitting(&["llama-bpe", "llama3", "llama-v3", "pixtral"], CL100K)
    },
    PreTokenizer { nfc: true, ..splitting(&["qwen2", "deepseek-r1-qwen"], QWEN2) },
    PreTokenizer { nfc: true, ..splitting(&["qwen35"], QWEN35) },
    PreTokenizer { whole_words: true, ..splitting(&["gpt-4o"], O200K) },
    PreTokenizer { whole_words: true, add_bos: true, ..splitting(&["tekken"], TEKKEN) },
];

impl PreTokenizer {
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        KNOWN.iter().find(|known| known.names.contains(&name)).ok_or_else(|| Error::Unsupported {
            what: "pre-tokenizer",
            name: name.to_owned(),
            supported: KNOWN.iter().map(|known| known.names.join(", ")).collect::<Vec<_>>().join(", "),
        })
    }

    pub fn normalizer(&self) -> Value {
        if self.nfc { json!({"type": "NFC"}) } else { Value::Null }
    }

    pub fn steps(&self) -> Value {
        let digits = self.single_digits.then(|| json!({"type": "Digits", "individual_digits": true}));
        let words = json!({
            "type": "Split", "pattern": {"Regex": self.pattern}, "behavior": "Isolated", "invert": false,
        });
        let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false});
        json!({"type": "Sequence", "pretokenizers": digits.into_iter().chain([words, bytes]).collect::<Value>()})
    }
}
