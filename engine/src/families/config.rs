//! The settings that all families have, and the names that go with a file format.

use std::num::NonZeroU32;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Loader;
use crate::backend::{Backend, Heads};
use crate::{Error, FileFormat, Result};

#[derive(Clone, Copy)]
pub struct Config {
    pub width: usize,
    pub heads: Heads,
    pub epsilon: f32,
    pub context: usize,
}

/// GGUF gives a hybrid model's key heads layer by layer, with zeros where there is no attention.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a positive number, or a number for each layer")]
enum KeyHeads {
    Everywhere(NonZeroU32),
    PerLayer(Vec<u32>),
}

impl Config {
    /// Families differ in what they call their norms' epsilon, and in its default.
    pub fn read<B: Backend>(loader: &Loader<'_, B>, epsilon_key: &str, epsilon: f32) -> Result<Self> {
        let width = loader.size("hidden_size", "embedding_length")?;
        let queries = loader.size("num_attention_heads", "attention.head_count")?;
        let keys = match loader.setting("num_key_value_heads", "attention.head_count_kv")? {
            Some(KeyHeads::Everywhere(keys)) => Some(keys.get()),
            Some(KeyHeads::PerLayer(keys)) => keys.into_iter().find(|&keys| keys > 0),
            None => None,
        };
        let size = loader.optional_size("head_dim", "attention.key_length")?;
        let size = size.or(loader.optional_size("attention_head_dim", "attention.key_length")?);
        let epsilon = loader
            .setting(epsilon_key, "attention.layer_norm_rms_epsilon")?
            .or(loader.setting(epsilon_key, "attention.layer_norm_epsilon")?)
            .unwrap_or(epsilon);
        let heads = Heads {
            queries,
            keys: keys.map_or(queries, |keys| keys as usize),
            size: size.unwrap_or(width / queries),
        };
        Ok(Self {
            width,
            heads: loader.possible(heads)?,
            epsilon,
            context: loader.size("max_position_embeddings", "context_length")?,
        })
    }
}

/// Each of these takes a setting's name in `config.json`, and in GGUF after the name of the family.
impl<B: Backend> Loader<'_, B> {
    pub fn setting<T: DeserializeOwned>(&self, hugging_face: &str, gguf: &str) -> Result<Option<T>> {
        let key = self.key(hugging_face, gguf);
        match self.defaults.get(&key) {
            Some(default) if !self.files.metadata().contains_key(&key) => Ok(T::deserialize(default).ok()),
            _ => self.files.optional(&key),
        }
    }

    pub fn optional_size(&self, hugging_face: &str, gguf: &str) -> Result<Option<usize>> {
        Ok(self.setting::<NonZeroU32>(hugging_face, gguf)?.map(|size| size.get() as usize))
    }

    pub fn size(&self, hugging_face: &str, gguf: &str) -> Result<usize> {
        let missing =
            || self.files.malformed(format!("setting {:?} is missing", self.key(hugging_face, gguf)));
        self.optional_size(hugging_face, gguf)?.ok_or_else(missing)
    }

    /// Leaves out the layers that only draft tokens further ahead.
    pub fn layer_count(&mut self) -> Result<usize> {
        ["mtp.", "model.mtp."].iter().for_each(|prefix| self.ignore(prefix));
        let count = self.size("num_hidden_layers", "block_count")?;
        let drafting = self.pick(None, self.setting::<u8>("", "nextn_predict_layers")?);
        let kept = count.saturating_sub(drafting.unwrap_or(0).into()).max(1);
        (kept..count).for_each(|index| self.ignore(&format!("blk.{index}.")));
        Ok(kept)
    }

    pub fn possible(&self, heads: Heads) -> Result<Heads> {
        if !heads.queries.is_multiple_of(heads.keys) || heads.size == 0 || !heads.size.is_multiple_of(2) {
            return Err(self.files.malformed(format!("its attention cannot have {heads:?}")));
        }
        Ok(heads)
    }

    fn key(&self, hugging_face: &str, gguf: &str) -> String {
        self.pick(hugging_face.into(), format!("{}.{gguf}", self.family))
    }

    /// GGUF has no such setting: there the family decides.
    pub fn expect_activation(&self, key: &str, expected: &[&str]) -> Result<()> {
        match self.files.optional::<&str>(key)? {
            Some(name) if !expected.contains(&name) => {
                Err(Error::unsupported(format!("activation {name:?}"), expected.join(", ")))
            }
            _ => Ok(()),
        }
    }

    /// `root` is what a Hugging Face folder's names start with.
    pub fn layer(&self, root: &str, index: usize) -> Scope {
        let prefix = self.pick(format!("{root}.layers.{index}."), format!("blk.{index}."));
        Scope { format: self.files.format(), prefix }
    }
}

/// A layer, or a part of one, whose tensors' names start alike.
pub struct Scope {
    format: FileFormat,
    prefix: String,
}

impl Scope {
    pub fn name(&self, hugging_face: &str, gguf: &str) -> String {
        match self.format {
            FileFormat::HuggingFace => format!("{}{hugging_face}", self.prefix),
            FileFormat::Gguf => format!("{}{gguf}", self.prefix),
        }
    }

    /// GGUF's names do not nest.
    pub fn within(&self, hugging_face: &str) -> Self {
        Self { format: self.format, prefix: self.name(&format!("{hugging_face}."), "") }
    }
}
