//! Holds the calling thread, and those that it then starts, to some CPUs and some memory.

use std::io;

use libc::c_ulong;
use rustix::thread::{CpuSet, sched_setaffinity};
use tracing::warn;

use super::{Memory, Placement};

impl Placement {
    /// Containers often forbid memory policies. Pages then go to the node that first touches them,
    /// which for a replica on one node is mostly the right one.
    pub fn enter(&self) {
        if let Some(Err(error)) = self.cpus.as_deref().map(confine) {
            warn!("cannot keep a replica's threads on their NUMA node: {error}");
        }
        if let Err(error) = set_policy(&self.memory) {
            warn!("cannot choose the NUMA nodes of a replica's memory, so the kernel will: {error}");
        }
    }
}

fn confine(cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    Ok(sched_setaffinity(None, &set)?)
}

#[allow(unsafe_code, reason = "a system call that no library wraps")]
fn set_policy(memory: &Memory) -> io::Result<()> {
    const BITS: usize = c_ulong::BITS as usize;
    let (mode, nodes) = match memory {
        Memory::Anywhere => return Ok(()),
        // Merely preferring a node would move on to the next rather than drop this one's page cache.
        Memory::On(node) => (libc::MPOL_BIND, std::slice::from_ref(node)),
        Memory::Interleaved(nodes) => (libc::MPOL_INTERLEAVE, &nodes[..]),
    };
    let mut mask: Vec<c_ulong> = vec![0; nodes.iter().max().unwrap_or(&0) / BITS + 1];
    nodes.iter().for_each(|node| mask[node / BITS] |= 1 << (node % BITS));
    // SAFETY: the kernel only reads the mask, and one bit fewer of it than it is told.
    match unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), mask.len() * BITS + 1) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::path::Path;

    use super::super::files::{field, text};
    use super::super::topology::Topology;
    use super::*;

    fn seen_by_a_new_thread(file: &'static str) -> String {
        std::thread::spawn(move || text(Path::new("/proc/thread-self").join(file))).join().unwrap().unwrap()
    }

    #[test]
    fn threads_started_later_inherit_the_cpus_and_the_memory_policy() {
        let topology = Topology::read(Path::new("/")).unwrap();
        let node = topology.nodes.iter().find(|node| !node.cores.is_empty()).unwrap();
        let (id, cpu) = (node.id, node.cores[0][0]);
        let check = move || {
            confine(&[cpu]).unwrap();
            assert_eq!(field(&seen_by_a_new_thread("status"), "Cpus_allowed_list:"), Some(&*cpu.to_string()));
            for (memory, name) in [(Memory::On(id), "bind"), (Memory::Interleaved(vec![id]), "interleave")] {
                match set_policy(&memory) {
                    Ok(()) => assert!(seen_by_a_new_thread("numa_maps").contains(&format!(" {name}:{id} "))),
                    Err(error) => {
                        assert!(matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)), "{error}");
                        writeln!(io::stderr(), "SKIPPED: this system has no memory policies: {error}")
                            .unwrap();
                    }
                }
            }
        };
        std::thread::spawn(check).join().unwrap();
    }
}
