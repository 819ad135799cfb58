//! One GPU: what it is, what memory it has left, and the programs loaded onto it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use cudarc::driver::{CudaContext, CudaModule, DriverError};
use cudarc::{cublas, nvrtc};

use super::cubin_cache::CubinCache;
use super::program::{Compiled, Program};
use super::stream::Stream;
use crate::{Error, Result};

/// The first compute capability with asynchronous copies.
const OLDEST_ARCHITECTURE: usize = 80;
/// The first on which a kernel can start before the one ahead of it has ended.
const OVERLAPPING_ARCHITECTURE: usize = 90;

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
    pub stream: Stream,
    pub context: Arc<CudaContext>,
    /// The compute capability, such as 90.
    pub architecture: usize,
    pub multiprocessors: usize,
    cubins: CubinCache,
    modules: RefCell<HashMap<Program, Arc<CudaModule>>>,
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
        Ok(Self {
            stream: Stream::new(&context, architecture >= OVERLAPPING_ARCHITECTURE)?,
            context,
            architecture,
            multiprocessors,
            cubins: CubinCache::of_user(),
            modules: RefCell::default(),
        })
    }

    /// It stays loaded for as long as this lives.
    pub fn load(&self, program: &Program) -> Result<Arc<CudaModule>> {
        if let Some(module) = self.modules.borrow().get(program) {
            return Ok(module.clone());
        }
        let key = program.fingerprint(self.architecture)?;
        let cubin = self.cubins.get_or_compile(&key, || {
            let Compiled { cubin, log } = program.compile(self.architecture)?;
            tracing::debug!("compiled {}: {log}", program.name);
            Ok(cubin)
        })?;
        let module = self.context.load_module(nvrtc::Ptx::from_binary(cubin))?;
        self.modules.borrow_mut().insert(program.clone(), module.clone());
        Ok(module)
    }

    /// Free bytes, less room for activations and cuBLAS, which grow with the batches.
    pub fn spare_memory(&self) -> Result<u64> {
        self.stream.synchronize()?;
        let (free, total) = self.context.mem_get_info()?;
        Ok(free.saturating_sub((total / 32).max(1 << 30)) as u64)
    }

    /// Fails with the figures unless `needed` bytes can be spared.
    pub fn require(&self, what: &'static str, needed: u64) -> Result<()> {
        let (index, spare) = (self.context.ordinal(), self.spare_memory()?);
        if needed <= spare { Ok(()) } else { Err(Error::GpuMemory { index, what, needed, spare }) }
    }
}
