//! A value made from files, and made again when they change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{info, warn};

use crate::{Cause, Error};

/// Contents are compared, since times and events are lost behind symbolic links and network mounts.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Rotating<T>(watch::Receiver<Arc<T>>);

impl<T> Clone for Rotating<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Rotating<T> {
    pub fn fixed(value: T) -> Self {
        Self(watch::channel(Arc::new(value)).1)
    }

    /// Only the first contents must be good. After bad ones, the last good value stays.
    pub fn follow(
        paths: Vec<PathBuf>,
        make: impl Fn(&[String]) -> Result<T, Cause> + Send + 'static,
    ) -> Result<Self, Error> {
        let read_all = |paths: &[PathBuf]| paths.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>();
        let texts = read_all(&paths)?;
        let (values, latest) = watch::channel(Arc::new(make(&texts).map_err(|it| Error::about(&paths, it))?));
        let (mut seen, mut tried) = (Ok(texts.clone()), Ok(texts));
        std::thread::spawn(move || {
            while !values.is_closed() {
                std::thread::sleep(LOOK_INTERVAL);
                // Files that are being written are left until two looks agree.
                if std::mem::replace(&mut seen, read_all(&paths)) != seen || seen == tried {
                    continue;
                }
                tried = seen.clone();
                match seen.clone().and_then(|texts| make(&texts).map_err(|it| Error::about(&paths, it))) {
                    Ok(value) => {
                        values.send_replace(Arc::new(value));
                        info!(files = ?paths, "credentials have been rotated");
                    }
                    Err(error) => warn!(%error, "keeping the earlier credentials"),
                }
            }
        });
        Ok(Self(latest))
    }

    pub fn current(&self) -> Arc<T> {
        self.0.borrow().clone()
    }
}

pub fn read(path: &Path) -> Result<String, Error> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::about(&[path.into()], cause))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
