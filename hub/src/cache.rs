//! One repository's folder in the Hugging Face cache.
//!
//! `blobs/HASH` holds a file, `snapshots/COMMIT/PATH` links to it, and `refs/main` names the commit.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::client::RemoteFile;
use crate::name::ModelName;
use crate::{Error, select};

pub(crate) struct RepoCache {
    root: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, repo: &str) -> Self {
        let folder = format!("models--{}", repo.replace('/', "--"));
        Self { root: cache.join(&folder), locks: cache.join(".locks").join(folder) }
    }

    /// The model, if all of it is in the snapshot of `main`.
    pub fn find(&self, name: &ModelName) -> Option<PathBuf> {
        let snapshot = self.snapshot(&self.main()?);
        let paths = files_under(&snapshot);
        let paths: Vec<&str> =
            paths.iter().filter_map(|path| path.strip_prefix(&snapshot).ok()?.to_str()).collect();
        select::gather(name, &paths, |path| Ok(snapshot.join(path))).ok()
    }

    /// Puts a file into a snapshot, calling `create_blob` if the cache does not hold its contents.
    /// Writes nothing if the file is there, so a full cache may be read-only.
    pub fn link(
        &self,
        commit: &str,
        path: &str,
        remote: &RemoteFile,
        create_blob: impl FnOnce(&Path) -> Result<(), Error>,
    ) -> Result<PathBuf, Error> {
        let is_whole = |file: &Path| fs::metadata(file).is_ok_and(|file| file.len() == remote.size);
        let link = self.snapshot(commit).join(path);
        if is_whole(&link) {
            return Ok(link);
        }
        let _lock = self.lock(&remote.hash)?;
        let blob = self.root.join("blobs").join(&remote.hash);
        if !is_whole(&blob) {
            create_parent(&blob)?;
            create_blob(&blob)?;
        }
        if !is_whole(&link) {
            let up = "../".repeat(Path::new(path).components().count() + 1);
            let target = format!("{up}blobs/{}", remote.hash);
            put(&link, |staged| std::os::unix::fs::symlink(target, staged))?;
        }
        Ok(link)
    }

    pub fn set_main(&self, commit: &str) -> Result<(), Error> {
        if self.main().as_deref() == Some(commit) {
            return Ok(());
        }
        let _lock = self.lock("main")?;
        put(&self.root.join("refs/main"), |staged| fs::write(staged, commit))
    }

    fn main(&self) -> Option<String> {
        Some(fs::read_to_string(self.root.join("refs/main")).ok()?.trim().to_owned())
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    /// Waits for other processes. For a blob, this is the lock that Python's huggingface_hub takes.
    fn lock(&self, name: &str) -> Result<File, Error> {
        let path = self.locks.join(format!("{name}.lock"));
        create_parent(&path)?;
        let file = File::create(&path).map_err(Error::at(&path))?;
        if file.try_lock().is_err() {
            tracing::info!("waiting for another download, which holds {}", path.display());
            file.lock().map_err(Error::at(&path))?;
        }
        Ok(file)
    }
}

/// Replaces `path` in one step, so that readers never see it missing or half written.
fn put(path: &Path, create: impl FnOnce(&Path) -> std::io::Result<()>) -> Result<(), Error> {
    create_parent(path)?;
    let staged = path.with_added_extension("staged");
    // One may be left from a crash. Any other failure shows again in the next step.
    let _ = fs::remove_file(&staged);
    create(&staged).and_then(|()| fs::rename(&staged, path)).map_err(Error::at(path))
}

fn create_parent(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(Error::at(parent)))
}

/// Leaves out links whose blob is gone.
fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_file() { vec![path] } else { files_under(&path) }).collect()
}
