//! A tensor that is still on disk, and the types it may have there.

use std::fmt::Debug;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use half::{bf16, f16};

use crate::{Error, Result};

#[allow(
    non_camel_case_types,
    clippy::upper_case_acronyms,
    reason = "the names that users know from file names"
)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
    MXFP4,
}

/// What the codes of IQ4_NL and IQ4_XS stand for, before they are scaled.
pub const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

impl DType {
    /// The values in a block, and its size in bytes.
    pub const fn block(self) -> (usize, usize) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::BF16 => (1, 2),
            Self::Q8_0 => (32, 34),
            Self::Q4_0 | Self::IQ4_NL => (32, 18),
            Self::Q4_1 => (32, 20),
            Self::Q5_0 => (32, 22),
            Self::Q5_1 => (32, 24),
            Self::Q2_K => (256, 84),
            Self::Q3_K => (256, 110),
            Self::Q4_K => (256, 144),
            Self::Q5_K => (256, 176),
            Self::Q6_K => (256, 210),
            Self::IQ4_XS => (256, 136),
            Self::MXFP4 => (32, 17),
        }
    }

    pub fn is_quantized(self) -> bool {
        self.block().0 > 1
    }

    pub(super) fn unsupported(name: &str, tensor: &str) -> Error {
        let supported = "F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K to Q6_K, IQ4_NL, IQ4_XS, MXFP4";
        Error::unsupported(format!("type {name} of tensor {tensor:?}"), supported)
    }
}

/// An open weight file. It is read, not mapped, so that weights are never resident twice.
#[derive(Debug)]
pub struct WeightFile {
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) length: u64,
}

impl WeightFile {
    pub(super) fn open(path: &Path) -> Result<Arc<Self>> {
        let file = File::open(path).map_err(Error::reading(path))?;
        let length = file.metadata().map_err(Error::reading(path))?.len();
        Ok(Arc::new(Self { path: path.into(), file, length }))
    }

    /// Fails unless the file has `bytes` bytes from `offset` on.
    pub(super) fn require(&self, offset: u64, bytes: u64) -> Result<()> {
        match offset.saturating_add(bytes) {
            needed if needed <= self.length => Ok(()),
            needed => Err(Error::Truncated { path: self.path.clone(), length: self.length, needed }),
        }
    }

    pub(super) fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.require(offset, out.len() as u64)?;
        self.file.read_exact_at(out, offset).map_err(Error::reading(&self.path))
    }
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub dtype: DType,
    /// Outermost first, so a matrix is `[outputs, inputs]`.
    pub shape: Vec<usize>,
    /// The type that [`Self::as_loaded`] aims for.
    pub(super) target: Option<DType>,
    source: Source,
}

#[derive(Clone, Debug)]
enum Source {
    Stored(Stored),
    View(Arc<dyn View>),
}

/// Rows that are made from others as they are read.
pub(super) trait View: Debug + Send + Sync {
    /// `out` has the size of `rows` already.
    fn read_rows(&self, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()>;
}

/// Where in a file a tensor's bytes start.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    pub file: Arc<WeightFile>,
    pub offset: u64,
}

impl Stored {
    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.file.read(self.offset.saturating_add(offset as u64), out)
    }
}

impl Tensor {
    /// Checks that the tensor lies within its file, so that its sizes can be trusted from here on.
    pub(super) fn new(
        name: &str,
        dtype: DType,
        shape: Vec<usize>,
        file: &Arc<WeightFile>,
        offset: u64,
    ) -> Result<Self> {
        let (block_values, block_bytes) = dtype.block();
        let bytes = shape.iter().try_fold(block_bytes, |bytes, &size| bytes.checked_mul(size));
        let tensor = Self {
            dtype,
            shape,
            target: None,
            source: Source::Stored(Stored { file: file.clone(), offset }),
        };
        match bytes {
            Some(bytes @ 1..) if tensor.columns().is_multiple_of(block_values) => {
                file.require(offset, (bytes / block_values) as u64)?;
                Ok(tensor)
            }
            _ => {
                let reason = format!("{dtype:?} tensor {name:?} cannot have shape {:?}", tensor.shape);
                Err(Error::malformed(&file.path, reason))
            }
        }
    }

    pub(super) fn view(dtype: DType, shape: Vec<usize>, view: impl View + 'static) -> Self {
        Self { dtype, shape, target: None, source: Source::View(Arc::new(view)) }
    }

    /// Another arrangement of the same values.
    pub(super) fn rearranged(&self, shape: Vec<usize>, view: impl View + 'static) -> Self {
        Self { target: self.target, ..Self::view(self.dtype, shape, view) }
    }

    pub fn rows(&self) -> usize {
        self.shape.iter().rev().skip(1).product()
    }

    pub fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    pub fn row_bytes(&self) -> usize {
        let (block_values, block_bytes) = self.dtype.block();
        self.columns() / block_values * block_bytes
    }

    pub fn bytes(&self) -> usize {
        self.rows() * self.row_bytes()
    }

    /// Replaces the contents of `out` with the stored bytes of `rows`.
    pub fn read_rows(&self, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        let row_bytes = self.row_bytes();
        out.resize(rows.len() * row_bytes, 0);
        match &self.source {
            Source::Stored(stored) => stored.read_at(rows.start * row_bytes, out),
            Source::View(view) => view.read_rows(rows, out),
        }
    }

    pub fn read_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_rows(0..self.rows(), &mut bytes).map(|()| bytes)
    }

    /// All values of a small unquantized tensor.
    pub fn read_floats(&self) -> Result<Vec<f32>> {
        let bytes = self.read_bytes()?;
        let halves = bytes.as_chunks().0.iter().copied();
        match self.dtype {
            DType::F32 => Ok(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()),
            DType::F16 => Ok(halves.map(|bits| f16::from_le_bytes(bits).into()).collect()),
            DType::BF16 => Ok(halves.map(|bits| bf16::from_le_bytes(bits).into()).collect()),
            other => Err(Error::unsupported(format!("a {other:?} vector"), "F32, F16, BF16")),
        }
    }
}
