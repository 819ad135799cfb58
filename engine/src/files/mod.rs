//! One view of a model on disk, whether it is GGUF or a Hugging Face folder.

mod folder;
mod gguf;
mod quantize;
mod tensor;
mod views;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value};

pub use quantize::Quantization;
pub use tensor::{DType, IQ4_LEVELS, Tensor};

use crate::{Error, Result};

/// Stays in the L2 cache between reading and hashing.
const HASHED_AT_ONCE: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Gguf,
    HuggingFace,
}

#[derive(Debug)]
struct Contents {
    metadata: Map<String, Value>,
    tensors: BTreeMap<String, Tensor>,
}

/// A model's configuration and the places of its tensors. No weights are read until they are loaded.
#[derive(Debug)]
pub struct ModelFiles {
    path: PathBuf,
    format: FileFormat,
    contents: Contents,
    pub(crate) context_size: Option<usize>,
}

impl ModelFiles {
    /// Opens a folder, a GGUF file, or any part of a split GGUF file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (format, contents) = match path.is_dir() {
            true => (FileFormat::HuggingFace, folder::read(path)?),
            false => (FileFormat::Gguf, gguf::read(path)?),
        };
        Ok(Self { path: path.into(), format, contents, context_size: None })
    }

    /// Says how long sequences will get, if not as long as in training. LongRoPE's factors depend on it.
    pub fn set_context_size(&mut self, tokens: Option<usize>) {
        self.context_size = tokens;
    }

    /// Has a folder's matrices quantized as they are loaded.
    pub fn quantize(&mut self, quantization: Quantization) -> Result<()> {
        if self.format == FileFormat::Gguf {
            return Err(Error::unsupported("quantizing a GGUF file", "a Hugging Face folder"));
        }
        for (name, tensor) in &mut self.contents.tensors {
            tensor.target = quantization.target(name, tensor);
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn format(&self) -> FileFormat {
        self.format
    }

    /// GGUF's metadata, or `config.json`.
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.contents.metadata
    }

    /// The sampling settings that the model's makers recommend, named as in `generation_config.json`.
    pub fn generation_settings(&self) -> Result<Map<String, Value>> {
        match self.format {
            FileFormat::Gguf => {
                let settings = self.metadata().iter().filter_map(|(key, value)| {
                    let name = key.strip_prefix("general.sampling.")?;
                    Some((if name == "temp" { "temperature" } else { name }.to_owned(), value.clone()))
                });
                Ok(settings.collect())
            }
            FileFormat::HuggingFace => {
                let path = self.path.join("generation_config.json");
                if path.exists() { folder::read_json(&path) } else { Ok(Map::new()) }
            }
        }
    }

    /// Once loaded.
    pub fn weight_bytes(&self) -> u64 {
        self.contents.tensors.values().map(|tensor| tensor.as_loaded().bytes() as u64).sum()
    }

    /// A hash of every weight. State on disk or from a peer is trusted on the strength of it, and a
    /// fine-tune may change no more than a few rows.
    pub fn fingerprint(&self) -> Result<blake3::Hash> {
        let tensors = self.contents.tensors.par_iter().map(|(name, tensor)| {
            let mut hasher = blake3::Hasher::new();
            hasher.update(format!("{name} {:?} {:?}", tensor.dtype, tensor.shape).as_bytes());
            if let Some(target) = tensor.target {
                hasher.update(format!(" as {target:?}").as_bytes());
            }
            let (mut part, rows) = (Vec::new(), HASHED_AT_ONCE.div_ceil(tensor.row_bytes()));
            for first in (0..tensor.rows()).step_by(rows) {
                tensor.read_rows(first..tensor.rows().min(first + rows), &mut part)?;
                hasher.update(&part);
            }
            Ok(*hasher.finalize().as_bytes())
        });
        Ok(blake3::hash(tensors.collect::<Result<Vec<_>>>()?.as_flattened()))
    }

    /// A hash of the configuration, which decides what is computed from the weights.
    pub fn settings_fingerprint(&self) -> blake3::Hash {
        let is_setting = |key: &str| !["tokenizer.", "split."].iter().any(|prefix| key.starts_with(prefix));
        let settings: BTreeMap<_, _> = self.metadata().iter().filter(|(key, _)| is_setting(key)).collect();
        blake3::hash(&serde_json::to_vec(&settings).expect("settings are plain data"))
    }

    pub(crate) fn tensors(&self) -> &BTreeMap<String, Tensor> {
        &self.contents.tensors
    }

    /// The setting under `key`, unless it is absent or null.
    pub(crate) fn optional<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let value = self.metadata().get(key).unwrap_or(&Value::Null);
        Option::deserialize(value).map_err(|error| self.malformed(format!("setting {key:?}: {error}")))
    }

    pub(crate) fn required<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| self.malformed(format!("setting {key:?} is missing")))
    }

    pub(crate) fn malformed(&self, reason: impl ToString) -> Error {
        Error::malformed(&self.path, reason)
    }
}
