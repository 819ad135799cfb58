//! Activations and vectors on the device.

use super::gpu::{Address, Argument, Buffer, Gpu};
use super::layout::padded;
use crate::Result;

pub struct Vector {
    buffer: Buffer,
    pub length: usize,
}

impl Vector {
    pub fn new(gpu: &Gpu, values: &[f32]) -> Result<Self> {
        Ok(Self { buffer: Buffer::holding(gpu, values)?, length: values.len() })
    }

    pub fn address(&self) -> Address {
        self.buffer.address()
    }

    /// Null for none.
    pub fn address_of(vector: &Option<Self>) -> Address {
        vector.as_ref().map(Self::address).unwrap_or_default()
    }
}

/// Rows of f32, except that what only a product will read is rounded to operands as it is written.
#[derive(Default)]
pub struct Rows {
    pub buffer: Buffer,
    pub count: usize,
    pub width: usize,
    pub holds_operands: bool,
}

/// Some neighbouring columns of rows of f32. As `Columns` in `recurrent.cu`.
#[repr(C)]
pub struct Columns {
    pub first: Address,
    stride: usize,
}

impl Argument for Columns {}

impl Rows {
    pub fn reshape(&mut self, gpu: &Gpu, count: usize, width: usize) -> Result<Address> {
        (self.count, self.width, self.holds_operands) = (count, width, false);
        self.buffer.reserve::<f32>(gpu, count * width)
    }

    /// Whoever writes these rows must pad them with zeros, or call [`Self::zero_padding`] first.
    pub fn reshape_for_operands(&mut self, gpu: &Gpu, count: usize, width: usize) -> Result<Address> {
        (self.count, self.width, self.holds_operands) = (count, width, true);
        self.buffer.reserve::<u16>(gpu, count * self.stride())
    }

    pub fn zero_padding(&mut self, gpu: &Gpu) -> Result<()> {
        let bytes = self.count * self.stride() * size_of::<u16>();
        if self.stride() > self.width { self.buffer.zero(gpu, bytes) } else { Ok(()) }
    }

    /// The values from the start of one row to the start of the next.
    pub fn stride(&self) -> usize {
        if self.holds_operands { padded(self.width) } else { self.width }
    }

    pub fn floats(&self) -> Address {
        assert!(!self.holds_operands, "these rows were rounded for a product");
        self.buffer.address()
    }

    pub fn operands(&self) -> Address {
        assert!(self.holds_operands, "these rows were not rounded for a product");
        self.buffer.address()
    }

    pub fn columns(&self, first: usize, count: usize) -> Columns {
        assert!(first + count <= self.width, "the rows are too narrow");
        Columns { first: self.floats().at::<f32>(first), stride: self.width }
    }

    pub fn last_columns(&self, count: usize) -> Columns {
        self.columns(self.width.saturating_sub(count), count)
    }
}
