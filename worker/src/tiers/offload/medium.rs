//! What an offload tier keeps its files on.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::SystemTime;

use super::names::Name;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Host,
    Disk,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Disk => "disk",
        }
    }
}

pub trait Medium: Send + Sync {
    fn level(&self) -> Level;

    /// For the log.
    fn place(&self) -> String;

    /// Each file's size and the time of its last use.
    fn list(&self) -> io::Result<Vec<(Name, u64, SystemTime)>>;

    /// Fills `out`.
    fn read(&self, name: &Name, out: &mut [u8]) -> io::Result<()>;

    fn write(&self, name: &Name, contents: &[u8], used: SystemTime) -> io::Result<()>;

    fn touch(&self, name: &Name, used: SystemTime) -> io::Result<()>;

    fn remove(&self, name: &Name);

    fn remove_everywhere(&self, is_unwanted: &dyn Fn(&Name) -> bool) -> io::Result<()>;
}

/// The first place beyond a GPU's own memory. It starts empty, so it need not remember times.
#[derive(Default)]
pub struct HostMemory(Mutex<HashMap<Name, Arc<[u8]>>>);

impl HostMemory {
    fn files(&self) -> MutexGuard<'_, HashMap<Name, Arc<[u8]>>> {
        self.0.lock().expect("no holder of the lock panics")
    }
}

impl Medium for HostMemory {
    fn level(&self) -> Level {
        Level::Host
    }

    fn place(&self) -> String {
        "in host memory".into()
    }

    fn list(&self) -> io::Result<Vec<(Name, u64, SystemTime)>> {
        Ok(Vec::new())
    }

    fn read(&self, name: &Name, out: &mut [u8]) -> io::Result<()> {
        let contents = self.files().get(name).cloned().ok_or(ErrorKind::NotFound)?;
        out.copy_from_slice(&contents);
        Ok(())
    }

    fn write(&self, name: &Name, contents: &[u8], _used: SystemTime) -> io::Result<()> {
        let contents = contents.into();
        self.files().insert(*name, contents);
        Ok(())
    }

    fn touch(&self, _name: &Name, _used: SystemTime) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, name: &Name) {
        self.files().remove(name);
    }

    fn remove_everywhere(&self, is_unwanted: &dyn Fn(&Name) -> bool) -> io::Result<()> {
        self.files().retain(|name, _| !is_unwanted(name));
        Ok(())
    }
}
