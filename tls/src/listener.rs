//! A listening socket whose handshakes run side by side, so that a slow one holds up nobody.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::Stream;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::transport::server::Connected;
use tracing::{debug, warn};

use crate::rotating::Rotating;
use crate::{ClusterTls, Error, pem};

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// Past this the oldest is given up, and not the newest, or idle sockets could lock everyone out.
const MAX_HANDSHAKES: usize = 4096;
/// For when the process has run out of files.
const PAUSE: Duration = Duration::from_secs(1);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(60);
/// The first byte that a TLS client sends.
const HANDSHAKE_RECORD: u8 = 22;

pub type Connection = Box<dyn Io>;

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {
    fn peer(&self) -> Peer {
        Peer(None)
    }
}

/// The certificates that the other end has proved to be its own.
#[derive(Clone)]
pub struct Peer(pub Option<Arc<[CertificateDer<'static>]>>);

impl Io for TcpStream {}

impl Io for TlsStream<TcpStream> {
    fn peer(&self) -> Peer {
        Peer(self.get_ref().1.peer_certificates().map(Arc::from))
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer()
    }
}

#[derive(Clone)]
enum Security {
    Https(Rotating<ServerConfig>),
    /// Clear connections are let in too, since Kubernetes' gRPC probes know no TLS. They have no [`Peer`].
    Cluster(ClusterTls),
}

pub struct Listener {
    socket: TcpListener,
    security: Option<Security>,
    handshakes: JoinSet<(io::Result<Connection>, SocketAddr)>,
    oldest_first: VecDeque<AbortHandle>,
    complained_at: Option<Instant>,
}

impl From<TcpListener> for Listener {
    fn from(socket: TcpListener) -> Self {
        Self {
            socket,
            security: None,
            handshakes: JoinSet::new(),
            oldest_first: VecDeque::new(),
            complained_at: None,
        }
    }
}

impl Listener {
    pub fn https(socket: TcpListener, certificate: PathBuf, key: PathBuf) -> Result<Self, Error> {
        let config = Rotating::follow(vec![certificate, key], |texts| {
            pem::server_config(&texts[0], &texts[1], WebPkiClientVerifier::no_client_auth(), "http/1.1")
        })?;
        Ok(Self { security: Some(Security::Https(config)), ..socket.into() })
    }

    /// Its service must still [check each caller](ClusterTls::check_caller).
    pub fn cluster(socket: TcpListener, tls: Option<ClusterTls>) -> Self {
        Self { security: tls.map(Security::Cluster), ..socket.into() }
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("{}://{}", if self.security.is_some() { "https" } else { "http" }, self.local_addr()?))
    }

    /// Dropping the future loses nothing.
    pub async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            let accepted = tokio::select! {
                Some(done) = self.handshakes.join_next() => {
                    match done {
                        Ok((Ok(connection), from)) => return (connection, from),
                        Ok((Err(error), from)) => self.complain(&error, from),
                        Err(_given_up) => {}
                    }
                    continue;
                }
                accepted = self.socket.accept() => accepted,
            };
            match accepted {
                Ok((socket, from)) => {
                    // Fails only on a connection that has already closed.
                    _ = socket.set_nodelay(true);
                    let Some(security) = self.security.clone() else { return (Box::new(socket), from) };
                    self.start_handshake(security, socket, from);
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(PAUSE).await;
                }
            }
        }
    }

    pub fn incoming(&mut self) -> impl Stream<Item = io::Result<Connection>> {
        futures::stream::unfold(self, |listener| async { Some((Ok(listener.accept().await.0), listener)) })
    }

    fn start_handshake(&mut self, security: Security, socket: TcpStream, from: SocketAddr) {
        self.oldest_first.retain(|handshake| !handshake.is_finished());
        if self.oldest_first.len() >= MAX_HANDSHAKES {
            self.oldest_first.pop_front().inspect(|oldest| oldest.abort());
        }
        self.oldest_first.push_back(self.handshakes.spawn(async move {
            let outcome = timeout(HANDSHAKE_LIMIT, security.handshake(socket)).await;
            (outcome.unwrap_or_else(|late| Err(late.into())), from)
        }));
    }

    /// A client whose certificate is refused sees only a closed connection, so the cause is told here.
    fn complain(&mut self, error: &io::Error, from: SocketAddr) {
        let is_due = self.complained_at.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL);
        if is_due && error.kind() == io::ErrorKind::InvalidData {
            self.complained_at = Some(Instant::now());
            warn!(%from, %error, "a TLS handshake failed");
        } else {
            debug!(%from, %error, "a TLS handshake failed");
        }
    }
}

impl Security {
    async fn handshake(self, socket: TcpStream) -> io::Result<Connection> {
        let config = match self {
            Self::Https(config) => config.current(),
            Self::Cluster(tls) => {
                let mut first = [0];
                socket.peek(&mut first).await?;
                if first != [HANDSHAKE_RECORD] {
                    return Ok(Box::new(socket));
                }
                tls.current().server.clone()
            }
        };
        Ok(Box::new(TlsAcceptor::from(config).accept(socket).await?))
    }
}
