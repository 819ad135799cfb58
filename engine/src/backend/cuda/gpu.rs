//! One GPU with one stream: its memory, and launching kernels on it.

use std::ffi::c_void;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, DriverError, result,
};
use cudarc::{cublas, nvrtc};

use crate::{Error, Result};

/// The first compute capability with BF16 tensor cores and asynchronous copies.
const OLDEST_ARCHITECTURE: usize = 80;

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let text = error.error_string().unwrap_or_default().to_string_lossy();
        Self::Cuda(format!("{text} ({:?})", error.0))
    }
}

/// How many GPUs there are, or why there are none: the driver takes that for an error.
pub fn count() -> std::result::Result<usize, String> {
    // SAFETY: this only loads the driver's library. cudarc would panic on a missing one.
    if !unsafe { sys::is_culib_present() } {
        return Err("no NVIDIA driver (libcuda) is installed".into());
    }
    CudaContext::device_count().map(|count| count as usize).map_err(|error| Error::from(error).to_string())
}

pub fn pci_address(index: usize) -> Option<String> {
    let context = CudaContext::new((index < count().ok()?).then_some(index)?).ok()?;
    let domain = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID).ok()?;
    let bus = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID).ok()?;
    let device = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID).ok()?;
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.0"))
}

pub struct Gpu {
    pub stream: Arc<CudaStream>,
    /// The compute capability, such as 90.
    pub architecture: usize,
    pub multiprocessors: usize,
}

impl Gpu {
    pub fn open(index: usize) -> Result<Self> {
        // SAFETY: as in `count`.
        if !unsafe { nvrtc::sys::is_culib_present() && cublas::sys::is_culib_present() } {
            return Err(Error::Cuda("libnvrtc and libcublas of CUDA 13 must be on the library path".into()));
        }
        let context = CudaContext::new(index)?;
        let (major, minor) = context.compute_capability()?;
        let architecture = (10 * major + minor) as usize;
        if architecture < OLDEST_ARCHITECTURE {
            let what = format!("cuda:{index}, with compute capability {major}.{minor},");
            return Err(Error::unsupported(what, "8.0 and later"));
        }
        // SAFETY: all memory is used on one stream, so none needs events to order its uses.
        unsafe { context.disable_event_tracking() };
        let multiprocessors =
            context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        Ok(Self { stream: context.new_stream()?, architecture, multiprocessors })
    }

    /// Free bytes, less room for activations and cuBLAS, which grow with the batches.
    pub fn spare_memory(&self) -> Result<u64> {
        self.stream.synchronize()?;
        let (free, total) = self.stream.context().mem_get_info()?;
        Ok(free.saturating_sub((total / 32).max(1 << 30)) as u64)
    }

    /// Fails with the figures unless `needed` bytes can be spared.
    pub fn require(&self, what: &'static str, needed: u64) -> Result<()> {
        let (index, spare) = (self.stream.context().ordinal(), self.spare_memory()?);
        if needed <= spare { Ok(()) } else { Err(Error::GpuMemory { index, what, needed, spare }) }
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Address(pub u64);

impl Address {
    /// The address of element `index`, if this is an array of `T`.
    pub fn at<T>(self, index: usize) -> Self {
        Self(self.0 + (index * size_of::<T>()) as u64)
    }
}

/// Device memory. It starts empty.
#[derive(Default)]
pub struct Buffer(Option<CudaSlice<u8>>);

impl Buffer {
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        // SAFETY: any bytes are valid, and nothing depends on those that were never written.
        Ok(Self(Some(unsafe { gpu.stream.alloc(bytes.max(1)) }?)))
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
            self.0 = None;
            *self = Self::new(gpu, bytes.next_power_of_two())?;
        }
        Ok(self.address())
    }

    pub fn write<T: Pod>(&mut self, gpu: &Gpu, offset: usize, values: &[T]) -> Result<()> {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        Ok(gpu.stream.memcpy_htod(bytes, &mut self.memory().slice_mut(offset..offset + bytes.len()))?)
    }

    /// Fills `out` from `offset` on, once all earlier work is done.
    pub fn read<T: Pod>(&self, gpu: &Gpu, offset: usize, out: &mut [T]) -> Result<()> {
        let out: &mut [u8] = bytemuck::cast_slice_mut(out);
        gpu.stream
            .memcpy_dtoh(&self.0.as_ref().expect("it was written").slice(offset..offset + out.len()), out)?;
        Ok(gpu.stream.synchronize()?)
    }

    pub fn zero(&mut self, gpu: &Gpu, bytes: usize) -> Result<()> {
        Ok(gpu.stream.memset_zeros(&mut self.memory().slice_mut(..bytes))?)
    }

    /// The two ranges must not overlap.
    pub fn copy_within(&mut self, gpu: &Gpu, from: usize, to: usize, bytes: usize) -> Result<()> {
        let (mut low, mut high) = self.memory().split_at_mut(from.max(to));
        let (mut low, mut high) =
            (low.slice_mut(from.min(to)..from.min(to) + bytes), high.slice_mut(..bytes));
        let (source, target) = if from < to { (&low, &mut high) } else { (&high, &mut low) };
        Ok(gpu.stream.memcpy_dtod(source, target)?)
    }

    fn memory(&mut self) -> &mut CudaSlice<u8> {
        self.0.as_mut().expect("room was reserved")
    }
}

/// A kernel's parameter. The driver takes as many of its first bytes as the kernel declares, so a `usize` will
/// do for an `int`.
pub trait Argument {}

impl Argument for Address {}
impl Argument for usize {}
impl Argument for f32 {}

pub struct Module(pub Arc<CudaModule>);

impl Module {
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let function = self.0.load_function(name)?;
        Ok(Kernel { threads: function.max_threads_per_block()? as usize, function })
    }
}

pub struct Kernel {
    function: CudaFunction,
    /// In each block, as the kernel's source declares.
    pub threads: usize,
}

impl Kernel {
    /// # Safety
    /// The arguments must be those that the kernel declares, with room for all that `grid` touches.
    pub unsafe fn launch(&self, gpu: &Gpu, grid: [usize; 2], arguments: &[&dyn Argument]) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        let pointer = |argument: &&dyn Argument| std::ptr::from_ref(*argument).cast::<c_void>().cast_mut();
        let mut pointers: Vec<_> = arguments.iter().map(pointer).collect();
        let (grid, block) = ((grid[0] as u32, grid[1] as u32, 1), (self.threads as u32, 1, 1));
        let (function, stream) = (self.function.cu_function(), gpu.stream.cu_stream());
        // SAFETY: the driver copies the arguments before it returns, and the caller vouches for them.
        Ok(unsafe { result::launch_kernel(function, grid, block, 0, stream, &mut pointers) }?)
    }
}
