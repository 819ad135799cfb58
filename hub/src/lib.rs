//! Finds a model on disk or downloads it into the Hugging Face cache.

#![forbid(unsafe_code)]

mod cache;
mod client;
mod download;
mod error;
mod name;
mod select;
mod settings;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use crate::cache::RepoCache;
use crate::client::Client;
pub use crate::error::Error;
use crate::name::ModelName;
use crate::settings::Settings;
pub use client::tls_config;

/// The path of a model's folder or GGUF file. `model` is a path, `org/repo` or `org/repo:QUANTIZATION`.
///
/// Blocks while it downloads. The cache and the `HF_*` variables are those of Hugging Face's own tools.
pub fn resolve(model: &str) -> Result<PathBuf, Error> {
    resolve_with(model, |variable| std::env::var(variable).ok())
}

fn resolve_with(model: &str, environment: impl Fn(&str) -> Option<String>) -> Result<PathBuf, Error> {
    if Path::new(model).exists() {
        return Ok(model.into());
    }
    let name = ModelName::parse(model).ok_or_else(|| Error::NoSuchFile(model.into()))?;
    let settings = Settings::read(environment)?;
    let cache = RepoCache::new(&settings.cache, name.repo);
    if settings.offline {
        return cache.find(&name).ok_or_else(|| Error::Offline(model.to_owned()));
    }
    match fetch(&Client::new(&settings, name.repo), &cache, &name) {
        // Losing the hub, or access to the repository, does not take away what was downloaded.
        Err(error @ (Error::Unreachable { .. } | Error::NotFound(_) | Error::Gated(_))) => {
            let Some(path) = cache.find(&name) else { return Err(error) };
            tracing::warn!("using the cached copy of {model}: {error}");
            Ok(path)
        }
        result => result,
    }
}

fn fetch(client: &Client, cache: &RepoCache, name: &ModelName) -> Result<PathBuf, Error> {
    let commit = client.latest_commit()?;
    let files = client.files(&commit)?;
    let paths: Vec<&str> = files.keys().map(String::as_str).collect();
    let model = select::gather(name, &paths, |path| {
        cache.link(&commit, path, &files[path], |blob| {
            download::download(client, &commit, path, &files[path], blob)
        })
    })?;
    cache.set_main(&commit)?;
    Ok(model)
}
