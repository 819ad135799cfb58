//! Hosts in network namespaces of their own, on a bridge in another.
//!
//! Namespaces and mounts have no names outside the test's threads, so they go with it however it ends.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::thread::scope;

use nix::sched::{CloneFlags, setns, unshare};

use crate::etcd::Etcd;
use crate::fleet::Fleet;
use crate::process::{Process, skip};

const ETCD: &str = "http://10.77.0.254:2379";

pub struct Network {
    hosts: Vec<File>,
}

pub fn run(line: &str) {
    let mut words = line.split_whitespace();
    assert!(Command::new(words.next().unwrap()).args(words).status().unwrap().success(), "{line}");
}

/// Runs `test` where the router and etcd are. It may mount what it likes.
pub fn isolated(hosts: usize, worker_flags: &str, test: impl FnOnce(&Network, Fleet) + Send) {
    on_a_thread(|| {
        let unshared = unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS);
        if unshared.is_err() || Command::new("ip").arg("-V").output().is_err() {
            return skip("this test needs root, and `ip` from iproute2");
        }
        run("mount --make-rprivate /");
        run("ip link set lo up");
        run("ip link add name hub up type bridge");
        run("ip address add 10.77.0.254/24 dev hub");
        let hub = own_namespace();
        let hub = format!("/proc/{}/fd/{}", std::process::id(), hub.as_raw_fd());
        let network =
            Network { hosts: (0..hosts).map(|host| on_a_thread(|| new_host(host, &hub))).collect() };
        for host in 0..hosts {
            run(&format!("ip link set port{host} up master hub"));
        }
        let Some(mut etcd) = Etcd::cluster(1, "http", &[format!("--listen-client-urls={ETCD}")]) else {
            return;
        };
        let secret = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&secret, format!("{:032x}", rand::random::<u128>())).unwrap();
        let flag = format!("--cluster-secret-file {}", secret.path().display());
        test(&network, Fleet::over(ETCD.into(), etcd.remove(0), &flag, &format!("{flag} {worker_flags}")));
    });
}

impl Network {
    /// The worker is named by its host's number.
    pub fn start_worker(&self, fleet: &mut Fleet, host: usize) {
        let (name, address) = (host.to_string(), address(host));
        let arguments =
            format!("{} --listen 0.0.0.0:7000 --advertise {address}:7000", fleet.worker_arguments(&name));
        let worker = on_a_thread(|| {
            setns(&self.hosts[host], CloneFlags::CLONE_NEWNET).unwrap();
            Process::start(&arguments)
        });
        fleet.enlist(&name, worker);
    }

    /// Packets are lost without a word to either side.
    pub fn cut_off(&self, host: usize) {
        run(&format!("ip link set port{host} nomaster"));
    }

    pub fn reconnect(&self, host: usize) {
        run(&format!("ip link set port{host} master hub"));
    }
}

fn new_host(host: usize, hub: &str) -> File {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    run(&format!("ip link add name wire type veth peer name port{host} netns {hub}"));
    run(&format!("ip address add {}/24 dev wire", address(host)));
    run("ip link set wire up");
    own_namespace()
}

fn address(host: usize) -> String {
    format!("10.77.0.{}", host + 1)
}

fn own_namespace() -> File {
    File::open("/proc/thread-self/ns/net").unwrap()
}

fn on_a_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    scope(|scope| scope.spawn(work).join().unwrap())
}
