//! Kernels' sources, specialised for a model. NVRTC compiles them to machine code for one kind of card, which
//! unlike PTX also loads on a driver that is older than NVRTC.

use std::ffi::{CStr, CString};

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;

use crate::{Error, Result};

/// Files of `kernels/`, joined.
macro_rules! sources {
    ($($file:literal),*) => {
        concat!($("#line 1 \"", $file, "\"\n", include_str!(concat!("kernels/", $file))),*)
    };
}
pub(super) use sources;

const PRELUDE: &str = sources!("common.cuh", "ptx.cuh", "block.cuh", "activations.cuh");

impl From<NvrtcError> for Error {
    fn from(error: NvrtcError) -> Self {
        Self::Cuda(format!("{:?}", error.0))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Program {
    pub name: String,
    pub source: &'static str,
    pub constants: Vec<(&'static str, usize)>,
}

pub struct Compiled {
    pub cubin: Vec<u8>,
    /// With the registers and spills of each kernel.
    pub log: String,
}

impl Program {
    /// The kernels that work on rows of activations, which no model changes.
    pub fn rows() -> Self {
        let source = sources!("operands.cu", "norms.cu", "elements.cu", "routing.cu", "outputs.cu");
        Self { name: "rows".into(), source, constants: Vec::new() }
    }

    /// Of all that the machine code depends on.
    pub fn fingerprint(&self, architecture: usize) -> Result<blake3::Hash> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it writes the two numbers.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
        let options = self.options(architecture).join(" ");
        Ok(blake3::hash(format!("{major}.{minor} {options}\n{PRELUDE}{}", self.source).as_bytes()))
    }

    pub fn compile(&self, architecture: usize) -> Result<Compiled> {
        let source = CString::new([PRELUDE, self.source].concat()).expect("sources are text");
        let mut program = Handle(result::create_program(&source, None)?);
        // SAFETY: the program lives until it is dropped.
        let outcome = unsafe { result::compile_program(program.0, &self.options(architecture)) };
        let log = program.log()?;
        match outcome {
            Ok(()) => Ok(Compiled { cubin: program.cubin()?, log }),
            Err(_) => Err(Error::Cuda(format!("cannot compile {} for sm_{architecture}: {log}", self.name))),
        }
    }

    fn options(&self, architecture: usize) -> Vec<String> {
        // Without `-default-device`, NVRTC takes a generic lambda for host code.
        let usual =
            [format!("-arch=sm_{architecture}"), "-default-device".into(), "--ptxas-options=-v".into()];
        let constants = self.constants.iter().map(|(name, value)| format!("-D{name}={value:#x}"));
        usual.into_iter().chain(constants).collect()
    }
}

struct Handle(sys::nvrtcProgram);

impl Handle {
    fn log(&mut self) -> Result<String> {
        // SAFETY: NVRTC ends the log with a zero.
        Ok(unsafe {
            CStr::from_ptr(result::get_program_log(self.0)?.as_ptr()).to_string_lossy().into_owned()
        })
    }

    fn cubin(&mut self) -> Result<Vec<u8>> {
        let mut bytes = 0;
        // SAFETY: the first call gives the size that the second writes.
        unsafe {
            sys::nvrtcGetCUBINSize(self.0, &mut bytes).result()?;
            let mut cubin = vec![0u8; bytes];
            sys::nvrtcGetCUBIN(self.0, cubin.as_mut_ptr().cast()).result()?;
            Ok(cubin)
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: nothing uses it afterwards.
        let _ = unsafe { result::destroy_program(self.0) };
    }
}
