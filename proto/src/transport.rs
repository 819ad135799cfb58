//! Both ends of a connection, configured in one place so that their limits and pings agree.

use std::time::Duration;

use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::transport::{Endpoint, Error, Server};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::worker_client::WorkerClient;
use crate::worker_server::{Worker, WorkerServer};

/// Holds the largest tokenizers and prompts of millions of tokens; gRPC's default of 4 MiB does not.
const MAX_MESSAGE_BYTES: usize = 128 << 20;
/// Each stream has its own limit. A shared one would let slow clients silence the advertisements.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(20);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Transport = BoxCloneSyncService<Request<Body>, Response<Body>, tonic::Status>;

/// A handle on one worker, across the network or in this process. Clones share the connection.
pub type Client = WorkerClient<Transport>;

/// A client for the worker at `address` (`HOST:PORT`). It connects on first use and after any break.
pub fn connect(address: &str) -> Result<Client, Error> {
    let channel = Endpoint::from_shared(format!("http://{address}"))?
        .tcp_nodelay(true)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .keep_alive_while_idle(true)
        .connect_lazy();
    Ok(client(Transport::new(channel.map_err(status))))
}

/// A client that calls `worker` with no socket in between.
pub fn connect_in_process(worker: impl Worker) -> Client {
    client(Transport::new(ServiceExt::<Request<Body>>::map_err(service(worker), status)))
}

/// The listening end, to which [`service`] is added.
pub fn server() -> Server {
    Server::builder()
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
