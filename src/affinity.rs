//! Confines the process to some CPUs. Replicas then divide those among themselves.

use std::ops::RangeInclusive;

use anyhow::Result;

/// Threads inherit it, so it must come before any is started.
#[cfg(target_os = "linux")]
pub fn confine(cpus: &RangeInclusive<usize>) -> Result<()> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| cpus.contains(&cpu) && allowed.is_set(cpu))
        .for_each(|cpu| chosen.set(cpu));
    anyhow::ensure!(
        chosen.count() > 0,
        "this process may use no CPU from {} to {}",
        cpus.start(),
        cpus.end()
    );
    Ok(sched_setaffinity(None, &chosen)?)
}

/// Whether the process may run on no more than `count` CPUs. A quota alone leaves it all of the host's.
#[cfg(target_os = "linux")]
pub fn is_confined_to(count: usize) -> bool {
    rustix::thread::sched_getaffinity(None).is_ok_and(|allowed| allowed.count() as usize <= count)
}

#[cfg(not(target_os = "linux"))]
pub fn is_confined_to(_: usize) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
pub fn confine(_: &RangeInclusive<usize>) -> Result<()> {
    anyhow::bail!("it needs Linux")
}
