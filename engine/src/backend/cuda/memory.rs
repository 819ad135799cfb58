//! Device memory, and host memory that a GPU copies to and from directly.

use bytemuck::{Pod, Zeroable};
use cudarc::driver::{CudaSlice, DevicePtr, PinnedHostSlice};

use super::gpu::Gpu;
use crate::Result;

#[repr(transparent)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Address(pub u64);

impl Address {
    /// The address of element `index`, if this is an array of `T`.
    pub fn at<T>(self, index: usize) -> Self {
        Self(self.0 + (index * size_of::<T>()) as u64)
    }
}

/// Device memory. It starts empty, and must not be dropped while the stream holds back a command that uses it.
#[derive(Default)]
pub struct Buffer(Option<CudaSlice<u8>>);

impl Buffer {
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        // What an earlier engine left there could hide a kernel that a test has broken.
        if cfg!(test) {
            return Ok(Self(Some(gpu.stream.flushed()?.clone_htod(&vec![0; bytes.max(1)])?)));
        }
        // SAFETY: any bytes are valid, and nothing depends on those that were never written.
        Ok(Self(Some(unsafe { gpu.stream.flushed()?.alloc(bytes.max(1)) }?)))
    }

    pub fn holding<T: Pod>(gpu: &Gpu, values: &[T]) -> Result<Self> {
        let mut buffer = Self::new(gpu, size_of_val(values))?;
        buffer.write(gpu, 0, values)?;
        Ok(buffer)
    }

    pub fn address(&self) -> Address {
        Address(self.0.as_ref().map_or(0, |memory| memory.device_ptr(memory.stream()).0))
    }

    /// Makes room for `count` values, at the cost of those it holds.
    pub fn reserve<T>(&mut self, gpu: &Gpu, count: usize) -> Result<Address> {
        let bytes = count * size_of::<T>();
        if self.0.as_ref().is_none_or(|memory| memory.len() < bytes) {
            gpu.stream.flushed()?;
            self.0 = None;
            *self = Self::new(gpu, bytes.next_power_of_two())?;
        }
        Ok(self.address())
    }

    pub fn write<T: Pod>(&mut self, gpu: &Gpu, offset: usize, values: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        let to = &mut self.memory().slice_mut(offset..offset + bytes.len());
        Ok(gpu.stream.flushed()?.memcpy_htod(bytes, to)?)
    }

    /// Fills `out` from `offset` on, once all earlier work is done.
    pub fn read<T: Pod>(&self, gpu: &Gpu, offset: usize, out: &mut [T]) -> Result<()> {
        let out: &mut [u8] = bytemuck::cast_slice_mut(out);
        let from = self.0.as_ref().expect("it was written").slice(offset..offset + out.len());
        gpu.stream.flushed()?.memcpy_dtoh(&from, out)?;
        gpu.stream.synchronize()
    }

    /// The two ranges must not overlap.
    pub fn copy_within(&mut self, gpu: &Gpu, from: usize, to: usize, bytes: usize) -> Result<()> {
        let (mut low, mut high) = self.memory().split_at_mut(from.max(to));
        let (mut low, mut high) =
            (low.slice_mut(from.min(to)..from.min(to) + bytes), high.slice_mut(..bytes));
        let (source, target) = if from < to { (&low, &mut high) } else { (&high, &mut low) };
        Ok(gpu.stream.flushed()?.memcpy_dtod(source, target)?)
    }

    fn memory(&mut self) -> &mut CudaSlice<u8> {
        self.0.as_mut().expect("room was reserved")
    }
}

/// Page-locked host memory. A copy from it goes on after [`Buffer::write`] has returned.
#[derive(Default)]
pub struct PinnedBuffer(Option<PinnedHostSlice<u8>>);

impl PinnedBuffer {
    /// Room for `count` values, once no copy uses it.
    pub fn reserve<T: Pod>(&mut self, gpu: &Gpu, count: usize) -> Result<&mut [T]> {
        let bytes = count * size_of::<T>();
        gpu.stream.synchronize()?;
        self.0.take_if(|memory| memory.len() < bytes);
        let memory = match &mut self.0 {
            Some(memory) => memory,
            none => {
                // SAFETY: as in `Buffer::new`.
                none.insert(unsafe { gpu.context.alloc_pinned_with_flags(bytes.next_power_of_two(), 0) }?)
            }
        };
        Ok(bytemuck::cast_slice_mut(&mut memory.as_mut_slice()?[..bytes]))
    }
}
