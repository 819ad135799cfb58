//! Reads a Hugging Face folder: `config.json` and the headers of its safetensors files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Contents;
use super::tensor::{DType, Tensor, WeightFile};
use crate::{Error, Result};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct ShardIndex {
    weight_map: BTreeMap<String, String>,
}

pub fn read(folder: &Path) -> Result<Contents> {
    let metadata = read_json(&folder.join("config.json"))?;
    let (single, index) = ("model.safetensors", folder.join("model.safetensors.index.json"));
    let shards = if index.exists() && !folder.join(single).exists() {
        read_json::<ShardIndex>(&index)?.weight_map.into_values().collect()
    } else {
        BTreeSet::from([single.to_owned()])
    };
    let mut tensors = BTreeMap::new();
    for shard in shards {
        tensors.extend(read_shard(&folder.join(shard))?);
    }
    Ok(Contents { metadata, tensors })
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = std::fs::read_to_string(path).map_err(Error::reading(path))?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| Error::malformed(path, error))
}

fn read_shard(path: &Path) -> Result<Vec<(String, Tensor)>> {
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

    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let dtype = match info.dtype {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => return Err(DType::unsupported(&other.to_string(), &name)),
        };
        let offset = (8 + length).saturating_add(info.data_offsets.0 as u64);
        let tensor = Tensor::new(&name, dtype, info.shape.clone(), &file, offset)?;
        Ok((name, tensor))
    });
    tensors.collect()
}
