//! Activations on the device.

use super::gpu::{Address, Buffer, Gpu};
use super::layout::padded;
use crate::Result;

/// Rows of f32, except that what only a product will read is rounded to operands as it is written.
#[derive(Default)]
pub struct Rows {
    pub buffer: Buffer,
    pub count: usize,
    pub width: usize,
    holds_operands: bool,
}

impl Rows {
    pub fn reshape(&mut self, gpu: &Gpu, count: usize, width: usize) -> Result<Address> {
        (self.count, self.width, self.holds_operands) = (count, width, false);
        self.buffer.reserve::<f32>(gpu, count * width)
    }

    pub fn reshape_for_operands(&mut self, gpu: &Gpu, count: usize, width: usize) -> Result<Address> {
        (self.count, self.width, self.holds_operands) = (count, width, true);
        let (halves, is_padded) = (count * self.stride(), self.stride() > width);
        let address = self.buffer.reserve::<u16>(gpu, halves)?;
        if is_padded {
            self.buffer.zero(gpu, halves * size_of::<u16>())?;
        }
        Ok(address)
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
}
