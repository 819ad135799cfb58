//! Chooses the backend that a model is loaded onto.

use std::fmt;
use std::str::FromStr;

use crate::backend::candle::Candle;
use crate::backend::cpu;
#[cfg(feature = "cuda")]
use crate::backend::cuda;
use crate::engine::Loaded;
use crate::{Engine, Error, ModelFiles, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu(Kernels),
    /// An NVIDIA GPU, as the driver numbers them.
    Cuda(usize),
    /// candle's CPU device in f32: slow, and simple enough to check the others against.
    Reference,
}

impl Device {
    /// Where a GPU is, as Linux names PCI devices.
    pub fn pci_address(self) -> Option<String> {
        match self {
            #[cfg(feature = "cuda")]
            Self::Cuda(index) => cuda::pci_address(index),
            _ => None,
        }
    }
}

/// The instruction set of the CPU kernels. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    Avx512,
    Avx2,
    Neon,
    Portable,
}

impl Kernels {
    /// Those that this processor can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::Avx512, Self::Avx2, Self::Neon, Self::Portable]
            .into_iter()
            .filter(|&kernels| cpu::supports(kernels))
    }
}

/// The compute threads of one engine, the calling thread included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Threads {
    /// One thread on each of these CPUs.
    Pinned(Vec<usize>),
    Unpinned(usize),
}

impl Threads {
    pub fn count(&self) -> usize {
        match self {
            Self::Pinned(cpus) => cpus.len(),
            Self::Unpinned(count) => *count,
        }
    }
}

impl fmt::Display for Threads {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pinned(cpus) => write!(out, "threads pinned to CPUs {cpus:?}"),
            Self::Unpinned(count) => write!(out, "{count} unpinned threads"),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(kernels) => write!(out, "cpu:{}", format!("{kernels:?}").to_lowercase()),
            Self::Cuda(index) => write!(out, "cuda:{index}"),
            Self::Reference => out.write_str("reference"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    /// Of several, the first.
    fn from_str(name: &str) -> Result<Self> {
        Ok(name.parse::<Devices>()?.resolve()[0])
    }
}

/// What `--device` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Devices {
    /// Every GPU, or the CPU if there is none.
    Auto,
    /// The CPU, or some GPUs.
    Named(Vec<Device>),
}

impl Devices {
    pub fn resolve(self) -> Vec<Device> {
        match self {
            Self::Named(devices) => devices,
            Self::Auto => match gpu_count() {
                Ok(count) => (0..count).map(Device::Cuda).collect(),
                Err(reason) => {
                    if cfg!(feature = "cuda") {
                        tracing::warn!("using the CPU: {reason}");
                    }
                    vec![best_cpu()]
                }
            },
        }
    }
}

impl FromStr for Devices {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = || {
            let supported = "auto, cpu, cuda:N[,N] with no GPU twice, cpu:avx512, cpu:avx2, cpu:neon, cpu:portable, reference";
            Error::unsupported(format!("device {name:?}"), supported)
        };
        Ok(Self::Named(match name.to_ascii_lowercase().as_str() {
            "auto" => return Ok(Self::Auto),
            "cpu" => vec![best_cpu()],
            "cpu:avx512" => vec![Device::Cpu(Kernels::Avx512)],
            "cpu:avx2" => vec![Device::Cpu(Kernels::Avx2)],
            "cpu:neon" => vec![Device::Cpu(Kernels::Neon)],
            "cpu:portable" => vec![Device::Cpu(Kernels::Portable)],
            "reference" => vec![Device::Reference],
            other => other.strip_prefix("cuda:").and_then(distinct_gpus).ok_or_else(unknown)?,
        }))
    }
}

fn distinct_gpus(list: &str) -> Option<Vec<Device>> {
    list.split(',').try_fold(Vec::new(), |mut gpus, index| {
        let gpu = Device::Cuda(index.trim().trim_start_matches("cuda:").parse().ok()?);
        (!gpus.contains(&gpu)).then(|| gpus.push(gpu))?;
        Some(gpus)
    })
}

fn best_cpu() -> Device {
    Device::Cpu(Kernels::available().next().unwrap_or(Kernels::Portable))
}

/// At least one, or why there are none.
fn gpu_count() -> std::result::Result<usize, String> {
    #[cfg(feature = "cuda")]
    return cuda::count();
    #[cfg(not(feature = "cuda"))]
    Err("this build has no CUDA support; build with --features cuda".into())
}

/// Loads a model, telling `progress` of each run of bytes that has been read.
pub fn load(
    files: &ModelFiles,
    device: Device,
    threads: &Threads,
    progress: &dyn Fn(u64),
) -> Result<Box<dyn Engine>> {
    match device {
        Device::Cpu(kernels) => cpu::load(kernels, threads, files, progress),
        Device::Cuda(index) => match gpu_count() {
            #[cfg(feature = "cuda")]
            Ok(count) if index < count => cuda::load(index, files, progress),
            Ok(count) => {
                Err(Error::NoGpu { index, reason: format!("the driver sees {count}, counted from 0") })
            }
            Err(reason) => Err(Error::NoGpu { index, reason }),
        },
        Device::Reference => Loaded::boxed(Candle::default(), files, progress),
    }
}
