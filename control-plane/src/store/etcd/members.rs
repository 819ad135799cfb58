//! Talks to one member of an etcd cluster at a time, and moves on when a call fails.
//!
//! The client library can balance over members, but goes on sending calls to a dead one.

use std::error::Error as _;
use std::sync::Mutex;
use std::time::Duration;

use etcd_client::Client;
use tokio::time::timeout;
use tonic::{Code, Status};
use tracing::debug;

use super::EtcdConfig;
use crate::Error;

/// Short enough to renew a lease at another member before it runs out.
const TIMEOUT: Duration = Duration::from_secs(5);
/// etcd hangs up on clients that ping more often than every 5 s, or with no call open.
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Members {
    config: EtcdConfig,
    /// The last member that answered, and the connection to it if that has not failed since.
    current: Mutex<(usize, Option<Client>)>,
}

impl Members {
    pub fn new(config: EtcdConfig) -> Self {
        Self { config, current: Mutex::default() }
    }

    /// Tries the open connection, and then a new one to each member in turn. A new connection logs
    /// in afresh, which also replaces a token that has expired or that a restart has forgotten.
    ///
    /// `request` may thus take effect more than once.
    pub async fn call<T, F>(&self, request: impl Fn(Client) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let (first, mut open) = self.current.lock().expect("never poisoned").clone();
        let endpoints = &self.config.endpoints;
        let attempts = endpoints.len() + usize::from(open.is_some());
        let (mut failures, mut silent) = (vec![String::new(); endpoints.len()], None);
        for member in (0..endpoints.len()).cycle().skip(first).take(attempts) {
            if silent == Some(member) {
                continue;
            }
            let (endpoint, open) = (&endpoints[member], open.take());
            let attempt = async {
                let client = match open {
                    Some(client) => client,
                    None => self.connect(endpoint).await?,
                };
                let reply = request(client.clone()).await.map_err(|error| self.judge(&error));
                let answered = !matches!(reply, Err(Failure::Member(_)));
                *self.current.lock().expect("never poisoned") = (member, answered.then_some(client));
                reply
            };
            let cause = match timeout(TIMEOUT, attempt).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(Failure::Final(error))) => return Err(error),
                Ok(Err(Failure::Member(cause))) => cause,
                Err(_) => {
                    silent.get_or_insert(member);
                    *self.current.lock().expect("never poisoned") = ((member + 1) % endpoints.len(), None);
                    format!("no answer in {TIMEOUT:?}")
                }
            };
            debug!("etcd at {endpoint} failed: {cause}");
            failures[member] = format!("at {endpoint}: {cause}");
        }
        Err(Error::Unreachable(failures.join("; ")))
    }

    pub fn count(&self) -> usize {
        self.config.endpoints.len()
    }

    /// Over a new connection to that member alone.
    pub async fn call_one<T, F>(&self, member: usize, request: impl FnOnce(Client) -> F) -> Option<T>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let attempt = async { request(self.connect(&self.config.endpoints[member]).await.ok()?).await.ok() };
        timeout(TIMEOUT, attempt).await.ok()?
    }

    async fn connect(&self, endpoint: &str) -> Result<Client, Failure> {
        let options = (self.config.credentials().map_err(Failure::Final)?)
            .with_connect_timeout(TIMEOUT)
            .with_keep_alive(PING_INTERVAL, TIMEOUT)
            .with_keep_alive_while_idle(false)
            // Otherwise a watch on a member that is cut off from the rest stays open and silent.
            .with_require_leader(true);
        Client::connect([endpoint], Some(options)).await.map_err(|error| self.judge(&error))
    }

    fn judge(&self, error: &etcd_client::Error) -> Failure {
        use etcd_client::Error::{GRpcStatus, LeaseKeepAliveError};
        // TLS 1.3 refuses a client only after the handshake, and its reason is often lost.
        let hung_up = |status: &Status| status.source().is_some() && status.code() != Code::Unavailable;
        match error {
            LeaseKeepAliveError(_) => Failure::Final(Error::LeaseLost),
            GRpcStatus(status) if status.code() == Code::NotFound => Failure::Final(Error::LeaseLost),
            GRpcStatus(status) if self.config.tls.is_some() && hung_up(status) => {
                Failure::Member(format!("{} (is the client certificate missing or untrusted?)", cause(error)))
            }
            _ => Failure::Member(cause(error)),
        }
    }
}

enum Failure {
    /// Another member, or another connection, may do better.
    Member(String),
    Final(Error),
}

/// The innermost cause: a gRPC status prints its whole chain in debug form.
pub fn cause(error: &etcd_client::Error) -> String {
    let (message, source) = match error {
        etcd_client::Error::GRpcStatus(status) => (status.message().to_owned(), status.source()),
        etcd_client::Error::TransportError(error) => (error.to_string(), error.source()),
        _ => return error.to_string(),
    };
    std::iter::successors(source, |&error| error.source()).last().map_or(message, ToString::to_string)
}
