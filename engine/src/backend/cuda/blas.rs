//! The one cuBLAS call that we make.

use std::ptr::from_ref;

use cudarc::cublas::result::{CublasError, gemm_ex};
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
use cudarc::cublas::{CudaBlas, sys};

use super::gpu::{Address, Buffer, Gpu};
use super::layout::Operand;
use super::rows::Rows;
use crate::{Error, Result};

/// What cuBLAS recommends for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

impl From<CublasError> for Error {
    fn from(error: CublasError) -> Self {
        Self::Cuda(format!("{:?}", error.0))
    }
}

pub struct Blas {
    handle: CudaBlas,
    operand: cudaDataType,
    _workspace: Buffer,
}

impl Blas {
    pub fn new(gpu: &Gpu, operand: Operand) -> Result<Self> {
        let (handle, workspace) = (CudaBlas::new(gpu.stream.clone())?, Buffer::new(gpu, WORKSPACE_BYTES)?);
        // SAFETY: the workspace outlives the handle.
        unsafe { sys::cublasSetWorkspace_v2(*handle.handle(), workspace.address().0 as _, WORKSPACE_BYTES) }
            .result()?;
        let operand = match operand {
            Operand::F16 => cudaDataType::CUDA_R_16F,
            Operand::BF16 => cudaDataType::CUDA_R_16BF,
        };
        Ok(Self { handle, operand, _workspace: workspace })
    }

    /// `out` = `weights` · `x` + `kept` × `out`
    ///
    /// # Safety
    /// `weights` must be `outputs` rows of operands like those of `x`, and `out` must have a row of
    /// `outputs` f32 for each row of `x`, `out_stride` apart.
    pub unsafe fn multiply(
        &self,
        (weights, outputs): (Address, usize),
        x: &Rows,
        kept: f32,
        (out, out_stride): (Address, usize),
    ) -> Result<()> {
        let inputs = x.stride() as i32;
        // SAFETY: the caller's. To cuBLAS, which goes by columns, each of our matrices is its transpose.
        Ok(unsafe {
            gemm_ex(
                *self.handle.handle(),
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
                outputs as i32,
                x.count as i32,
                inputs,
                from_ref(&1f32).cast(),
                weights.0 as _,
                self.operand,
                inputs,
                x.operands().0 as _,
                self.operand,
                inputs,
                from_ref(&kept).cast(),
                out.0 as _,
                cudaDataType::CUDA_R_32F,
                out_stride as i32,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }?)
    }
}
