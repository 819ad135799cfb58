//! A tier in host memory or on disk: one file for each page or state, within a size limit. Every call may block.
//!
//! Files are given up oldest first, by the owners that hold more than their share.
//! A sequence is stamped from its end back to its start, so a page
//! always outlives the pages and checkpoints that depend on it.

mod directory;
mod index;
mod medium;
mod names;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use directory::CHECKSUM_BYTES;
pub use directory::Directory;
use index::Index;
pub use medium::{HostMemory, Level, Medium};
pub use names::Identity;
use names::Name;
use reprise_engine::CachePool;
use reprise_proto::Owner;
use tracing::warn;

use crate::cache::{CacheChunk, Changes, Footprint, Item};

/// Files take whole blocks, which matters for tiny models.
const BLOCK_BYTES: u64 = 4096;

pub struct OffloadTier {
    medium: Box<dyn Medium>,
    identity: Identity,
    footprint: Footprint,
    limit: u64,
    index: Mutex<Index>,
    /// Told of each change, and the bytes now in use, under the index's lock, so that changes arrive in order.
    advertise: Box<dyn Fn(Changes, u64) + Send + Sync>,
}

/// An item of a sequence, and its file.
#[derive(Clone, Copy)]
pub struct File {
    pub item: Item,
    name: Name,
    stamp: SystemTime,
}

impl OffloadTier {
    pub fn open(
        medium: Box<dyn Medium>,
        limit: u64,
        identity: Identity,
        footprint: Footprint,
        advertise: Box<dyn Fn(Changes, u64) + Send + Sync>,
    ) -> io::Result<Self> {
        let (files, now) = (medium.list()?, SystemTime::now());
        let tier = Self { medium, identity, footprint, limit, index: Mutex::default(), advertise };
        tier.change(|index| {
            files.into_iter().for_each(|(name, bytes, used)| {
                index.insert(
                    name,
                    bytes.next_multiple_of(BLOCK_BYTES),
                    used.min(now).max(SystemTime::UNIX_EPOCH),
                )
            });
        });
        tier.shrink_to(limit, SystemTime::now());
        Ok(tier)
    }

    pub fn level(&self) -> Level {
        self.medium.level()
    }

    /// For the log.
    pub fn describe(&self) -> String {
        let (used, limit) = (ByteSize(self.index().bytes()), ByteSize(self.limit));
        format!("{used} of {limit} {}", self.medium.place())
    }

    /// The deepest position in `tokens` whose files are all there, or 0.
    pub fn deepest(&self, namespace: &[u8], tokens: &[u32]) -> usize {
        let (names, index) = (self.identity.names(namespace, tokens), self.index());
        let mut limit = usize::MAX;
        let deepest = index.positions(&names.prompt).find(|&position| {
            if position >= limit {
                return false;
            }
            let files = files(&names, &self.footprint.cache_chunks(0, position)).concat();
            let missing = files.iter().find(|file| !index.contains(&file.name));
            // Whatever lies past a missing page lacks it too.
            let missing_page = missing.filter(|file| file.item.pool == CachePool::Pages);
            limit = missing_page.map_or(limit, |file| file.item.end);
            missing.is_none()
        });
        deepest.unwrap_or(0)
    }

    /// The files of each of `cache_chunks`, which lead to the end of `tokens`.
    pub fn files(&self, namespace: &[u8], tokens: &[u32], cache_chunks: &[CacheChunk]) -> Vec<Vec<File>> {
        files(&self.identity.names(namespace, tokens), cache_chunks)
    }

    /// The contents end to end. A file that is torn or gone is forgotten, to be written again.
    pub fn read(&self, files: &[File]) -> io::Result<Vec<u8>> {
        let mut contents =
            Vec::with_capacity(self.footprint.transfer_bytes(files.iter().map(|file| &file.item)));
        for file in files {
            let start = contents.len();
            contents.resize(start + self.footprint.transfer_bytes([&file.item]), 0);
            self.medium.read(&file.name, &mut contents[start..]).inspect_err(|error| {
                if self.index().contains(&file.name) {
                    warn!(%error, file = %file.name, "dropping an unreadable file of the disk cache");
                    self.remove(&file.name);
                }
            })?;
        }
        Ok(contents)
    }

    /// Marks those of `files` that are there as just used, and leaves the others.
    pub fn keep_missing(&self, files: &mut Vec<File>) {
        files.retain(|file| {
            let known = self.index().touch(&file.name, file.stamp);
            !known || self.medium.touch(&file.name, file.stamp).is_err()
        });
    }

    /// Writes `files` from `contents`, making room by giving up older ones.
    pub fn write(&self, files: &[File], mut contents: &[u8]) -> io::Result<()> {
        for file in files {
            let own = contents
                .split_off(..self.footprint.transfer_bytes([&file.item]))
                .expect("contents for every file");
            let bytes = ((own.len() + CHECKSUM_BYTES) as u64).next_multiple_of(BLOCK_BYTES);
            if bytes > self.limit || !self.shrink_to(self.limit - bytes, file.stamp) {
                return Err(io::Error::other(format!(
                    "a sequence exceeds the limit of {}",
                    ByteSize(self.limit)
                )));
            }
            let write = || self.medium.write(&file.name, own, file.stamp);
            write().or_else(|error| {
                let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
                let less = self.index().bytes().saturating_sub(bytes);
                if is_full && self.shrink_to(less, file.stamp) { write() } else { Err(error) }
            })?;
            self.change(|index| index.insert(file.name, bytes, file.stamp));
            // Checked last, so that a purge cannot fall between the check and the write.
            if self.index().retired.contains(&file.name.owner) {
                self.remove(&file.name);
                break;
            }
        }
        Ok(())
    }

    /// Deletes all files of `owners`, now and from now on.
    pub fn purge(&self, owners: &HashSet<Owner>) {
        self.change(|index| {
            index.retired.extend(owners);
            let files = Vec::from_iter(owners.iter().flat_map(|&owner| index.files_of(owner)));
            files.iter().for_each(|(_, name)| index.remove(name));
        });
        if let Err(error) = self.medium.remove_everywhere(&|name| owners.contains(&name.owner)) {
            warn!(%error, "cannot delete all of a removed tenant's files from the disk cache");
        }
    }

    /// False if that would take a file used since `before`.
    fn shrink_to(&self, bytes: u64, before: SystemTime) -> bool {
        while self.index().bytes() > bytes {
            let Some((_, name)) = self.index().next_to_go(self.limit).filter(|&(used, _)| used < before)
            else {
                return false;
            };
            self.remove(&name);
        }
        true
    }

    fn remove(&self, name: &Name) {
        self.change(|index| index.remove(name));
        self.medium.remove(name);
    }

    fn change(&self, change: impl FnOnce(&mut Index)) {
        let mut index = self.index();
        change(&mut index);
        (self.advertise)(std::mem::take(&mut index.changes), index.bytes());
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().expect("no holder of the lock panics")
    }
}

fn files(names: &names::Names, cache_chunks: &[CacheChunk]) -> Vec<Vec<File>> {
    let mut left: usize = cache_chunks.iter().map(|cache_chunk| cache_chunk.items.len()).sum();
    let now = SystemTime::now();
    let mut file = |&item: &Item| {
        left -= 1;
        File { item, name: names.of(item, left == 0), stamp: now + Duration::from_nanos(left as u64) }
    };
    cache_chunks.iter().map(|cache_chunk| cache_chunk.items.iter().map(&mut file).collect()).collect()
}
