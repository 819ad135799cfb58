//! Model files made for one test.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::process::{LLAMA, skip};
use crate::routes::with;

/// A copy of the fixture's folder, with `fields` laid over one of its JSON files.
pub fn llama_with(file: &str, fields: Value) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(LLAMA).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    let path = copy.path().join(file);
    fs::write(&path, with(&read_json(&path), fields).to_string()).unwrap();
    copy
}

pub fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// A path in the public test data. It is relative, since command lines are split at spaces.
pub fn shared_file(name: &str) -> Option<String> {
    reprise_testing::shared_data(name).map(|_| format!("{}/{name}", reprise_testing::SHARED_DATA))
}

/// The files with an extension in a folder of the public test data.
pub fn shared_data(folder: &str, extension: &str) -> Vec<PathBuf> {
    let Some(folder) = shared_file(folder) else { return Vec::new() };
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|own| own == extension)));
    if paths.is_empty() {
        skip(&format!("{folder} has no .{extension} file"));
    }
    paths
}

/// Makes a GGUF file that holds only a vocabulary into a llama of one layer, with every weight zero.
pub fn with_weights(vocabulary: &[u8]) -> Vec<u8> {
    const WIDTH: u64 = 32;
    /// More than any of the vocabularies has. Models pad theirs too.
    const ROWS: u64 = 51_200;
    let string = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let entry = |key: &str, kind: u32, value: &[u8]| [&string(key), &kind.to_le_bytes()[..], value].concat();
    let number = |key: &str, value: u64| entry(&format!("llama.{key}"), 10, &value.to_le_bytes());
    // These come after the file's own entries, and replace them.
    let entries = [
        entry("general.architecture", 8, &string("llama")),
        entry("llama.attention.layer_norm_rms_epsilon", 6, &1e-5f32.to_le_bytes()),
        number("block_count", 1),
        number("context_length", 64),
        number("vocab_size", ROWS),
        number("embedding_length", WIDTH),
        number("feed_forward_length", WIDTH),
        number("rope.dimension_count", WIDTH),
        number("attention.head_count", 1),
        number("attention.head_count_kv", 1),
    ];
    let tensor = |name: String, shape: &[u64]| {
        let shape_bytes = shape.iter().flat_map(|size| size.to_le_bytes()).collect();
        // F32, at offset 0: all tensors share their zeros.
        [
            string(&format!("{name}.weight")),
            (shape.len() as u32).to_le_bytes().into(),
            shape_bytes,
            vec![0; 12],
        ]
        .concat()
    };
    let mut tensors = vec![tensor("token_embd".into(), &[WIDTH, ROWS])];
    tensors
        .extend(["output", "blk.0.attn", "blk.0.ffn"].map(|name| tensor(format!("{name}_norm"), &[WIDTH])));
    let matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"];
    tensors.extend(matrices.map(|name| tensor(format!("blk.0.{name}"), &[WIDTH, WIDTH])));

    let own_entries = u64::from_le_bytes(vocabulary[16..24].try_into().unwrap());
    let counts = [tensors.len() as u64, own_entries + entries.len() as u64].map(u64::to_le_bytes);
    let own = &vocabulary[24..metadata_end(vocabulary, own_entries)];
    let zeros = vec![0; (4 * WIDTH * ROWS + 32) as usize];
    [&vocabulary[..8], counts.as_flattened(), own, &entries.concat(), &tensors.concat(), &zeros].concat()
}

/// Padding may follow it.
fn metadata_end(file: &[u8], entries: u64) -> usize {
    let number =
        |at: usize, size: usize| file[at..at + size].iter().rfold(0, |sum, &byte| sum << 8 | byte as usize);
    let scalar_end = |at: usize, kind| match kind {
        8 => at + 8 + number(at, 8),
        0 | 1 | 7 => at + 1,
        2 | 3 => at + 2,
        4..=6 => at + 4,
        _ => at + 8,
    };
    (0..entries).fold(24, |at, _| {
        let at = scalar_end(at, 8);
        match number(at, 4) {
            9 => (0..number(at + 8, 8)).fold(at + 16, |item, _| scalar_end(item, number(at + 4, 4))),
            kind => scalar_end(at + 4, kind),
        }
    })
}
