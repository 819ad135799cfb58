//! Tensors whose rows a file stores in some other arrangement, so that backends need to know only one.

use std::ops::Range;

use super::tensor::{DType, Stored, Tensor, View};
use crate::Result;

pub const MXFP4_CODE_BYTES: usize = 16;

#[derive(Debug)]
pub(super) enum Arrangement {
    Rows {
        of: Tensor,
        first: usize,
        step: usize,
    },
    Alternate {
        of: Tensor,
        first: usize,
        run: usize,
    },
    Deinterleaved {
        of: Tensor,
        head_size: usize,
    },
    #[cfg(feature = "cuda")]
    Memory(Vec<u8>),
    /// Held in memory, because each of its rows is spread over all the stored ones.
    Transposed {
        stored: Vec<u8>,
        stored_row_bytes: usize,
        value_bytes: usize,
    },
    /// As Hugging Face packs it: codes and exponents apart, and neighbours sharing a byte.
    SplitMxfp4 {
        codes: Stored,
        exponents: Stored,
    },
}

impl Tensor {
    /// The matrix of `count` rows, `step` apart, from row `first` on.
    pub fn select_rows(&self, first: usize, count: usize, step: usize) -> Self {
        self.rearranged(vec![count, self.columns()], Arrangement::Rows { of: self.clone(), first, step })
    }

    /// Every other `run` rows, from row `first` on.
    pub fn alternate_runs(&self, first: usize, run: usize) -> Self {
        self.rearranged(
            vec![self.rows() / 2, self.columns()],
            Arrangement::Alternate { of: self.clone(), first, run },
        )
    }

    /// One of a stack of matrices.
    pub fn matrix(&self, index: usize) -> Self {
        self.select_rows(index * self.shape[1], self.shape[1], 1)
    }

    /// Undoes GGUF's reordering of query and key rows, so that backends know one kind of rotation.
    pub fn deinterleave_heads(&self, head_size: usize) -> Self {
        self.rearranged(self.shape.clone(), Arrangement::Deinterleaved { of: self.clone(), head_size })
    }

    /// A matrix of another shape, made of this one's first blocks over and over.
    #[cfg(feature = "cuda")]
    pub fn tiled(&self, rows: usize, columns: usize) -> Result<Self> {
        let (block_values, block_bytes) = self.dtype.block();
        let mut period = self
            .select_rows(0, (rows * columns).div_ceil(self.columns()).min(self.rows()), 1)
            .read_bytes()?;
        // After an odd number of blocks, so that rows differ.
        period.truncate((period.len() / block_bytes - 1) / 2 * 2 * block_bytes + block_bytes);
        let bytes = period.into_iter().cycle().take(rows * columns / block_values * block_bytes).collect();
        Ok(Self::view(self.dtype, vec![rows, columns], Arrangement::Memory(bytes)))
    }

    /// Of an unquantized matrix.
    pub fn transpose(&self) -> Result<Self> {
        let stored = self.read_bytes()?;
        let (stored_row_bytes, value_bytes) = (self.row_bytes(), self.dtype.block().1);
        let view = Arrangement::Transposed { stored, stored_row_bytes, value_bytes };
        Ok(self.rearranged(vec![self.columns(), self.rows()], view))
    }
}

impl View for Arrangement {
    fn read_rows(&self, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        let row_bytes = out.len() / rows.len();
        let mut read = Vec::new();
        match self {
            Self::Rows { of, first, step } => {
                of.read_rows(first + rows.start * step..first + (rows.end - 1) * step + 1, out)?;
                if *step > 1 {
                    for row in 1..rows.len() {
                        out.copy_within(
                            row * step * row_bytes..(row * step + 1) * row_bytes,
                            row * row_bytes,
                        );
                    }
                    out.truncate(rows.len() * row_bytes);
                }
            }
            Self::Alternate { of, first, run } => {
                for (row, out) in rows.zip(out.chunks_exact_mut(row_bytes)) {
                    let stored = first + row + row / run * run;
                    of.read_rows(stored..stored + 1, &mut read)?;
                    out.copy_from_slice(&read);
                }
            }
            Self::Deinterleaved { of, head_size } => {
                for (row, out) in rows.zip(out.chunks_exact_mut(row_bytes)) {
                    let (within, half) = (row % head_size, head_size / 2);
                    let stored = row - within + 2 * (within % half) + within / half;
                    of.read_rows(stored..stored + 1, &mut read)?;
                    out.copy_from_slice(&read);
                }
            }
            #[cfg(feature = "cuda")]
            Self::Memory(bytes) => out.copy_from_slice(&bytes[rows.start * row_bytes..rows.end * row_bytes]),
            Self::Transposed { stored, stored_row_bytes, value_bytes } => {
                let gather = if *value_bytes == 2 { gather_column::<2> } else { gather_column::<4> };
                for (row, out) in rows.zip(out.chunks_exact_mut(row_bytes)) {
                    gather(stored, *stored_row_bytes, row, out);
                }
            }
            Self::SplitMxfp4 { codes, exponents } => {
                let row_blocks = row_bytes / DType::MXFP4.block().1;
                let (first, mut scales) = (rows.start * row_blocks, vec![0; rows.len() * row_blocks]);
                read.resize(scales.len() * MXFP4_CODE_BYTES, 0);
                codes.read_at(first * MXFP4_CODE_BYTES, &mut read)?;
                exponents.read_at(first, &mut scales)?;
                for ((out, codes), exponent) in
                    out.as_chunks_mut().0.iter_mut().zip(read.as_chunks().0).zip(scales)
                {
                    *out = mxfp4_block(exponent, codes);
                }
            }
        }
        Ok(())
    }
}

fn gather_column<const BYTES: usize>(stored: &[u8], row_bytes: usize, column: usize, out: &mut [u8]) {
    let values = stored.chunks_exact(row_bytes).map(|row| row.as_chunks::<BYTES>().0[column]);
    out.as_chunks_mut().0.iter_mut().zip(values).for_each(|(out, value)| *out = value);
}

/// GGUF's form: the exponent, then the first sixteen codes in the low nibbles and the rest in the high.
fn mxfp4_block(exponent: u8, codes: &[u8; MXFP4_CODE_BYTES]) -> [u8; 1 + MXFP4_CODE_BYTES] {
    let mut block = [exponent; _];
    for (index, (low, high)) in codes[..8].iter().zip(&codes[8..]).enumerate() {
        block[1 + 2 * index] = low & 0xF | high << 4;
        block[2 + 2 * index] = low >> 4 | high & 0xF0;
    }
    block
}
