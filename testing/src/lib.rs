//! For tests that need an outside tool, or data that is not in the repository.

use std::io::Write;
use std::path::{Path, PathBuf};

/// Says why a test cannot run here. In CI every test must run.
pub fn skip(reason: &str) {
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{reason}");
    // Not `eprintln!`, which the test harness hides when a test passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED: {reason}");
}

/// Public test data that is kept next to the repository. Without it, the test is [skipped](skip).
pub fn shared_data(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("../shared/data").join(name);
    if !path.exists() {
        skip(&format!("{} is missing", path.display()));
        return None;
    }
    Some(path)
}
