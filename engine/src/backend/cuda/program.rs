//! The kernels' sources, specialised for a model and compiled by NVRTC when it loads.

use std::sync::Arc;

use cudarc::driver::CudaModule;
use cudarc::nvrtc::{CompileError, CompileOptions, Ptx, compile_ptx_with_opts};

use super::gpu::Gpu;
use super::layout::{Format, Operand};
use super::{attention, tasks};
use crate::backend::Heads;
use crate::{Error, PAGE_TOKENS, Result};

macro_rules! sources {
    ($($file:literal),*) => {
        concat!($("#line 1 \"", $file, "\"\n", include_str!(concat!("kernels/", $file))),*)
    };
}

#[derive(Clone, Copy, Debug)]
pub enum Program {
    Rows,
    Matrix(Format),
    Attention(Heads),
}

impl Program {
    pub fn load(self, gpu: &Gpu, operand: Operand) -> Result<Arc<CudaModule>> {
        let ptx = self.compile(operand, &format!("compute_{}", gpu.architecture))?;
        Ok(gpu.stream.context().load_module(ptx)?)
    }

    fn compile(self, operand: Operand, architecture: &str) -> Result<Ptx> {
        let mut options = vec![format!("-arch={architecture}"), format!("-DOPERAND={operand:?}")];
        let own = match self {
            Self::Rows => sources!("operands.cuh", "rows.cu", "shortlist.cu"),
            Self::Matrix(format) => {
                options.push(format!("-DFORMAT={format}"));
                sources!("operands.cuh", "formats.cuh", "matrix.cu")
            }
            Self::Attention(heads) => {
                let sizes = [
                    ("QUERY_HEADS", heads.queries),
                    ("KEY_HEADS", heads.keys),
                    ("HEAD_SIZE", heads.size),
                    ("PADDED", attention::padded_size(heads)),
                    ("PAGE_TOKENS", PAGE_TOKENS),
                    ("SLOTS", tasks::SLOTS),
                    ("RESIDENT_BLOCKS", attention::RESIDENT_BLOCKS),
                ];
                options.extend(sizes.map(|(name, size)| format!("-D{name}={size}")));
                sources!("attention.cu")
            }
        };
        let source = [sources!("common.cuh", "ptx.cuh"), own].concat();
        compile_ptx_with_opts(source, CompileOptions { options, ..CompileOptions::default() }).map_err(
            |error| {
                let reason = match error {
                    CompileError::CompileError { log, .. } => log.to_string_lossy().into_owned(),
                    other => other.to_string(),
                };
                Error::Cuda(format!("cannot compile {self:?} for {architecture}: {reason}"))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::DType::*;

    /// For `sm_` architectures NVRTC goes all the way to machine code.
    #[test]
    fn every_kernel_compiles_for_ampere_and_hopper() {
        let heads = [(32, 8, 128), (9, 3, 64), (6, 2, 24), (32, 32, 100)];
        let heads = heads.map(|(queries, keys, size)| Program::Attention(Heads { queries, keys, size }));
        let quantized = [Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K].map(|dtype| Program::Matrix(Format::of(dtype)));
        let plain = [Program::Rows, Program::Matrix(Format::Operands)];
        for architecture in ["sm_80", "sm_90"] {
            for program in plain.iter().chain(&heads) {
                program.compile(Operand::BF16, architecture).unwrap();
            }
            for program in plain.iter().chain(&heads).chain(&quantized) {
                program.compile(Operand::F16, architecture).unwrap();
            }
        }
    }
}
