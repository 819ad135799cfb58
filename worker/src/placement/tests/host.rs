//! A fake `/sys` and `/proc`.

use tempfile::TempDir;

use super::super::files::format_list;

pub struct Host(pub TempDir);

impl Host {
    /// Two sockets of four cores and 64 GiB.
    pub fn two_sockets() -> Self {
        Self::new(&[(4, 64), (4, 64)])
    }

    /// Takes each node's cores and available GiB, nearly all of it page cache. Of `n` cores in all,
    /// core `c` is CPUs `c` and `c + n`. Nodes `2k` and `2k + 1` are closer than the rest.
    pub fn new(nodes: &[(usize, u64)]) -> Self {
        let (host, cores) = (Self(TempDir::new().unwrap()), nodes.iter().map(|node| node.0).sum::<usize>());
        let system = |path: &str, text: String| host.write(&format!("sys/devices/system/{path}"), &text);
        system("cpu/online", format!("0-{}", 2 * cores - 1));
        for cpu in 0..2 * cores {
            let siblings = format!("{},{}", cpu % cores, cpu % cores + cores);
            system(&format!("cpu/cpu{cpu}/topology/thread_siblings_list"), siblings);
        }
        system("node/online", format!("0-{}", nodes.len() - 1));
        system(
            "node/has_memory",
            format_list(&Vec::from_iter((0..nodes.len()).filter(|&id| nodes[id].1 > 0))),
        );
        let mut first = 0;
        for (id, &(count, gib)) in nodes.iter().enumerate() {
            let cpus = (first..first + count).chain(cores + first..cores + first + count);
            system(&format!("node/node{id}/cpulist"), format_list(&Vec::from_iter(cpus)));
            first += count;
            let distances = (0..nodes.len()).map(|other| ["10", "12", "21"][(id ^ other).min(2)]);
            system(&format!("node/node{id}/distance"), Vec::from_iter(distances).join(" "));
            let fields = [("MemTotal", 32), ("MemFree", 1), ("Active(file)", 5), ("Inactive(file)", 10)];
            let lines = fields.map(|(name, parts)| format!("Node {id} {name}:  {} kB", (parts * gib) << 16));
            system(&format!("node/node{id}/meminfo"), lines.join("\n"));
        }
        let available = nodes.iter().map(|node| node.1).sum::<u64>() << 20;
        host.write("proc/meminfo", &format!("MemFree:  1000 kB\nMemAvailable:  {available} kB"));
        host.allow("0-255", "0-63")
    }

    /// As an affinity mask or a cpuset does.
    pub fn allow(self, cpus: &str, nodes: &str) -> Self {
        let status = format!("Name:\treprise\nCpus_allowed_list:\t{cpus}\nMems_allowed_list:\t{nodes}");
        self.write("proc/self/status", &status);
        self
    }

    /// Puts the process in `/pod/container`. The files are relative to the mount.
    pub fn cgroup_v2(self, files: &[(&str, &str)]) -> Self {
        let mounts = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
                      30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
        self.cgroup("0::/pod/container", mounts, files)
    }

    /// The same, with each hierarchy mounted from `top` down, beside an empty one of v2.
    pub fn cgroup_v1(self, top: &str, files: &[(&str, &str)]) -> Self {
        let mounts = format!(
            "37 36 0:33 {top} /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
             40 36 0:36 {top} /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n\
             46 36 0:42 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"
        );
        self.cgroup(
            "5:pids:/other\n4:memory:/pod/container\n2:cpu,cpuacct:/pod/container\n0::/",
            &mounts,
            files,
        )
    }

    fn cgroup(self, memberships: &str, mounts: &str, files: &[(&str, &str)]) -> Self {
        self.write("proc/self/cgroup", memberships);
        self.write("proc/self/mountinfo", mounts);
        files.iter().for_each(|(path, text)| self.write(&format!("sys/fs/cgroup/{path}"), text));
        self
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    }
}
