//! One replica's directory: claiming it, and reading and writing checksummed files in it.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::medium::{Level, Medium};
use super::names::Name;

const PREFIX: &str = "reprise-";
const LOCK: &str = "lock";
/// Written whole and then renamed. One writer needs only one such name.
const UNFINISHED: &str = "unfinished";
/// A directory that nobody holds, and nobody has written to for this long, is for a model that has gone.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);
pub const CHECKSUM_BYTES: usize = blake3::OUT_LEN;

pub struct Directory {
    pub path: PathBuf,
    _lock: File,
}

impl Directory {
    /// Takes the first directory for `label` under `root` that no other replica holds, so that several
    /// can share a root and a restarted one finds what it left.
    pub fn claim(root: &Path, label: &str) -> io::Result<Self> {
        for number in 0.. {
            let path = root.join(format!("{PREFIX}{label}-{number}"));
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            if let Some(lock) = lock(private_file().create(true).open(path.join(LOCK))?)? {
                remove_abandoned(root, label);
                let _ = fs::remove_file(path.join(UNFINISHED));
                return Ok(Self { path, _lock: lock });
            }
        }
        unreachable!("only so many directories can be held")
    }

    fn file(&self, name: &Name) -> PathBuf {
        self.path.join(name.to_string())
    }
}

impl Medium for Directory {
    fn level(&self) -> Level {
        Level::Disk
    }

    fn place(&self) -> String {
        format!("on disk in {}", self.path.display())
    }

    /// Files with other names are left alone.
    fn list(&self) -> io::Result<Vec<(Name, u64, SystemTime)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if let Ok(name) = entry.file_name().to_string_lossy().parse() {
                let metadata = entry.metadata()?;
                files.push((name, metadata.len(), metadata.modified()?));
            }
        }
        Ok(files)
    }

    /// The checksum covers the name too, so a file cannot pass for another.
    fn read(&self, name: &Name, out: &mut [u8]) -> io::Result<()> {
        let (mut file, mut stored) = (File::open(self.file(name))?, [0; CHECKSUM_BYTES]);
        file.read_exact(out)?;
        file.read_exact(&mut stored)?;
        if checksum(name, out) == stored {
            Ok(())
        } else {
            Err(io::Error::new(ErrorKind::InvalidData, "wrong checksum"))
        }
    }

    /// Not synced: a file torn by a power cut fails its checksum.
    fn write(&self, name: &Name, contents: &[u8], used: SystemTime) -> io::Result<()> {
        let unfinished = self.path.join(UNFINISHED);
        let written = private_file().create(true).truncate(true).open(&unfinished).and_then(|mut file| {
            file.write_all(contents)?;
            file.write_all(checksum(name, contents).as_bytes())?;
            file.set_modified(used)?;
            fs::rename(&unfinished, self.file(name))
        });
        written.inspect_err(|_| _ = fs::remove_file(&unfinished))
    }

    fn touch(&self, name: &Name, used: SystemTime) -> io::Result<()> {
        File::open(self.file(name))?.set_modified(used)
    }

    fn remove(&self, name: &Name) {
        let _already_gone = fs::remove_file(self.file(name));
    }

    /// Also in the other directories under the root, since no replica may ever claim them again.
    fn remove_everywhere(&self, is_unwanted: &dyn Fn(&Name) -> bool) -> io::Result<()> {
        let directories = fs::read_dir(self.path.parent().expect("it lies under the root"))?.flatten();
        let ours = directories.filter(|entry| label_of(&entry.file_name().to_string_lossy()).is_some());
        let files = ours.flat_map(|directory| fs::read_dir(directory.path())).flatten().flatten();
        let unwanted = files
            .filter(|file| file.file_name().to_string_lossy().parse().is_ok_and(|name| is_unwanted(&name)));
        let failures = unwanted.filter_map(|file| fs::remove_file(file.path()).err());
        failures.filter(|error| error.kind() != ErrorKind::NotFound).last().map_or(Ok(()), Err)
    }
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

/// `None` if someone else holds it.
fn lock(file: File) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// The label of a directory that is named as [`Directory::claim`] names them.
fn label_of(name: &str) -> Option<&str> {
    let (label, number) = name.strip_prefix(PREFIX)?.split_once('-')?;
    (label.len() == 16 && u64::from_str_radix(label, 16).is_ok() && number.parse::<u32>().is_ok())
        .then_some(label)
}

fn remove_abandoned(root: &Path, own_label: &str) {
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let modified = entry.metadata().and_then(|metadata| metadata.modified());
        if label_of(&entry.file_name().to_string_lossy()).is_some_and(|label| label != own_label)
            && modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
            && let Ok(Some(_lock)) = File::open(entry.path().join(LOCK)).and_then(lock)
        {
            let _best_effort = fs::remove_dir_all(entry.path());
        }
    }
}

fn checksum(name: &Name, contents: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(&name.key.to_le_bytes()).update(contents).finalize()
}
