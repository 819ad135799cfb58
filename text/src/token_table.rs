//! The bytes that each token stands for.

use ahash::HashMap;
use tokenizers::pipeline::Model;

use crate::Error;

/// Four times the largest vocabulary in use. The table has a row for every id up to the highest.
const MAX_TOKENS: usize = 1 << 20;

#[derive(Clone, Default)]
pub(crate) struct TokenEntry {
    pub bytes: Box<[u8]>,
    pub is_control: bool,
}

pub(crate) fn token_table(tokenizer: &tokenizers::Tokenizer) -> Result<Vec<TokenEntry>, Error> {
    let is_byte_level = matches!(tokenizer.get_model(), Model::BPE(model) if model.is_byte_level());
    let alphabet = byte_alphabet();
    let added: HashMap<_, _> = tokenizer.get_added_vocabulary().get_added_tokens_decoder().collect();
    let mut table = Vec::new();
    for (spelling, id) in tokenizer.get_vocab(true) {
        let row = id as usize;
        if row >= MAX_TOKENS {
            return Err(Error::tokenizer(format!("token id {id} is past the limit of {MAX_TOKENS} tokens")));
        }
        let is_control = added.get(&id).is_some_and(|token| token.special);
        let bytes = match added.get(&id) {
            Some(token) if is_control || is_byte_level => token.content.clone().into_bytes(),
            _ if is_byte_level => {
                spelling.chars().filter_map(|letter| alphabet.get(&letter).copied()).collect()
            }
            _ => piece_bytes(&spelling),
        };
        table.resize(table.len().max(row + 1), TokenEntry::default());
        table[row] = TokenEntry { bytes: bytes.into(), is_control };
    }
    Ok(table)
}

/// Byte-level BPE writes visible Latin-1 bytes as themselves, and the others in order from U+0100.
fn byte_alphabet() -> HashMap<char, u8> {
    let (visible, hidden): (Vec<u8>, Vec<u8>) =
        (0..=u8::MAX).partition(|byte| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..));
    visible.into_iter().map(|byte| (char::from(byte), byte)).chain(('\u{100}'..).zip(hidden)).collect()
}

/// SentencePiece writes a lone byte as `<0x0A>` and a space as `▁`.
fn piece_bytes(piece: &str) -> Vec<u8> {
    match piece.strip_circumfix("<0x", '>').and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
        Some(byte) => vec![byte],
        None => piece.replace('▁', " ").into_bytes(),
    }
}
