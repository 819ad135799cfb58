//! Both ends of a connection, configured in one place so that their limits and pings agree.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reprise_tls::{ClusterTls, Trust};
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::transport::{Channel, Endpoint, Error, Server};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

use crate::worker_client::WorkerClient;
use crate::worker_server::{Worker, WorkerServer};

/// Holds the largest tokenizers and prompts of millions of tokens; gRPC's default of 4 MiB does not.
const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// Each stream has its own limit. A shared one would let slow clients silence the advertisements.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// So that a long prompt goes in one write, and not in dozens of 16 KiB.
const FRAME_BYTES: u32 = 1 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Transport = BoxCloneSyncService<Request<Body>, Response<Body>, tonic::Status>;

/// A handle on one worker, across the network or in this process. Clones share the connection.
pub type Client = WorkerClient<Transport>;

/// A client for the worker at `address` (`HOST:PORT`). It connects on first use, after any break, and when
/// `tls` has rotated. Calls under way then finish on the connection that they have.
pub fn connect(address: &str, tls: Option<&ClusterTls>) -> Result<Client, BoxError> {
    let Some(tls) = tls.cloned() else {
        return match is_loopback(address) {
            true => Ok(client(Transport::new(channel(address, None)?.map_err(status)))),
            false => Err("an address beyond loopback needs a cluster secret or a certificate".into()),
        };
    };
    let (address, trust) = (address.to_owned(), tls.current());
    let latest = Arc::new(Mutex::new((channel(&address, Some(&trust))?, trust)));
    Ok(client(Transport::new(service_fn(move |request| {
        let (mut latest, trust) = (latest.lock().expect("no holder of the lock panics"), tls.current());
        if !Arc::ptr_eq(&latest.1, &trust)
            && let Ok(channel) = channel(&address, Some(&trust))
        {
            *latest = (channel, trust);
        }
        latest.0.clone().map_err(status).oneshot(request)
    }))))
}

/// Whether `address` (`HOST:PORT`) can only mean this machine.
pub fn is_loopback(address: &str) -> bool {
    let is_localhost = |(host, port): (&str, &str)| host == "localhost" && port.parse::<u16>().is_ok();
    address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
        || address.rsplit_once(':').is_some_and(is_localhost)
}

fn channel(address: &str, trust: Option<&Trust>) -> Result<Channel, Error> {
    let endpoint = match trust {
        Some(trust) => Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(trust.client.clone().timeout(CONNECT_TIMEOUT))?,
        None => Endpoint::from_shared(format!("http://{address}"))?,
    };
    Ok(endpoint
        .tcp_nodelay(true)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .connect_lazy())
}

/// A client that calls `worker` with no socket in between.
pub fn connect_in_process(worker: impl Worker) -> Client {
    client(Transport::new(ServiceExt::<Request<Body>>::map_err(service(worker), status)))
}

/// The listening end, to which [`service`] is added.
pub fn server() -> Server {
    Server::builder()
        .max_frame_size(FRAME_BYTES)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
}

pub fn service<W: Worker>(worker: W) -> WorkerServer<W> {
    WorkerServer::new(worker).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

fn client(transport: Transport) -> Client {
    WorkerClient::new(transport).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

fn status(error: impl Into<BoxError>) -> tonic::Status {
    tonic::Status::from_error(error.into())
}
