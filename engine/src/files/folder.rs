//! Reads a Hugging Face folder: `config.json` and the headers of its safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Contents;
use super::tensor::{DType, Stored, Tensor, WeightFile};
use super::views::{Arrangement, MXFP4_CODE_BYTES};
use crate::{Error, Result};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

/// Tensors of plain bytes, with their shapes. They mean something only in pairs.
type Bytes = BTreeMap<String, (Vec<usize>, Stored)>;

pub fn read(folder: &Path) -> Result<Contents> {
    let mut metadata = read_json(&folder.join("config.json"))?;
    let is_multimodal = lift_text_settings(&mut metadata);
    let (single, index) = ("model.safetensors", folder.join("model.safetensors.index.json"));
    let shards = if index.exists() && !folder.join(single).exists() {
        read_json::<ShardIndex>(&index)?.weight_map.into_values().collect()
    } else {
        BTreeSet::from([single.to_owned()])
    };
    let (mut tensors, mut bytes) = (BTreeMap::new(), Bytes::new());
    for shard in shards {
        read_shard(&folder.join(shard), is_multimodal, &mut tensors, &mut bytes)?;
    }
    while let Some((name, codes)) = bytes.pop_first() {
        let exponents = name.strip_suffix("_blocks").and_then(|stem| bytes.remove(&format!("{stem}_scales")));
        let tensor = exponents.and_then(|exponents| join_mxfp4(codes, exponents));
        tensors.insert(name.clone(), tensor.ok_or_else(|| DType::unsupported("U8", &name))?);
    }
    Ok(Contents { metadata, tensors })
}

/// A multimodal checkpoint nests the settings of its text model. Returns whether this is one.
fn lift_text_settings(settings: &mut Map<String, Value>) -> bool {
    let Some(Value::Object(text)) = settings.remove("text_config") else { return false };
    for (key, value) in text {
        if !(["model_type", "tie_word_embeddings"].contains(&key.as_str()) && settings.contains_key(&key)) {
            settings.insert(key, value);
        }
    }
    true
}

/// A tensor's name in a plain text model, unless it belongs to the parts that see and hear.
fn text_name(name: String, is_multimodal: bool) -> Option<String> {
    if let Some(rest) = name.strip_prefix("model.language_model.") {
        return Some(format!("model.{rest}"));
    }
    if let Some(rest) = name.strip_prefix("language_model.") {
        return Some(rest.to_owned());
    }
    let part = name.trim_start_matches("model.").split('.').next()?;
    let is_other = ["vision", "visual", "audio", "multi_modal"].iter().any(|sense| part.contains(sense));
    (!(is_multimodal && is_other)).then_some(name)
}

fn join_mxfp4(
    (code_shape, codes): (Vec<usize>, Stored),
    (mut shape, exponents): (Vec<usize>, Stored),
) -> Option<Tensor> {
    if code_shape.split_last()? != (&MXFP4_CODE_BYTES, &shape) || shape.contains(&0) {
        return None;
    }
    *shape.last_mut()? *= DType::MXFP4.block().0;
    Some(Tensor::view(DType::MXFP4, shape, Arrangement::SplitMxfp4 { codes, exponents }))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = std::fs::read_to_string(path).map_err(Error::reading(path))?;
    // Python writes an infinite number as a bare word, which JSON does not allow.
    let text = text.trim_start_matches('\u{feff}').replace(" Infinity", " null");
    serde_json::from_str(&text).map_err(|error| Error::malformed(path, error))
}

fn read_shard(
    path: &Path,
    is_multimodal: bool,
    tensors: &mut BTreeMap<String, Tensor>,
    bytes: &mut Bytes,
) -> Result<()> {
    let file = WeightFile::open(path)?;
    let mut length = [0; 8];
    file.read(0, &mut length)?;
    let length = u64::from_le_bytes(length);
    if length > MAX_HEADER_BYTES {
        return Err(Error::malformed(path, "it does not start with a safetensors header"));
    }
    let mut header = vec![0; length as usize];
    file.read(8, &mut header)?;
    let header: Metadata = serde_json::from_slice(&header).map_err(|error| Error::malformed(path, error))?;

    for (name, info) in header.tensors() {
        let Some(name) = text_name(name, is_multimodal) else { continue };
        let (start, end) = info.data_offsets;
        let offset = (8 + length).saturating_add(start as u64);
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            Dtype::U8 => {
                file.require(offset, (end - start) as u64)?;
                bytes.insert(name, (info.shape.clone(), Stored { file: file.clone(), offset }));
                continue;
            }
            other => return Err(DType::unsupported(&other.to_string(), &name)),
        };
        tensors.insert(name.clone(), Tensor::new(&name, dtype, info.shape.clone(), &file, offset)?);
    }
    Ok(())
}
