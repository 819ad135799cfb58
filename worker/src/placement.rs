//! Which device each replica has, and which cores its threads run on.

use std::num::NonZero;

use reprise_engine::{Device, Threads};

use crate::Error;

/// The replicas of all workers, in equal runs. They share the CPU, or else each GPU gets one.
pub fn place(
    devices: &[Device],
    workers: usize,
    replicas: usize,
    threads_each: Option<usize>,
) -> Result<Vec<(Device, Threads)>, Error> {
    if let &[cpu @ (Device::Cpu(_) | Device::Reference)] = devices {
        let threads = Cores::detect().divide(workers * replicas, threads_each);
        return Ok(threads.into_iter().map(|threads| (cpu, threads)).collect());
    }
    let gpus = devices.len();
    if !gpus.is_multiple_of(workers) || replicas > 1 && workers * replicas != gpus {
        return Err(Error::GpusDoNotDivide { gpus, workers, replicas });
    }
    Ok(devices.iter().map(|&gpu| (gpu, Threads::Unpinned(1))).collect())
}

/// The processors that this process may use.
struct Cores {
    /// One hardware thread of each core: a second one only competes for the same vector units.
    cpus: Vec<usize>,
    /// Fewer than `cpus` under a container's CPU quota.
    usable: usize,
}

impl Cores {
    fn detect() -> Self {
        let cpus = one_cpu_per_core();
        let quota = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { usable: if cpus.is_empty() { quota } else { quota.min(cpus.len()) }, cpus }
    }

    /// Threads are pinned only if they take every core. Otherwise we cannot know which cores other
    /// processes on the host have chosen, and the kernel can.
    fn divide(&self, replicas: usize, threads_each: Option<usize>) -> Vec<Threads> {
        let share = |replica: usize| match threads_each {
            Some(threads) => replica * threads..(replica + 1) * threads,
            None => self.usable * replica / replicas..self.usable * (replica + 1) / replicas,
        };
        let pinned = share(replicas - 1).end == self.cpus.len() && replicas <= self.cpus.len();
        let threads = (0..replicas).map(share).map(|share| match pinned {
            true => Threads::Pinned(self.cpus[share].to_vec()),
            false => Threads::Unpinned(share.len().max(1)),
        });
        threads.collect()
    }
}

#[cfg(target_os = "linux")]
fn one_cpu_per_core() -> Vec<usize> {
    use rustix::thread::{CpuSet, sched_getaffinity};

    let allowed = sched_getaffinity(None).unwrap_or_default();
    let mut cores = std::collections::HashSet::new();
    let starts_a_core = |cpu: &usize| {
        let siblings =
            std::fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        siblings.ok().is_none_or(|siblings| cores.insert(siblings))
    };
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).filter(starts_a_core).collect()
}

#[cfg(not(target_os = "linux"))]
fn one_cpu_per_core() -> Vec<usize> {
    Vec::new()
}

#[cfg(test)]
mod tests {
    use Threads::{Pinned, Unpinned};

    use super::*;

    fn divide(usable: usize, replicas: usize, threads_each: Option<usize>) -> Vec<Threads> {
        Cores { cpus: vec![2, 4, 6], usable }.divide(replicas, threads_each)
    }

    #[test]
    fn replicas_that_take_every_core_are_pinned_to_their_own() {
        assert_eq!(divide(3, 2, None), [Pinned(vec![2]), Pinned(vec![4, 6])]);
        assert_eq!(divide(3, 1, Some(3)), [Pinned(vec![2, 4, 6])]);
    }

    #[test]
    fn each_gpu_gets_one_replica_and_workers_get_equal_shares() {
        let gpus = [3, 1, 4, 0].map(Device::Cuda);
        for (workers, replicas) in [(1, 1), (2, 1), (2, 2), (1, 4)] {
            assert!(place(&gpus, workers, replicas, None).unwrap().iter().map(|(gpu, _)| gpu).eq(&gpus));
        }
        for (workers, replicas) in [(3, 1), (8, 1), (1, 2), (2, 4)] {
            assert!(place(&gpus, workers, replicas, None).is_err());
        }
    }

    #[test]
    fn fewer_or_more_threads_than_cores_are_left_to_the_kernel() {
        assert_eq!(divide(2, 1, None), [Unpinned(2)]);
        assert_eq!(divide(3, 1, Some(1)), [Unpinned(1)]);
        assert_eq!(divide(3, 2, Some(2)), [Unpinned(2), Unpinned(2)]);
        assert_eq!(divide(3, 4, None), vec![Unpinned(1); 4]);
    }
}
