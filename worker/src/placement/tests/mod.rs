mod host;

use super::*;
use host::Host;

const GIB: u64 = 1 << 30;
const DEFAULT: Request = Request {
    workers: 1,
    replicas: None,
    threads: None,
    owns_cpus: false,
    weight_bytes: 8 * GIB,
    cache_bytes: None,
    host_bytes: 0,
};
const ON_EACH_SOCKET: [&str; 2] = [
    "4 unpinned threads within CPUs 0-3,8-11, memory on node 0",
    "4 unpinned threads within CPUs 4-7,12-15, memory on node 1",
];
const OVER_BOTH_SOCKETS: [&str; 1] = ["8 unpinned threads, memory interleaved over nodes 0-1"];

impl Host {
    fn topology(&self) -> Topology {
        Topology::read(self.0.path()).unwrap()
    }

    fn place(&self, request: Request) -> Result<Vec<Placement>, Error> {
        plan::on_cpu(&self.topology(), Device::Reference, &request)
    }

    /// As it is logged.
    fn plan(&self, request: Request) -> Vec<String> {
        self.place(request)
            .unwrap()
            .iter()
            .map(|replica| replica.to_string().replace("reference, ", ""))
            .collect()
    }

    fn threads(&self, request: Request) -> Vec<usize> {
        self.place(request).unwrap().iter().map(|replica| replica.threads.count()).collect()
    }
}

fn weighing(gib: u64) -> Request {
    Request { weight_bytes: gib * GIB, ..DEFAULT }
}

#[test]
fn each_node_gets_a_replica_with_a_thread_for_each_core() {
    let host = Host::two_sockets();
    assert_eq!(host.plan(DEFAULT), ON_EACH_SOCKET);
    assert_eq!(host.plan(Request { workers: 2, ..DEFAULT }), ON_EACH_SOCKET);
    assert_eq!(Host::new(&[(4, 64)]).plan(DEFAULT), ["4 unpinned threads"]);
}

#[test]
fn a_kernel_without_numa_is_one_node() {
    let host = Host::two_sockets().allow("0-2", "0");
    std::fs::remove_dir_all(host.0.path().join("sys/devices/system/node")).unwrap();
    assert_eq!(host.plan(weighing(100)), ["3 unpinned threads"]);
}

#[test]
fn threads_are_pinned_only_to_cores_that_were_set_aside_and_that_they_fill() {
    let (host, owner) =
        (Host::two_sockets().allow("2-5,10-13", "0-1"), Request { owns_cpus: true, ..DEFAULT });
    assert_eq!(
        host.plan(owner),
        [
            "threads pinned to CPUs [2, 3], memory on node 0",
            "threads pinned to CPUs [4, 5], memory on node 1"
        ]
    );
    let shared = host.place(Request { replicas: Some(4), ..owner }).unwrap();
    assert!(
        shared.into_iter().map(|replica| replica.threads).eq((2..6).map(|cpu| Threads::Pinned(vec![cpu])))
    );
    for request in [DEFAULT, Request { threads: Some(1), ..owner }, Request { replicas: Some(6), ..owner }] {
        assert!(host.plan(request).iter().all(|replica| replica.contains("unpinned")));
    }
}

#[test]
fn counts_that_were_asked_for_are_spread_over_the_nodes() {
    let host = Host::two_sockets();
    assert_eq!(host.plan(Request { replicas: Some(1), ..DEFAULT }), OVER_BOTH_SOCKETS);
    assert_eq!(host.plan(Request { threads: Some(8), ..DEFAULT }), OVER_BOTH_SOCKETS);
    assert_eq!(host.threads(Request { threads: Some(3), ..DEFAULT }), [3, 3]);
    assert_eq!(host.threads(Request { workers: 3, ..DEFAULT }), [2, 2, 4]);
    assert_eq!(host.threads(Request { workers: 2, replicas: Some(5), ..DEFAULT }), [1; 10]);
}

#[test]
fn a_model_too_large_for_a_node_is_interleaved_over_as_few_as_will_hold_it() {
    let host = Host::two_sockets();
    assert_eq!(host.plan(weighing(40)), ON_EACH_SOCKET);
    // The second would fit, but leave next to no cache.
    for request in [weighing(100), weighing(58), Request { cache_bytes: Some(112 * GIB), ..DEFAULT }] {
        assert_eq!(host.plan(request), OVER_BOTH_SOCKETS);
    }
    assert_eq!(
        Host::new(&[(2, 32); 4]).plan(weighing(40)),
        [
            "4 unpinned threads within CPUs 0-3,8-11, memory interleaved over nodes 0-1",
            "4 unpinned threads within CPUs 4-7,12-15, memory interleaved over nodes 2-3"
        ]
    );
}

#[test]
fn what_no_nodes_can_hold_is_refused_with_the_figures() {
    let refusal = |request| Host::two_sockets().place(request).err().unwrap().to_string();
    for request in [weighing(160), Request { replicas: Some(2), ..weighing(80) }] {
        let refusal = refusal(request);
        assert!(refusal.starts_with("170.") && refusal.contains("only 128.0 GiB"), "{refusal}");
    }
}

#[test]
fn a_cache_is_sized_by_its_node_or_its_part_of_the_whole_if_that_is_less() {
    let budgets =
        Host::new(&[(4, 64), (4, 32)]).place(DEFAULT).unwrap().into_iter().map(|replica| replica.budget);
    assert!(budgets.eq([48, 32].map(|gib| Budget::divide(gib * GIB, 1, 8 * GIB, None).ok())));
}

#[test]
fn cores_without_memory_of_their_own_join_the_nearest_node() {
    assert_eq!(Host::new(&[(2, 64), (2, 0), (2, 0), (2, 64)]).plan(DEFAULT), {
        ON_EACH_SOCKET.map(|replica| replica.replace("node 1", "node 3"))
    });
    let confined = Host::two_sockets().allow("0-15", "1");
    assert_eq!(confined.plan(DEFAULT), ["8 unpinned threads"]);
    assert!(confined.place(weighing(100)).is_err());
}

#[test]
fn memory_without_cores_is_used_only_if_nothing_else_will_do() {
    let expanded = Host::new(&[(4, 64), (4, 64), (0, 256)]);
    assert_eq!(expanded.plan(DEFAULT), ON_EACH_SOCKET);
    assert_eq!(expanded.plan(weighing(100)), OVER_BOTH_SOCKETS);
    assert_eq!(expanded.plan(weighing(200)), ["8 unpinned threads, memory interleaved over nodes 0-2"]);
    let masked = Host::two_sockets().allow("4-5,12,15", "0-1");
    assert_eq!(masked.plan(DEFAULT), ["3 unpinned threads, memory on node 1"]);
}

#[test]
fn threads_keep_to_the_tightest_quota_rounded_down() {
    for (pod, container, threads) in [
        (None, None, &[4, 4][..]),
        (None, Some(550_000), &[3, 2]),
        (Some(200_000), Some(400_000), &[1, 1]),
        (Some(150_000), None, &[1]),
        (None, Some(20_000), &[1]),
        (None, Some(6_400_000), &[4, 4]),
    ] {
        let [pod_v2, container_v2] = [pod, container]
            .map(|quota| quota.map_or("max 100000".into(), |quota| format!("{quota} 100000")));
        let [pod_v1, container_v1] = [pod, container].map(|quota| quota.unwrap_or(-1).to_string());
        let v2 = [("pod/cpu.max", &*pod_v2), ("pod/container/cpu.max", &container_v2)];
        let v1 = [
            ("cpu,cpuacct/pod/cpu.cfs_quota_us", &*pod_v1),
            ("cpu,cpuacct/pod/cpu.cfs_period_us", "100000"),
            ("cpu,cpuacct/pod/container/cpu.cfs_quota_us", &container_v1),
            ("cpu,cpuacct/pod/container/cpu.cfs_period_us", "100000"),
        ];
        assert_eq!(Host::two_sockets().cgroup_v2(&v2).threads(DEFAULT), threads);
        assert_eq!(Host::two_sockets().cgroup_v1("/", &v1).threads(DEFAULT), threads);
    }
}

#[test]
fn a_memory_limit_counts_what_is_in_use_but_not_the_page_cache() {
    let [limit, used, cached] = [16, 15, 7].map(|gib| (gib * GIB).to_string());
    let v2 = Host::two_sockets().cgroup_v2(&[
        ("pod/memory.max", &limit),
        ("pod/memory.current", &used),
        ("pod/memory.stat", &format!("anon 1\nfile {used}\ninactive_file {cached}\nactive_file {cached}")),
        ("pod/container/memory.max", "max"),
        ("pod/container/memory.current", "0"),
        ("pod/container/memory.stat", "anon 0"),
    ]);
    let stat = format!(
        "active_file 1\nhierarchical_memory_limit {limit}\ntotal_inactive_file {cached}\ntotal_active_file {cached}"
    );
    let files = [("memory/memory.usage_in_bytes", &*used), ("memory/memory.stat", &stat)];
    for host in [v2, Host::two_sockets().cgroup_v1("/pod/container", &files)] {
        assert_eq!(host.topology().memory, 15 * GIB);
        assert_eq!(host.plan(weighing(4)), ON_EACH_SOCKET);
        assert_eq!(host.plan(weighing(8)), OVER_BOTH_SOCKETS);
        assert!(host.place(weighing(15)).err().unwrap().to_string().contains("only 15.0 GiB"));
    }
}

#[test]
fn each_gpu_gets_one_replica_whose_thread_stays_on_its_node() {
    let host = Host::two_sockets();
    host.write("sys/bus/pci/devices/0000:9b:00.0/numa_node", "1");
    host.write("sys/bus/pci/devices/0000:1a:00.0/numa_node", "-1");
    let gpus = [(3, "0000:9b:00.0"), (1, "0000:1a:00.0")]
        .map(|(index, address)| (Device::Cuda(index), device_node(host.0.path(), address)));
    let place =
        |workers, replicas| plan::on_gpus(&host.topology(), &gpus, &Request { workers, replicas, ..DEFAULT });
    for (workers, replicas) in [(1, None), (2, None), (2, Some(1)), (1, Some(2))] {
        let plan: Vec<_> = place(workers, replicas).unwrap().iter().map(Placement::to_string).collect();
        assert_eq!(plan, ["cuda:3, 1 unpinned threads within CPUs 4-7,12-15", "cuda:1, 1 unpinned threads"]);
    }
    for (workers, replicas) in [(3, None), (1, Some(1)), (2, Some(2))] {
        assert!(place(workers, replicas).is_err());
    }
}
