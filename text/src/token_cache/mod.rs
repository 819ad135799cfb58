//! Spares a chat's next turn from tokenizing its history again.
//!
//! The tokenizer first finds its control tokens, and then takes the text between two of them on its
//! own. So a prompt that is cut just before control tokens gives, piece by piece, the ids of the whole.
//! Pieces are found by their text and not their place, so those after an edit are found too.

mod store;

use std::sync::{Arc, Mutex};

use tokenizers::pipeline::{Segment, SpecialSegmentIterator};

use self::store::Store;
use crate::{Error, Tokenizer};

/// For each model. It holds between 6 and 12 million tokens with their text.
const CAPACITY_BYTES: usize = 128 << 20;
/// Less than this is tokenized about as fast as it is stored.
const MIN_PROMPT_BYTES: usize = 2048;
const MIN_PIECE_BYTES: usize = 256;

pub(crate) struct TokenCache {
    /// `None` if the tokenizer's prompts cannot be cut.
    store: Option<Mutex<Store>>,
}

impl TokenCache {
    pub fn new(tokenizer: &tokenizers::Tokenizer) -> Self {
        // Such a token is matched or not by what follows it, which a cut would hide.
        let mut added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let looks_ahead = added.any(|(_, token)| token.single_word);
        Self { store: (!looks_ahead).then(|| Mutex::new(Store::new(CAPACITY_BYTES))) }
    }
}

impl Tokenizer {
    /// The same ids as `encode_quoted`. What one namespace has sent never makes another's quicker.
    pub(crate) fn encode_cached(&self, text: &str, namespace: &[u8]) -> Result<Vec<u32>, Error> {
        let Some(store) = self.cache.store.as_ref().filter(|_| text.len() >= MIN_PROMPT_BYTES) else {
            return self.encode_quoted(text);
        };
        let store = || store.lock().expect("no holder of the lock panics");
        let mut pieces = Vec::new();
        let mut start = 0;
        for end in self.cuts(text) {
            if end - start < MIN_PIECE_BYTES && end < text.len() {
                continue;
            }
            let piece = &text[std::mem::replace(&mut start, end)..end];
            let known = store().get(namespace, piece);
            pieces.push(match known {
                Some(ids) => ids,
                None => {
                    let ids = Arc::<[u32]>::from(self.encode_quoted(piece)?);
                    store().insert(namespace, piece, ids.clone());
                    ids
                }
            });
        }
        // Freeing half the cache takes a while, so it is done without the lock.
        let expired = store().age();
        drop(expired);
        Ok(pieces.concat())
    }

    /// Where text gives way to an added token, as the tokenizer itself finds them, and then the end.
    fn cuts(&self, text: &str) -> impl Iterator<Item = usize> {
        let segments = SpecialSegmentIterator::new(text, self.inner.get_added_vocabulary(), false, false);
        let ends = segments.filter_map(|segment| match segment {
            Segment::Text { text, input_offset } => Some(input_offset + text.len()),
            Segment::SpecialToken(_) => None,
        });
        ends.filter(|&end| end < text.len()).chain([text.len()])
    }
}

#[cfg(test)]
mod tests {
    use crate::{TextSpec, Tokenizer};

    #[test]
    fn a_next_turn_is_made_from_the_stored_pieces_of_its_own_namespace() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/llama");
        let tokenizer = Tokenizer::new(&TextSpec::from_folder(folder.as_ref()).unwrap()).unwrap();
        let opening = format!("<|im_start|>user\n{}", "the cat sat ".repeat(200));
        let (first, next) = (format!("{opening}<|im_end|>"), format!("{opening}<|im_end|>\nmore"));
        tokenizer.encode_cached(&first, b"a").unwrap();

        // Wrong ids in the store show in whatever is made from it.
        let mut store = tokenizer.cache.store.as_ref().unwrap().lock().unwrap();
        assert!(store.get(b"a", &opening).is_some());
        store.insert(b"a", &opening, [7].into());
        drop(store);
        assert_eq!(tokenizer.encode_cached(&next, b"a").unwrap()[..2], [7, 2]);
        assert_eq!(tokenizer.encode_cached(&next, b"b").unwrap(), tokenizer.encode_quoted(&next).unwrap());
    }
}
