//! Activations and vectors on the device.

use bytemuck::{Pod, Zeroable};

use super::gpu::Gpu;
use super::layout::padded;
use super::memory::{Address, Buffer};
use crate::Result;

pub struct Vector {
    buffer: Buffer,
    pub length: usize,
    /// The greatest magnitude among its values.
    pub largest: f32,
}

impl Vector {
    pub fn new(gpu: &Gpu, values: &[f32]) -> Result<Self> {
        let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        Ok(Self { buffer: Buffer::holding(gpu, values)?, length: values.len(), largest })
    }

    pub fn address(&self) -> Address {
        self.buffer.address()
    }

    /// Null for none.
    pub fn address_of(vector: &Option<Self>) -> Address {
        vector.as_ref().map(Self::address).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Precision {
    #[default]
    F32,
    /// For values that are known to fit.
    F16,
    /// With a scale for each row, after all the rows.
    ScaledF16,
}

/// Rows of f32, except that what only a product will read is rounded to *operands* of F16 as it is written.
#[derive(Default)]
pub struct Rows {
    pub buffer: Buffer,
    pub count: usize,
    pub width: usize,
    pub precision: Precision,
}

/// As `Operands` in `common.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Operands {
    pub values: Address,
    /// Null for none.
    pub scales: Address,
    pub stride: usize,
}

/// Some neighbouring columns of rows of f32. As `Columns` in `recurrent.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Columns {
    pub first: Address,
    stride: usize,
}

impl Rows {
    pub fn reshape(&mut self, gpu: &Gpu, count: usize, width: usize) -> Result<Address> {
        (self.count, self.width, self.precision) = (count, width, Precision::F32);
        self.buffer.reserve::<f32>(gpu, count * width)
    }

    /// Whoever writes these rows must pad them with zeros.
    pub fn reshape_for_operands(
        &mut self,
        gpu: &Gpu,
        [count, width]: [usize; 2],
        precision: Precision,
    ) -> Result<Operands> {
        (self.count, self.width, self.precision) = (count, width, precision);
        let scale_bytes = if precision == Precision::ScaledF16 { size_of::<f32>() } else { 0 };
        self.buffer.reserve::<u8>(gpu, count * (self.stride() * size_of::<u16>() + scale_bytes))?;
        Ok(self.operands())
    }

    /// The values from the start of one row to the start of the next.
    pub fn stride(&self) -> usize {
        if self.precision == Precision::F32 { self.width } else { padded(self.width) }
    }

    pub fn floats(&self) -> Address {
        assert!(self.precision == Precision::F32, "these rows were rounded for a product");
        self.buffer.address()
    }

    pub fn operands(&self) -> Operands {
        let (values, stride) = (self.buffer.address(), self.stride());
        let scales = match self.precision {
            Precision::F32 => panic!("these rows were not rounded for a product"),
            Precision::F16 => Address::default(),
            Precision::ScaledF16 => values.at::<u16>(self.count * stride),
        };
        Operands { values, scales, stride }
    }

    pub fn columns(&self, first: usize, count: usize) -> Columns {
        assert!(first + count <= self.width, "the rows are too narrow");
        Columns { first: self.floats().at::<f32>(first), stride: self.width }
    }

    pub fn last_columns(&self, count: usize) -> Columns {
        self.columns(self.width.saturating_sub(count), count)
    }
}
