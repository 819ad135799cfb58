//! Quantizes a folder's float matrices as they are read, a few rows at a time.

use std::ops::Range;
use std::str::FromStr;

use candle_core::Device;
use candle_core::quantized::{GgmlDType, QTensor};

use super::tensor::{DType, Tensor, View};
use crate::{Error, Result};

/// The last part of the names of routers and other small matrices on which much depends.
const KEPT: [&str; 7] = ["gate", "router", "proj", "shared_expert_gate", "in_proj_a", "in_proj_b", "x_proj"];
/// The same for the matrices that go from tokens and to them, which suffer most from four bits.
const VOCABULARY: [&str; 3] = ["embed_tokens", "embeddings", "lm_head"];

/// What `--quantize` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantization {
    EightBits,
    FourBits,
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "q8_0" => Ok(Self::EightBits),
            "q4_k" => Ok(Self::FourBits),
            _ => Err(Error::unsupported(format!("quantization {name:?}"), "q8_0, q4_k")),
        }
    }
}

impl Quantization {
    pub(super) fn target(self, name: &str, tensor: &Tensor) -> Option<DType> {
        let part = name.trim_end_matches(".weight").rsplit('.').next()?;
        match self {
            _ if tensor.shape.len() < 2 || tensor.dtype.is_quantized() || KEPT.contains(&part) => None,
            Self::EightBits => Some(DType::Q8_0),
            Self::FourBits if VOCABULARY.contains(&part) => Some(DType::Q6_K),
            Self::FourBits => Some(DType::Q4_K),
        }
    }
}

impl Tensor {
    /// What a backend gets. Rows that are not whole blocks of the target type fall back on Q8_0, or stay floats.
    pub fn as_loaded(&self) -> Self {
        let mut choices = self.target.into_iter().flat_map(|target| [target, DType::Q8_0]);
        match choices.find(|dtype| self.columns().is_multiple_of(dtype.block().0)) {
            Some(to) => Self::view(to, self.shape.clone(), Quantized { of: self.clone(), to }),
            None => self.clone(),
        }
    }
}

#[derive(Debug)]
struct Quantized {
    of: Tensor,
    to: DType,
}

impl View for Quantized {
    fn read_rows(&self, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        let rows = self.of.select_rows(rows.start, rows.len(), 1);
        let dtype = match self.to {
            DType::Q4_K => GgmlDType::Q4K,
            DType::Q6_K => GgmlDType::Q6K,
            _ => GgmlDType::Q8_0,
        };
        let values = candle_core::Tensor::from_vec(rows.read_floats()?, &rows.shape[..], &Device::Cpu)?;
        out.copy_from_slice(&QTensor::quantize(&values, dtype)?.data()?);
        Ok(())
    }
}
