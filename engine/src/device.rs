//! Chooses the backend that a model is loaded onto.

use std::fmt;
use std::str::FromStr;

use crate::backend::candle::Candle;
use crate::backend::cpu;
use crate::engine::Loaded;
use crate::{Engine, Error, ModelFiles, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu(Kernels),
    /// candle's CPU device in f32: slow, and simple enough to check the others against.
    Reference,
}

/// The instruction set of the CPU kernels. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    Avx512,
    Avx2,
    Portable,
}

impl Kernels {
    /// Those that this processor can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [Self::Avx512, Self::Avx2, Self::Portable].into_iter().filter(|&kernels| cpu::supports(kernels))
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
            Self::Reference => out.write_str("reference"),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "auto" | "cpu" => Ok(Self::Cpu(Kernels::available().next().unwrap_or(Kernels::Portable))),
            "cpu:avx512" => Ok(Self::Cpu(Kernels::Avx512)),
            "cpu:avx2" => Ok(Self::Cpu(Kernels::Avx2)),
            "cpu:portable" => Ok(Self::Cpu(Kernels::Portable)),
            "reference" => Ok(Self::Reference),
            _ => Err(Error::unsupported(
                format!("device {name:?}"),
                "auto, cpu, cpu:avx512, cpu:avx2, cpu:portable, reference",
            )),
        }
    }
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
        Device::Reference => Loaded::boxed(Candle::default(), files, progress),
    }
}
