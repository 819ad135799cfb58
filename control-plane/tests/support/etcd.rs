//! A real etcd on free loopback ports, for as long as a test holds it.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

const START_LIMIT: Duration = Duration::from_secs(60);

pub struct Etcd {
    process: Child,
    address: SocketAddr,
    _data: TempDir,
}

impl Etcd {
    /// `None`, with a printed reason, if etcd is not installed. With `CI=true` that is a failure.
    pub fn start() -> Option<Self> {
        // Another test may take a port between our choosing it and etcd binding it.
        for _ in 0..3 {
            match Self::spawn() {
                Ok(mut etcd) => {
                    if etcd.becomes_healthy() {
                        return Some(etcd);
                    }
                }
                Err(error) => {
                    let reason = format!("cannot run `etcd` ({error}); install etcd-server to run this test");
                    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "{reason}");
                    // Not `eprintln!`, which the test harness hides when a test passes.
                    let _ = writeln!(io::stderr(), "SKIPPED: {reason}");
                    return None;
                }
            }
        }
        panic!("etcd exited at start-up three times");
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    fn spawn() -> io::Result<Self> {
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [address, peer] = listeners.map(|listener| listener.local_addr().unwrap());
        let data = TempDir::new().unwrap();
        let process = Command::new("etcd")
            .arg("--data-dir")
            .arg(data.path())
            .arg(format!("--listen-client-urls=http://{address}"))
            .arg(format!("--advertise-client-urls=http://{address}"))
            .arg(format!("--listen-peer-urls=http://{peer}"))
            .arg(format!("--initial-advertise-peer-urls=http://{peer}"))
            .arg(format!("--initial-cluster=default=http://{peer}"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { process, address, _data: data })
    }

    /// False if the process exits first.
    fn becomes_healthy(&mut self) -> bool {
        let started = Instant::now();
        while self.process.try_wait().unwrap().is_none() {
            if self.health().is_ok_and(|reply| reply.contains(r#""health":"true""#)) {
                return true;
            }
            assert!(started.elapsed() < START_LIMIT, "etcd was not healthy after {START_LIMIT:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
        false
    }

    fn health(&self) -> io::Result<String> {
        let mut stream = TcpStream::connect(self.address)?;
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
        stream.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        Ok(reply)
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
