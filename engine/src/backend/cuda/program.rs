//! The kernels' sources, specialised for a model and compiled by NVRTC when it loads.

use cudarc::nvrtc::{CompileError, CompileOptions, Ptx, compile_ptx_with_opts};

use super::gpu::{Gpu, Module};
use super::layout::{Format, Operand};
use super::{attention, recurrent, tasks};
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
    Recurrent { state_size: usize },
}

impl Program {
    pub fn load(self, gpu: &Gpu, operand: Operand) -> Result<Module> {
        let ptx = self.compile(operand, &format!("compute_{}", gpu.architecture))?;
        Ok(Module(gpu.stream.context().load_module(ptx)?))
    }

    fn compile(self, operand: Operand, architecture: &str) -> Result<Ptx> {
        // Without `-default-device`, NVRTC takes a generic lambda for host code.
        let mut options =
            vec![format!("-arch={architecture}"), "-default-device".into(), format!("-DOPERAND={operand:?}")];
        let own = match self {
            Self::Rows => sources!("norms.cu", "elements.cu", "routing.cu", "outputs.cu"),
            Self::Matrix(format) => {
                options.push(format!("-DFORMAT={format}"));
                sources!("formats.cuh", "matrix.cu")
            }
            Self::Attention(heads) => {
                let sizes = [
                    ("QUERY_HEADS", heads.queries),
                    ("KEY_HEADS", heads.keys),
                    ("HEAD_SIZE", heads.size),
                    ("PADDED", attention::padded_size(heads)),
                    ("SLICES", attention::slices(heads)),
                    ("PAGE_TOKENS", PAGE_TOKENS),
                    ("SLOTS", tasks::SLOTS),
                    ("RESIDENT_BLOCKS", attention::RESIDENT_BLOCKS),
                ];
                options.extend(sizes.map(|(name, size)| format!("-D{name}={size}")));
                sources!("attention.cu")
            }
            Self::Recurrent { state_size } => {
                options.push(format!("-DSTATE_SIZE={state_size}"));
                options.push(format!("-DLANES={}", recurrent::lanes(state_size)));
                sources!("recurrent.cu")
            }
        };
        let source = [sources!("common.cuh", "ptx.cuh", "warp.cuh", "activations.cuh"), own].concat();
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
        let heads = [(32, 8, 128), (9, 3, 64), (6, 2, 24), (32, 32, 100), (16, 2, 512)];
        let heads = heads.map(|(queries, keys, size)| Program::Attention(Heads { queries, keys, size }));
        let quantized =
            [Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K, MXFP4].map(|dtype| Program::Matrix(Format::of(dtype)));
        let [small, large] = [16, 128].map(|state_size| Program::Recurrent { state_size });
        let plain = [Program::Rows, Program::Matrix(Format::Operands), small, large];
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
