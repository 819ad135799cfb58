//! The limits that control groups, v1 or v2, put on this process.

use std::path::{Path, PathBuf};

use super::files::{field, number, sum, text};

pub struct Limits {
    /// In whole CPUs, rounded down.
    pub cpus: Option<usize>,
    /// What may still be allocated.
    pub memory: Option<u64>,
}

impl Limits {
    pub fn read(root: &Path) -> Self {
        let groups = groups(root);
        Self {
            cpus: groups.iter().filter_map(|group| cpu_quota(group)).min(),
            memory: groups.iter().filter_map(|group| memory_left(group)).min(),
        }
    }
}

/// The folders of our groups, and of those above them as far as they are mounted.
fn groups(root: &Path) -> Vec<PathBuf> {
    let [memberships, mounts] =
        ["proc/self/cgroup", "proc/self/mountinfo"].map(|file| text(root.join(file)).unwrap_or_default());
    let pairs =
        memberships.lines().flat_map(|membership| mounts.lines().map(move |mount| (membership, mount)));
    let located = pairs.filter_map(|(membership, mount)| locate(membership, mount));
    located
        .flat_map(|(mount, group)| group.ancestors().map(move |group| root.join(mount).join(group)))
        .collect()
}

/// If `mount` shows the group: where it is mounted, without the first slash, and the path below that.
fn locate<'a>(membership: &'a str, mount: &'a str) -> Option<(&'a str, &'a Path)> {
    let (controllers, group) = membership.split_once(':')?.1.split_once(':')?;
    let (place, filesystem) = mount.split_once(" - ")?;
    let matches = match filesystem.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => controllers.is_empty(),
        ["cgroup", _, options] => {
            controllers.split(',').all(|ours| options.split(',').any(|its| its == ours))
        }
        _ => false,
    };
    let mut place = place.split(' ').skip(3);
    let (top, mount) = (place.next()?, place.next()?);
    matches.then_some((mount.trim_start_matches('/'), Path::new(group).strip_prefix(top).ok()?))
}

fn cpu_quota(group: &Path) -> Option<usize> {
    let (quota, period) = match text(group.join("cpu.max")) {
        Some(v2) => v2.trim().split_once(' ').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()))?,
        None => (number(group.join("cpu.cfs_quota_us"))?, number(group.join("cpu.cfs_period_us"))?),
    };
    Some(quota.checked_div(period)? as usize)
}

/// The kernel gives up page cache before it enforces a limit, so that does not count as used.
fn memory_left(group: &Path) -> Option<u64> {
    let read = |file: &str| number(group.join(file));
    let stat = text(group.join("memory.stat"))?;
    let (limit, used, reclaimable) = match read("memory.current") {
        Some(used) => {
            let limit = read("memory.max").into_iter().chain(read("memory.high")).min()?;
            (limit, used, sum(&stat, &["active_file", "inactive_file", "slab_reclaimable"]))
        }
        None => {
            // This one includes the limits of groups that a container cannot see.
            let limit = field(&stat, "hierarchical_memory_limit")?.parse().ok()?;
            (limit, read("memory.usage_in_bytes")?, sum(&stat, &["total_active_file", "total_inactive_file"]))
        }
    };
    Some(limit.saturating_sub(used.saturating_sub(reclaimable)))
}
