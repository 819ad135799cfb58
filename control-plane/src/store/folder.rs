//! The embedded store, with a file for each key that is not under a lease.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::{Changes, EmbeddedStore, Error, Lease, Listing, Store};

/// Every key starts with it. Nothing else in the folder is ours.
const TOP: &str = "reprise";
const SUFFIX: &str = ".json";
const LOCK: &str = "reprise/lock";
/// Written whole and then renamed. One writer needs only one such name.
const UNFINISHED: &str = "reprise/unfinished";

pub struct FolderStore {
    memory: Arc<EmbeddedStore>,
    /// Writers take turns, so that files and memory change in the same order.
    files: Arc<Mutex<Files>>,
}

struct Files {
    root: PathBuf,
    _lock: File,
}

impl FolderStore {
    pub fn open(root: &Path) -> Result<Self, Error> {
        let mut listing = Listing::new();
        let files = Files::claim(root).and_then(|files| files.read(TOP, &mut listing).map(|()| files));
        let files = Arc::new(Mutex::new(files.map_err(|cause| unusable(root, cause))?));
        let memory = EmbeddedStore::default();
        listing.into_iter().for_each(|(key, value)| memory.set(&key, Some(value)));
        Ok(Self { memory: Arc::new(memory), files })
    }

    /// Sets `key` if what it holds passes `test`, and gives what it holds then. Once begun, a write is
    /// finished even if the caller goes away.
    async fn write(
        &self,
        key: &str,
        value: Option<Vec<u8>>,
        test: impl FnOnce(Option<&[u8]>) -> bool + Send,
    ) -> Result<Option<Vec<u8>>, Error> {
        let files = self.files.clone().lock_owned().await;
        let held = self.memory.value(key);
        if !test(held.as_deref()) {
            return Ok(held);
        }
        let (memory, key) = (self.memory.clone(), key.to_owned());
        let write = move || {
            files.write(&key, value.as_deref()).map_err(|cause| unusable(&files.root, cause))?;
            memory.set(&key, value.clone());
            Ok(value)
        };
        spawn_blocking(write).await.map_err(|stopped| Error::Folder(stopped.to_string()))?
    }
}

impl Files {
    fn claim(root: &Path) -> io::Result<Self> {
        create_private(&root.join(TOP))?;
        let lock = File::create(root.join(LOCK))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another process is using it"),
            TryLockError::Error(error) => error,
        })?;
        Ok(Self { root: root.into(), _lock: lock })
    }

    fn read(&self, prefix: &str, listing: &mut Listing) -> io::Result<()> {
        for entry in fs::read_dir(self.root.join(prefix))? {
            let entry = entry?;
            let name = format!("{prefix}/{}", entry.file_name().to_string_lossy());
            if entry.path().is_dir() {
                self.read(&name, listing)?;
            } else if let Some(key) = name.strip_suffix(SUFFIX) {
                listing.insert(key.into(), fs::read(entry.path())?);
            }
        }
        Ok(())
    }

    fn write(&self, key: &str, value: Option<&[u8]>) -> io::Result<()> {
        let path = self.root.join(format!("{key}{SUFFIX}"));
        let folder = path.parent().expect("it is below the root");
        let is_new = !folder.exists();
        create_private(folder)?;
        match value {
            Some(value) => {
                let mut file = File::create(self.root.join(UNFINISHED))?;
                file.write_all(value)?;
                file.sync_all()?;
                fs::rename(self.root.join(UNFINISHED), &path)?;
            }
            None => match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            },
        }
        let changed = folder.ancestors().take(if is_new { key.matches('/').count() } else { 1 });
        changed.into_iter().try_for_each(|folder| File::open(folder)?.sync_all())
    }
}

fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn unusable(root: &Path, cause: io::Error) -> Error {
    Error::Folder(format!("{}: {cause}", root.display()))
}

#[async_trait]
impl Store for FolderStore {
    async fn put(&self, key: &str, value: Vec<u8>, lease: Option<Lease>) -> Result<(), Error> {
        match lease {
            Some(_) => self.memory.put(key, value, lease).await,
            None => self.write(key, Some(value), |_| true).await.map(drop),
        }
    }

    async fn swap(&self, key: &str, old: Option<&[u8]>, new: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        self.write(key, Some(new.into()), |held| held == old).await
    }

    async fn delete(&self, key: &str) -> Result<(), Error> {
        self.write(key, None, |held| held.is_some()).await.map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Listing, Error> {
        self.memory.list(prefix).await
    }

    async fn watch(&self, prefix: &str) -> Result<(Listing, Changes), Error> {
        self.memory.watch(prefix).await
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Error> {
        self.memory.grant(ttl).await
    }

    async fn keep_alive(&self, lease: Lease) -> Result<(), Error> {
        self.memory.keep_alive(lease).await
    }

    async fn revoke(&self, lease: Lease) -> Result<(), Error> {
        self.memory.revoke(lease).await
    }
}
