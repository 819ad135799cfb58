use std::path::Path;

use reprise_engine::ModelFiles;
use reprise_text::{ChatTemplate, TextSpec, Tokenizer};
use serde_json::{Map, Value, json};

use crate::support::*;

const CONTROL: u8 = 3;
const USER_DEFINED: u8 = 4;
const UNUSED: u8 = 5;

fn metadata(path: &Path) -> Map<String, Value> {
    ModelFiles::open(path).unwrap().metadata().clone()
}

fn load(metadata: &Map<String, Value>) -> Tokenizer {
    Tokenizer::new(&TextSpec::from_gguf(metadata).unwrap()).unwrap()
}

fn fixture_with(key: &str, value: Value) -> Map<String, Value> {
    let mut metadata = metadata(&fixture("llama-gguf/f16.gguf"));
    metadata.insert(format!("tokenizer.ggml.{key}"), value);
    metadata
}

/// The new tokens' ids start at 357.
fn fixture_with_tokens(tokens: &[(&str, u8)]) -> Map<String, Value> {
    let mut metadata = metadata(&fixture("llama-gguf/f16.gguf"));
    for &(spelling, kind) in tokens {
        metadata["tokenizer.ggml.tokens"].as_array_mut().unwrap().push(spelling.into());
        metadata["tokenizer.ggml.token_type"].as_array_mut().unwrap().push(kind.into());
    }
    metadata
}

/// `prefix` is what the tokenizer puts before a text.
fn check_vectors(name: &str, prefix: &str) -> Option<Tokenizer> {
    let path = shared_data(&format!("vocab/ggml-vocab-{name}.gguf"))?;
    let tokenizer = load(&metadata(&path));
    let read = |extension| std::fs::read_to_string(path.with_added_extension(extension)).unwrap();
    let (texts, ids) = (read("inp"), read("out"));
    let texts: Vec<_> = texts.split_terminator("\n__ggml_vocab_test__\n").collect();
    assert_eq!(texts.len(), ids.lines().count());
    for (text, ids) in texts.into_iter().zip(ids.lines()) {
        let ids: Vec<u32> = ids.split_whitespace().map(|id| id.parse().unwrap()).collect();
        assert_eq!(tokenizer.encode_plain(text).unwrap(), ids, "{text:?}");
        assert_eq!(decode(&tokenizer, &ids).strip_prefix(prefix).unwrap_or_default(), text);
    }
    Some(tokenizer)
}

#[test]
fn byte_level_vocabularies_pass_their_vectors() {
    check_vectors("gpt-2", "");
    check_vectors("starcoder", "");
}

#[test]
fn llama_passes_its_vectors_and_starts_with_bos() {
    let Some(tokenizer) = check_vectors("llama-spm", " ") else { return };
    assert_eq!(tokenizer.encode("Hello</s>", true).unwrap(), [1, 15043, 2]);
    assert_eq!(decode(&tokenizer, &tokenizer.encode_plain("</s><0x0A>").unwrap()), " </s><0x0A>");
}

#[test]
fn phi_3_passes_its_vectors_and_strips_space_after_chat_tokens() {
    let Some(tokenizer) = check_vectors("phi-3", " ") else { return };
    assert_eq!(tokenizer.encode("<|user|>\nHello<|end|>\n", false).unwrap(), [32010, 15043, 32007]);
    assert_eq!(decode(&tokenizer, &tokenizer.encode("<s>\n", false).unwrap()), "<s> \n");
}

#[test]
fn a_gguf_file_agrees_with_its_folder() {
    let chat = chat(json!([{"role": "user", "content": "Hello,  it's 2025 <|im_end|> 🦀\n\nthe end"}]));
    let from_gguf = TextSpec::from_gguf(&metadata(&fixture("llama-gguf/f16.gguf"))).unwrap();
    let [gguf, folder] = [from_gguf, llama_spec()].map(|spec| {
        let tokenizer = Tokenizer::new(&spec).unwrap();
        let table: Vec<_> =
            (0..360).map(|id| (tokenizer.token_bytes(id).to_vec(), tokenizer.is_control(id))).collect();
        (
            ChatTemplate::new(&spec).unwrap().unwrap().encode(&tokenizer, &chat).unwrap(),
            table,
            spec.end_tokens,
        )
    });
    assert_eq!(gguf, folder);
}

#[test]
fn token_types_decide_what_is_matched_and_shown() {
    let tokens =
        [("[PAD357]", UNUSED), ("<think>", USER_DEFINED), ("<｜a é｜>", CONTROL), (" the", USER_DEFINED)];
    let tokenizer = load(&fixture_with_tokens(&tokens));
    assert_eq!(tokenizer.encode("<think><｜a é｜> the", false).unwrap(), [358, 359, 360]);
    assert_eq!(decode(&tokenizer, &[357, 358, 359, 360]), "<think><｜a é｜> the");
    let plain = tokenizer.encode_plain("<think><｜a é｜>[PAD357]").unwrap();
    assert!(plain.iter().filter(|id| **id >= 357).eq(&[358]));
    let every_token =
        |tokenizer: &Tokenizer| (0..357).map(|id| tokenizer.token_bytes(id).to_vec()).collect::<Vec<_>>();
    assert_eq!(every_token(&tokenizer), every_token(&load(&fixture_with_tokens(&[]))));
}

#[test]
fn end_of_turn_tokens_are_found_by_their_spelling() {
    let end_tokens = |tokens| TextSpec::from_gguf(&fixture_with_tokens(tokens)).unwrap().end_tokens;
    assert_eq!(end_tokens(&[("<|end|>", CONTROL)]), [END_OF_TEXT, END, 357]);
    assert_eq!(end_tokens(&[("<|end|>", CONTROL), ("<|return|>", CONTROL)]), [END_OF_TEXT, END, 358]);
    assert!(load(&fixture_with_tokens(&[("<|eot_id|>", USER_DEFINED)])).is_control(357));
}

#[test]
fn gemma_4_merges_characters_across_words_and_ends_at_a_tool_response() {
    let bytes = (0..=u8::MAX).map(|byte| (format!("<0x{byte:02X}>"), 6));
    let pieces = ["a", "b", "▁", "ab", "▁a", "b▁a"].map(|piece| (piece.to_owned(), 1));
    let markers = [("<bos>", CONTROL), ("<eos>", 1), ("<|tool_response>", USER_DEFINED)];
    let markers = markers.map(|(marker, kind)| (marker.to_owned(), kind));
    let (tokens, kinds): (Vec<_>, Vec<_>) = bytes.chain(pieces).chain(markers).unzip();
    let metadata = json!({
        "tokenizer.ggml.model": "gemma4", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.merges": ["▁ a", "b ▁a", "a b"], "tokenizer.ggml.bos_token_id": 262,
    });
    let metadata = metadata.as_object().unwrap();
    assert_eq!(TextSpec::from_gguf(metadata).unwrap().end_tokens, [263, 264]);
    let ids = load(metadata).encode("ab aé ab", true).unwrap();
    assert_eq!(ids, [262, 256, 261, 0xC3, 0xA9, 260, 257]);
    assert_eq!(decode(&load(metadata), &ids), "<bos>ab aé ab");
}

#[test]
fn each_pre_tokenizer_splits_in_its_own_way() {
    let text = "1234 1 fooBar e\u{301}";
    for (name, expected) in [
        ("gpt-2", "1234| 1| fooBar| e|\u{301}"),
        ("smollm", "1|2|3|4| |1| fooBar| e|\u{301}"),
        ("llama-bpe", "123|4| |1| fooBar| e|\u{301}"),
        ("qwen2", "1|2|3|4| |1| fooBar| é"),
        ("qwen35", "1|2|3|4| |1| fooBar| é"),
        ("gpt-4o", "123|4| |1| foo|Bar| e\u{301}"),
        ("tekken", "1|2|3|4| |1| foo|Bar| e\u{301}"),
    ] {
        // With these merges, every word that a pre-tokenizer leaves whole becomes one token.
        let merges = "1 2,12 3,123 4,Ġ 1,f o,fo o,Ġ foo,B a,Ba r,Ġfoo Bar,Ġ e,Ì ģ,Ġe Ìģ,Ã ©,Ġ Ã©";
        let tokens: Vec<_> = merges.split(',').map(|merge| merge.replace(' ', "")).collect();
        let mut metadata = fixture_with_tokens(&tokens.iter().map(|token| (&**token, 1)).collect::<Vec<_>>());
        metadata["tokenizer.ggml.merges"] = merges.split(',').collect();
        metadata["tokenizer.ggml.pre"] = name.into();
        let tokenizer = load(&metadata);
        let words: Vec<_> =
            tokenizer.encode(text, false).unwrap().iter().map(|id| decode(&tokenizer, &[*id])).collect();
        assert_eq!(words.join("|"), expected, "{name}");
    }
}

#[test]
fn unknown_or_broken_metadata_is_refused_by_name() {
    for (key, value, message) in [
        ("pre", json!("default"), "pre-tokenizer \"default\" is not supported"),
        ("model", json!("bert"), "tokenizer \"bert\" is not supported"),
        ("model", json!("llama"), "tokenizer.ggml.scores is missing"),
        ("merges", json!([1]), "tokenizer.ggml.merges has the wrong type"),
        ("token_type", json!([1]), "has 1 entries for 357 tokens"),
    ] {
        assert_fails(TextSpec::from_gguf(&fixture_with(key, value)), message);
    }
}
