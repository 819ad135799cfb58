//! A kernel of a loaded program, and its arguments.

use bytemuck::NoUninit;
use cudarc::driver::CudaFunction;

use super::gpu::Gpu;
use super::program::Program;
use crate::Result;

/// A kernel's parameter. The driver takes as many of its first bytes as the kernel declares, so a `usize` will
/// do for an `int`.
pub trait Argument {
    fn bytes(&self) -> &[u8];
}

impl<T: NoUninit> Argument for T {
    fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

pub struct Kernel {
    function: CudaFunction,
    /// In each block, as the kernel's source declares.
    pub threads: usize,
    #[cfg(test)]
    name: String,
}

impl Kernel {
    pub fn new(gpu: &Gpu, program: &Program, name: &str) -> Result<Self> {
        let function = gpu.load(program)?.load_function(name)?;
        Ok(Self {
            threads: function.max_threads_per_block()? as usize,
            function,
            #[cfg(test)]
            name: format!("{name} of {}", program.name),
        })
    }

    /// How many of its blocks the whole GPU runs at once.
    pub fn resident_blocks(&self, gpu: &Gpu) -> Result<usize> {
        let each =
            self.function.occupancy_max_active_blocks_per_multiprocessor(self.threads as u32, 0, None)?;
        Ok(each as usize * gpu.multiprocessors)
    }

    /// # Safety
    /// The arguments must be those that the kernel declares, with room for all that `grid` touches.
    pub unsafe fn launch(&self, gpu: &Gpu, grid: [usize; 2], arguments: &[&dyn Argument]) {
        if grid.contains(&0) {
            return;
        }
        #[cfg(test)]
        if super::tests::is_broken(&self.name) {
            return;
        }
        let arguments = arguments.iter().map(|&argument| argument.bytes());
        // SAFETY: the caller's.
        unsafe { gpu.stream.launch(self.function.cu_function(), grid, self.threads, arguments) }
    }
}
