use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};
pub use reprise_testing::shared_data;
use reprise_text::{Chat, ChatTemplate, TextSpec, Tokenizer};
use serde_json::Value;

// The control tokens of the fixtures.
pub const END_OF_TEXT: u32 = 0;
pub const START: u32 = 1;
pub const END: u32 = 2;

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn fixture(name: &str) -> PathBuf {
    repository().join("tests/fixtures").join(name)
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn llama_spec() -> TextSpec {
    TextSpec::from_folder(&fixture("llama")).unwrap()
}

pub fn template(source: &str) -> ChatTemplate {
    let mut spec = llama_spec();
    spec.chat_template = Some(source.to_owned());
    ChatTemplate::new(&spec).unwrap().unwrap()
}

pub fn chat(messages: Value) -> Chat {
    Chat {
        messages: serde_json::from_value(messages).unwrap(),
        add_generation_prompt: true,
        ..Chat::default()
    }
}

pub fn decode(tokenizer: &Tokenizer, ids: &[u32]) -> String {
    String::from_utf8(ids.iter().flat_map(|id| tokenizer.token_bytes(*id)).copied().collect()).unwrap()
}

pub fn controls(tokenizer: &Tokenizer, ids: &[u32]) -> Vec<u32> {
    ids.iter().copied().filter(|id| tokenizer.is_control(*id)).collect()
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T, reprise_text::Error>, expected: &str) {
    let message = result.err().expect("it should fail").to_string();
    assert!(message.contains(expected), "{message}");
}
