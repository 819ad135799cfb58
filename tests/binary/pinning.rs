//! A worker of the chart pins its threads only where kubelet has given it CPUs of its own.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::process::{LLAMA, Process, command, skip};

/// How the log places a replica with one reserved CPU, in a process that may use `cpus`.
fn placement(cpus: &[usize]) -> String {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu).unwrap());
    // The child inherits it from this thread.
    sched_setaffinity(Pid::from_raw(0), &set).unwrap();
    let mut serve = command(&format!("serve --port 0 --model {LLAMA} --device cpu"));
    Process::spawn(serve.env("REPRISE_RESERVED_CPUS", "1")).await_log("cpu:").unwrap()
}

#[test]
fn reserved_cpus_are_pinned_only_if_the_process_has_no_others() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus = Vec::from_iter((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()));
    let [first, second, ..] = cpus[..] else { return skip("this test needs two CPUs") };
    let (own, shared) = (placement(&[second]), placement(&[first, second]));
    assert!(own.contains(&format!("pinned to CPUs [{second}]")), "{own}");
    assert!(shared.contains("unpinned"), "{shared}");
}
