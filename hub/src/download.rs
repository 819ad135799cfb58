//! Downloads one file, and gives it its name only once it is known to be right.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use sha1::Sha1;
use sha2::Sha256;
use sha2::digest::DynDigest;
use ureq::http::StatusCode;

use crate::Error;
use crate::client::{Client, RemoteFile};

const BAR: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

/// Carries on where an interrupted download stopped. The caller holds the blob's lock.
pub(crate) fn download(
    client: &Client,
    commit: &str,
    path: &str,
    remote: &RemoteFile,
    blob: &Path,
) -> Result<(), Error> {
    tracing::info!("downloading {} ({})", path.escape_debug(), HumanBytes(remote.size));
    let partial = blob.with_extension("incomplete");
    let on_disk = Error::at(&partial);
    let present = fs::metadata(&partial).map(|file| file.len()).ok().filter(|size| *size < remote.size);
    let url = client.file_url(commit, path);
    let response = client.get(&url, present.unwrap_or(0))?;
    let kept = present.filter(|_| response.status() == StatusCode::PARTIAL_CONTENT).unwrap_or(0);

    let mut file = File::options().create(true).read(true).append(true).open(&partial).map_err(&on_disk)?;
    file.set_len(kept).and_then(|()| file.rewind()).map_err(&on_disk)?;
    let mut hasher = hasher(remote);
    for_each_chunk(&file, &on_disk, |chunk| {
        hasher.update(chunk);
        Ok(())
    })?;

    let bar = ProgressBar::new(remote.size)
        .with_style(ProgressStyle::with_template(BAR).expect("the template is valid"))
        .with_message(path.escape_debug().to_string())
        .with_position(kept)
        .with_finish(ProgressFinish::AndClear);
    // One byte more than is due shows that the answer is too long, without filling the disk.
    let body = response.into_body().into_reader().take((remote.size - kept).saturating_add(1));
    for_each_chunk(
        bar.wrap_read(body),
        |error| Error::unreachable(&url, error),
        |chunk| {
            hasher.update(chunk);
            file.write_all(chunk).map_err(&on_disk)
        },
    )?;

    let size = file.metadata().map_err(&on_disk)?.len();
    let hash: String = hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
    let checks = [("size", size.to_string(), remote.size.to_string()), ("hash", hash, remote.hash.clone())];
    if let Some((what, actual, expected)) =
        checks.into_iter().find(|(_, actual, expected)| actual != expected)
    {
        fs::remove_file(&partial).map_err(&on_disk)?;
        return Err(Error::Corrupt { file: path.to_owned(), what, actual, expected });
    }
    file.sync_all().and_then(|()| fs::rename(&partial, blob)).map_err(&on_disk)
}

fn hasher(remote: &RemoteFile) -> Box<dyn DynDigest> {
    if remote.is_large {
        return Box::new(Sha256::default());
    }
    let mut git = Box::new(Sha1::default());
    git.update(format!("blob {}\0", remote.size).as_bytes());
    git
}

/// Unlike `io::copy`, this tells a failing network from a failing disk.
fn for_each_chunk(
    mut source: impl Read,
    read_error: impl Fn(io::Error) -> Error,
    mut consume: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut buffer = vec![0; 1 << 18];
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => consume(&buffer[..count])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(read_error(error)),
        }
    }
}
