//! The one cuBLAS call that we make.

use std::ptr::from_ref;
use std::sync::Arc;

use cudarc::cublas::result::{CublasError, gemm_ex};
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
use cudarc::cublas::{CudaBlas, sys};
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr};

use crate::{Error, Result};

/// What cuBLAS recommends for Hopper.
const WORKSPACE_BYTES: usize = 32 << 20;

impl From<CublasError> for Error {
    fn from(error: CublasError) -> Self {
        Self::Cuda(format!("{:?}", error.0))
    }
}

/// `out` = `scale` × `weights` · `x`, or that added to `out`.
#[derive(PartialEq)]
pub struct Gemm {
    /// The address of `outputs` rows of `inputs` F16.
    pub weights: u64,
    /// The address of `tokens` such rows.
    pub x: u64,
    /// The address of `tokens` rows of `outputs` f32, `out_stride` apart.
    pub out: u64,
    pub out_stride: usize,
    pub tokens: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub scale: f32,
    pub adds: bool,
}

pub struct Blas {
    handle: CudaBlas,
    _workspace: CudaSlice<u8>,
}

impl Blas {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let handle = CudaBlas::new(stream.clone())?;
        // SAFETY: only cuBLAS uses the workspace, which outlives the handle.
        unsafe {
            let workspace = stream.alloc(WORKSPACE_BYTES)?;
            let address = workspace.device_ptr(stream).0;
            sys::cublasSetWorkspace_v2(*handle.handle(), address as _, WORKSPACE_BYTES).result()?;
            Ok(Self { handle, _workspace: workspace })
        }
    }

    /// # Safety
    /// The addresses must be what [`Gemm`] says.
    pub unsafe fn multiply(&self, gemm: &Gemm) -> Result<()> {
        let inputs = gemm.inputs as i32;
        // SAFETY: the caller's. To cuBLAS, which goes by columns, each of our matrices is its transpose.
        Ok(unsafe {
            gemm_ex(
                *self.handle.handle(),
                cublasOperation_t::CUBLAS_OP_T,
                cublasOperation_t::CUBLAS_OP_N,
                gemm.outputs as i32,
                gemm.tokens as i32,
                inputs,
                from_ref(&gemm.scale).cast(),
                gemm.weights as _,
                cudaDataType::CUDA_R_16F,
                inputs,
                gemm.x as _,
                cudaDataType::CUDA_R_16F,
                inputs,
                from_ref(&f32::from(gemm.adds)).cast(),
                gemm.out as _,
                cudaDataType::CUDA_R_32F,
                gemm.out_stride as i32,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }?)
    }
}
