//! A real etcd on free loopback ports, for as long as a test holds it.

#![allow(dead_code, reason = "each suite that includes this file uses a part of it")]

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const START_LIMIT: Duration = Duration::from_secs(60);

pub struct Etcd {
    process: Child,
    command: Command,
    url: String,
    /// Answers in plain HTTP whatever the client port demands.
    health: SocketAddr,
    _data: TempDir,
}

impl Etcd {
    /// `None`, with a printed reason, if etcd is not installed. With `CI=true` that is a failure.
    pub fn start() -> Option<Self> {
        Self::cluster(1, "http", &[])?.pop()
    }

    /// Each member is given `flags`.
    pub fn cluster(members: usize, scheme: &str, flags: &[String]) -> Option<Vec<Self>> {
        // Another test may take a port between our choosing it and etcd binding it.
        for _ in 0..3 {
            match Self::spawn(members, scheme, flags) {
                Ok(mut members) => {
                    if members.iter_mut().all(Self::becomes_healthy) {
                        return Some(members);
                    }
                }
                Err(error) => {
                    let reason = format!("cannot run `etcd` ({error}); install etcd-server to run this test");
                    reprise_testing::skip(&reason);
                    return None;
                }
            }
        }
        panic!("etcd exited at start-up three times");
    }

    pub fn url(&self) -> String {
        self.url.clone()
    }

    pub fn is_healthy(&self) -> bool {
        self.health().is_ok_and(|reply| reply.contains(r#""health":"true""#))
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// On the same ports and data.
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().unwrap();
        assert!(self.becomes_healthy(), "etcd exited when restarted");
    }

    fn spawn(members: usize, scheme: &str, flags: &[String]) -> io::Result<Vec<Self>> {
        let listeners: Vec<_> =
            (0..members).map(|_| [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap())).collect();
        let addresses: Vec<_> =
            listeners.into_iter().map(|ports| ports.map(|port| port.local_addr().unwrap())).collect();
        let peers: Vec<_> = addresses.iter().map(|[_, peer, _]| format!("{peer}=http://{peer}")).collect();
        let member = |[client, peer, health]: [SocketAddr; 3]| {
            let (url, data, mut command) =
                (format!("{scheme}://{client}"), TempDir::new().unwrap(), Command::new("etcd"));
            command
                .arg("--data-dir")
                .arg(data.path())
                .arg(format!("--name={peer}"))
                .arg(format!("--listen-client-urls={url}"))
                .arg(format!("--advertise-client-urls={url}"))
                .arg(format!("--listen-peer-urls=http://{peer}"))
                .arg(format!("--initial-advertise-peer-urls=http://{peer}"))
                .arg(format!("--initial-cluster={}", peers.join(",")))
                .arg(format!("--listen-metrics-urls=http://{health}"))
                .args(flags)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            Ok(Self { process: command.spawn()?, command, url, health, _data: data })
        };
        addresses.iter().copied().map(member).collect()
    }

    /// False if the process exits first.
    fn becomes_healthy(&mut self) -> bool {
        let started = Instant::now();
        while self.process.try_wait().unwrap().is_none() {
            if self.is_healthy() {
                return true;
            }
            assert!(started.elapsed() < START_LIMIT, "etcd was not healthy after {START_LIMIT:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
        false
    }

    fn health(&self) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.health)?;
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        stream.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        Ok(reply)
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}
