//! For tests that need an outside tool, or data that is not in the repository.

use std::io::Write;
use std::path::{Path, PathBuf};

/// From the root of the repository.
pub const SHARED_DATA: &str = "../shared/data";

/// Says why a test cannot run here. CI installs every tool, so there this is a failure.
pub fn skip(reason: &str) {
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{reason}");
    report_skip(reason);
}

/// Public test data that is kept next to the repository. A clone comes without it, so even CI skips the
/// test if there is none at all.
pub fn shared_data(name: &str) -> Option<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(SHARED_DATA);
    let path = folder.join(name);
    if path.exists() {
        return Some(path);
    }
    match folder.exists() {
        true => skip(&format!("{SHARED_DATA}/{name} is missing")),
        false => report_skip(&format!("there is no {SHARED_DATA}")),
    }
    None
}

fn report_skip(reason: &str) {
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap_or("a test"));
    // Not `eprintln!`, which the test harness hides when a test passes.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// A model in `tests/fixtures`. The crate's folder is read at run time, so that test binaries can travel.
pub fn fixture(name: &str) -> PathBuf {
    let own = std::env::var_os("CARGO_MANIFEST_DIR").expect("Cargo names the folder of the crate under test");
    Path::new(&own).join("../tests/fixtures").join(name)
}
