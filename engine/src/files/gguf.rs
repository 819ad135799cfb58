//! Reads the header of a GGUF file: metadata, and where each tensor lies.

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::Contents;
use super::tensor::{DType, Tensor, WeightFile};
use crate::{Error, Result};

/// Several times what the largest vocabularies need. Bounds the memory that a bad header can claim.
const MAX_VALUES: u64 = 1 << 23;
const MAX_STRING_BYTES: u64 = 64 << 20;
const MAX_NESTING: usize = 4;
const MAX_DIMENSIONS: u32 = 4;

/// Reads `path` and, if it is one part of a split model, the other parts beside it.
pub fn read(path: &Path) -> Result<Contents> {
    let opened = read_part(path)?;
    let parts = opened.metadata.get("split.count").and_then(Value::as_u64).unwrap_or(1);
    if parts <= 1 {
        return Ok(opened);
    }
    let mut whole = read_part(&part_path(path, 1, parts)?)?;
    for part in 2..=parts {
        whole.tensors.extend(read_part(&part_path(path, part, parts)?)?.tensors);
    }
    Ok(whole)
}

fn part_path(any_part: &Path, part: u64, parts: u64) -> Result<PathBuf> {
    let suffix = format!("-of-{parts:05}.gguf");
    let name = any_part.file_name().unwrap_or_default().to_string_lossy();
    let (stem, _) = name.strip_suffix(&suffix).and_then(|name| name.rsplit_once('-')).ok_or_else(|| {
        Error::malformed(any_part, format!("it is one of {parts} parts, so its name must end in -N{suffix}"))
    })?;
    Ok(any_part.with_file_name(format!("{stem}-{part:05}{suffix}")))
}

fn read_part(path: &Path) -> Result<Contents> {
    let file = WeightFile::open(path)?;
    let mut header = Header { file: &file, reader: BufReader::new(&file.file), offset: 0, values: 0 };
    if header.bytes()? != *b"GGUF" {
        return Err(header.malformed("it is neither a GGUF file nor a Hugging Face folder"));
    }
    let version = header.u32()?;
    if !(2..=3).contains(&version) {
        return Err(Error::unsupported(format!("GGUF version {version}"), "2 and 3, little-endian"));
    }
    let (tensor_count, metadata_count) = (header.count()?, header.count()?);

    let mut metadata = Map::new();
    for _ in 0..metadata_count {
        let (key, kind) = (header.string()?, header.u32()?);
        metadata.insert(key, header.value(kind, 0)?);
    }
    let entries = (0..tensor_count).map(|_| header.tensor_entry()).collect::<Result<Vec<_>>>()?;

    let alignment = metadata.get("general.alignment").and_then(Value::as_u64).unwrap_or(32);
    let data = header.offset.checked_next_multiple_of(alignment);
    let data = data.ok_or_else(|| header.malformed(format!("its alignment is {alignment}")))?;
    let tensors = entries.into_iter().map(|TensorEntry { name, dtype, shape, offset }| {
        let tensor = Tensor::new(&name, dtype, shape, &file, data.saturating_add(offset))?;
        Ok((name, tensor))
    });
    Ok(Contents { metadata, tensors: tensors.collect::<Result<_>>()? })
}

struct TensorEntry {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    offset: u64,
}

struct Header<'a> {
    file: &'a WeightFile,
    reader: BufReader<&'a std::fs::File>,
    offset: u64,
    values: u64,
}

impl Header<'_> {
    fn malformed(&self, reason: impl ToString) -> Error {
        Error::malformed(&self.file.path, reason)
    }

    fn fill(&mut self, out: &mut [u8]) -> Result<()> {
        self.file.require(self.offset, out.len() as u64)?;
        self.offset += out.len() as u64;
        self.reader.read_exact(out).map_err(Error::reading(&self.file.path))
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    fn count(&mut self) -> Result<u64> {
        let count = self.u64()?;
        self.values = self.values.saturating_add(count);
        if self.values > MAX_VALUES {
            return Err(self.malformed(format!("its header claims over {MAX_VALUES} values")));
        }
        Ok(count)
    }

    fn string(&mut self) -> Result<String> {
        let length = self.u64()?;
        if length > MAX_STRING_BYTES {
            return Err(
                self.malformed(format!("a string has {length} bytes; the limit is {MAX_STRING_BYTES}"))
            );
        }
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn value(&mut self, kind: u32, nesting: usize) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.string()?.into(),
            9 if nesting < MAX_NESTING => {
                let (kind, count) = (self.u32()?, self.count()?);
                (0..count).map(|_| self.value(kind, nesting + 1)).collect::<Result<_>>()?
            }
            9 => return Err(self.malformed(format!("arrays nest more than {MAX_NESTING} deep"))),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => return Err(self.malformed(format!("a metadata value has the unknown type {kind}"))),
        })
    }

    fn tensor_entry(&mut self) -> Result<TensorEntry> {
        let (name, dimensions) = (self.string()?, self.u32()?);
        if dimensions > MAX_DIMENSIONS {
            return Err(self.malformed(format!("tensor {name:?} has {dimensions} dimensions")));
        }
        let mut shape = (0..dimensions).map(|_| Ok(self.u64()? as usize)).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let dtype = dtype(self.u32()?, &name)?;
        Ok(TensorEntry { name, dtype, shape, offset: self.u64()? })
    }
}

fn dtype(code: u32, tensor: &str) -> Result<DType> {
    let unsupported = match code {
        0 => return Ok(DType::F32),
        1 => return Ok(DType::F16),
        2 => return Ok(DType::Q4_0),
        3 => return Ok(DType::Q4_1),
        6 => return Ok(DType::Q5_0),
        7 => return Ok(DType::Q5_1),
        8 => return Ok(DType::Q8_0),
        10 => return Ok(DType::Q2_K),
        11 => return Ok(DType::Q3_K),
        12 => return Ok(DType::Q4_K),
        13 => return Ok(DType::Q5_K),
        14 => return Ok(DType::Q6_K),
        20 => return Ok(DType::IQ4_NL),
        23 => return Ok(DType::IQ4_XS),
        30 => return Ok(DType::BF16),
        39 => return Ok(DType::MXFP4),
        16 => "IQ2_XXS",
        17 => "IQ2_XS",
        18 => "IQ3_XXS",
        19 => "IQ1_S",
        21 => "IQ3_S",
        22 => "IQ2_S",
        29 => "IQ1_M",
        34 => "TQ1_0",
        35 => "TQ2_0",
        _ => &format!("number {code}"),
    };
    Err(DType::unsupported(unsupported, tensor))
}
