//! Keeps compiled kernels on disk for the next start. A file is a checksum, then the machine code.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::Result;

/// A model needs about six. Past this many, the oldest go.
const MAX_FILES: usize = 256;

pub struct CubinCache {
    folder: Option<PathBuf>,
}

impl CubinCache {
    pub fn of_user() -> Self {
        let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let root = named.or_else(|| Some(env::home_dir()?.join(".cache")));
        Self { folder: root.map(|root| root.join("reprise/kernels")) }
    }

    /// A file that is missing, damaged or impossible to write costs only the time to compile.
    pub fn get_or_compile(
        &self,
        key: &blake3::Hash,
        compile: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let Some(folder) = &self.folder else { return compile() };
        let checksum = |cubin: &[u8]| blake3::keyed_hash(key.as_bytes(), cubin);
        let path = folder.join(key.to_hex().as_str());
        if let Ok(file) = fs::read(&path)
            && let Some((stated, cubin)) = file.split_first_chunk()
            && checksum(cubin) == *stated
        {
            return Ok(cubin.to_vec());
        }
        let cubin = compile()?;
        if let Err(error) = store(folder, &path, &[checksum(&cubin).as_bytes(), &cubin[..]].concat()) {
            tracing::warn!("cannot keep compiled kernels in {}: {error}", folder.display());
        }
        Ok(cubin)
    }
}

/// A reader that meets a half-written file finds its checksum wrong.
fn store(folder: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let dated = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        Some((entry.metadata().ok()?.modified().ok()?, entry.path()))
    };
    let mut files = Vec::from_iter(fs::read_dir(folder)?.filter_map(dated));
    files.sort_unstable();
    for (_, old) in files.iter().rev().skip(MAX_FILES - 1) {
        // Another replica may have removed it.
        let _ = fs::remove_file(old);
    }
    fs::write(path, bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(cache: &CubinCache, key: usize, compiled: &str) -> String {
        let cubin = cache.get_or_compile(&blake3::hash(&key.to_le_bytes()), || Ok(compiled.into()));
        String::from_utf8(cubin.unwrap()).unwrap()
    }

    #[test]
    fn only_an_intact_file_for_the_same_program_spares_compiling() {
        let folder = tempfile::tempdir().unwrap();
        let cache = CubinCache { folder: Some(folder.path().into()) };
        assert_eq!([get(&cache, 1, "first"), get(&cache, 1, "second")], ["first"; 2]);

        let path = |key: usize| folder.path().join(blake3::hash(&key.to_le_bytes()).to_hex().as_str());
        fs::copy(path(1), path(2)).unwrap();
        assert_eq!(get(&cache, 2, "other"), "other");
        let whole = fs::read(path(1)).unwrap();
        for length in [0, 20, whole.len() - 1] {
            fs::write(path(1), &whole[..length]).unwrap();
            assert_eq!([get(&cache, 1, "again"), get(&cache, 1, "not again")], ["again"; 2]);
        }
    }

    #[test]
    fn it_stays_bounded_and_needs_no_place_to_write() {
        let folder = tempfile::tempdir().unwrap();
        let cache = CubinCache { folder: Some(folder.path().into()) };
        (0..MAX_FILES + 9).for_each(|key| drop(get(&cache, key, "code")));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), MAX_FILES);
        assert_eq!(get(&CubinCache { folder: Some("/dev/null/kernels".into()) }, 1, "code"), "code");
    }
}
