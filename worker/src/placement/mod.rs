//! Which device, cores and memory each replica has.
//!
//! A [`Topology`] is read from the system, [`plan`] is a pure function of it, and each replica's thread
//! then enters its [`Placement`].

#[cfg(target_os = "linux")]
mod bind;
mod cgroup;
mod files;
mod plan;
#[cfg(test)]
mod tests;
mod topology;

use std::fmt;
use std::path::Path;

use bytesize::ByteSize;
use reprise_engine::{Device, Threads};

use crate::Error;
use crate::budget::Budget;
use files::format_list;
pub use plan::Request;
use topology::{Topology, device_node};

#[derive(Clone)]
pub struct Placement {
    pub device: Device,
    pub threads: Threads,
    /// The CPUs of its nodes, if the process has others too.
    cpus: Option<Vec<usize>>,
    memory: Memory,
    /// A GPU's budget is known only once the weights are on it.
    pub budget: Option<Budget>,
}

/// Which NUMA nodes hold the weights and the cache.
#[derive(Clone)]
enum Memory {
    Anywhere,
    On(usize),
    Interleaved(Vec<usize>),
}

/// Plans for this host, and returns what was found there too.
pub fn place(devices: &[Device], request: &Request) -> Result<(Topology, Vec<Placement>), Error> {
    let root = Path::new("/");
    let mut topology = Topology::read(root).unwrap_or_else(Topology::uniform);
    let (needed, available) = (request.host_bytes.saturating_mul(request.workers as u64), topology.memory);
    let too_large = Error::HostCacheTooLarge { needed: ByteSize(needed), available: ByteSize(available) };
    topology.memory = available.checked_sub(needed).ok_or(too_large)?;
    let placements = match devices {
        &[cpu @ (Device::Cpu(_) | Device::Reference)] => plan::on_cpu(&topology, cpu, request),
        gpus => {
            let node = |gpu: Device| device_node(root, &gpu.pci_address()?);
            plan::on_gpus(&topology, &gpus.iter().map(|&gpu| (gpu, node(gpu))).collect::<Vec<_>>(), request)
        }
    };
    Ok((topology, placements?))
}

impl fmt::Display for Placement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, {}", self.device, self.threads)?;
        if let (Threads::Unpinned(_), Some(cpus)) = (&self.threads, &self.cpus) {
            write!(out, " within CPUs {}", format_list(cpus))?;
        }
        match &self.memory {
            Memory::Anywhere => Ok(()),
            Memory::On(node) => write!(out, ", memory on node {node}"),
            Memory::Interleaved(nodes) => {
                write!(out, ", memory interleaved over nodes {}", format_list(nodes))
            }
        }
    }
}
