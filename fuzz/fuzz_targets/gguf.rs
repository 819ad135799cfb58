#![no_main]

use libfuzzer_sys::fuzz_target;
use reprise_engine::ModelFiles;
use reprise_text::TextSpec;

fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let Ok(files) = ModelFiles::open(file.path()) else { return };
    // It reads both ends of every tensor.
    files.fingerprint().unwrap();
    files.generation_settings().unwrap();
    let _ = TextSpec::from_gguf(files.metadata());
});
