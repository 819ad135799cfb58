//! The cores and memory that this process may use, by NUMA node.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZero;
use std::path::Path;

use bytesize::ByteSize;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use super::cgroup::Limits;
use super::files::{field, number, parse_list, sum, text};

const KIB: u64 = 1024;

/// Its hardware threads that we may use. It gets one compute thread: a second would only compete for
/// the same vector units.
pub type Core = Vec<usize>;

pub struct Topology {
    /// Those whose memory we may use. The cores of any other node count as the nearest one's.
    pub nodes: Vec<Node>,
    /// How many threads can be kept busy: the lesser of cores and quota, and at least one.
    pub threads: usize,
    /// What is available on the host and within our limits, page cache included.
    pub memory: u64,
}

pub struct Node {
    pub id: usize,
    pub cores: Vec<Core>,
    pub memory: u64,
}

impl Topology {
    /// From `sys` and `proc` under `root`, on a system that has them.
    pub fn read(root: &Path) -> Option<Self> {
        let (system, status) = (root.join("sys/devices/system"), text(root.join("proc/self/status"))?);
        let allowed = |name: &str, mut present: BTreeSet<usize>| {
            if let Some(allowed) = field(&status, name).map(parse_list) {
                present.retain(|id| allowed.contains(id));
            }
            present
        };
        let cpus = allowed("Cpus_allowed_list:", parse_list(&text(system.join("cpu/online"))?));
        let host_memory =
            KIB * field(&text(root.join("proc/meminfo"))?, "MemAvailable:")?.parse::<u64>().ok()?;
        let with_memory = parse_list(&text(system.join("node/has_memory")).unwrap_or_default());
        let nodes = read_nodes(&system, &cpus, &allowed("Mems_allowed_list:", with_memory))
            .unwrap_or_else(|| vec![Node { id: 0, cores: read_cores(&system, cpus), memory: host_memory }]);

        let (limits, cores) = (Limits::read(root), nodes.iter().map(|node| node.cores.len()).sum::<usize>());
        let threads = cores.min(limits.cpus.unwrap_or(cores)).max(1);
        (cores > 0).then_some(Self {
            nodes,
            threads,
            memory: host_memory.min(limits.memory.unwrap_or(u64::MAX)),
        })
    }

    /// For systems that tell no more than the totals.
    pub fn uniform() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, NonZero::get);
        let refresh = RefreshKind::nothing().with_memory(MemoryRefreshKind::everything());
        let memory = System::new_with_specifics(refresh).map_or(0, |system| system.available_memory());
        let cores = (0..threads).map(|cpu| vec![cpu]).collect();
        Self { nodes: vec![Node { id: 0, cores, memory }], threads, memory }
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "room for {} thread(s) and {} of memory", self.threads, ByteSize(self.memory))?;
        self.nodes.iter().try_for_each(|Node { id, cores, memory }| {
            write!(out, "; node {id} has {} core(s) and {}", cores.len(), ByteSize(*memory))
        })
    }
}

/// The node of the PCI device at `address`, if the firmware says.
pub fn device_node(root: &Path, address: &str) -> Option<usize> {
    Some(number(root.join("sys/bus/pci/devices").join(address).join("numa_node"))? as usize)
}

/// `None` if the kernel knows nothing of nodes.
fn read_nodes(system: &Path, cpus: &BTreeSet<usize>, usable: &BTreeSet<usize>) -> Option<Vec<Node>> {
    let file = |node: usize, name: &str| text(system.join(format!("node/node{node}/{name}")));
    let online = parse_list(&text(system.join("node/online"))?);
    let mut nodes = BTreeMap::new();
    for &id in usable {
        let free =
            sum(&file(id, "meminfo")?, &["MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"]);
        nodes.insert(id, Node { id, cores: Vec::new(), memory: KIB * free });
    }
    for &id in &online {
        let distances = file(id, "distance")?;
        let others =
            online.iter().zip(distances.split_whitespace()).filter(|(other, _)| usable.contains(other));
        let (nearest, _) =
            others.min_by_key(|&(&other, distance)| (other != id, distance.parse::<u32>().ok()))?;
        nodes.get_mut(nearest)?.cores.extend(read_cores(system, &parse_list(&file(id, "cpulist")?) & cpus));
    }
    Some(nodes.into_values().collect())
}

fn read_cores(system: &Path, cpus: BTreeSet<usize>) -> Vec<Core> {
    let mut cores = BTreeMap::<usize, Core>::new();
    for cpu in cpus {
        let siblings = text(system.join(format!("cpu/cpu{cpu}/topology/thread_siblings_list")));
        let first = siblings.and_then(|siblings| parse_list(&siblings).pop_first());
        cores.entry(first.unwrap_or(cpu)).or_default().push(cpu);
    }
    cores.into_values().collect()
}
