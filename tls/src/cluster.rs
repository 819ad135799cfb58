//! Mutual TLS from router to worker, and from worker to worker.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use tonic::{Request, Status};

use crate::listener::Peer;
use crate::rotating::Rotating;
use crate::{Cause, Error, pem, secret};

pub enum Credentials {
    Secret(String),
    SecretFile(PathBuf),
    /// PEM files. Workers' certificates must be made out to `name`, or without one to their advertised hosts.
    Certificates {
        authority: PathBuf,
        certificate: PathBuf,
        key: PathBuf,
        name: Option<String>,
    },
}

/// Clones follow the same files.
#[derive(Clone)]
pub struct ClusterTls(Rotating<Trust>);

/// Who we are and whom we trust, until the next rotation.
pub struct Trust {
    pub client: ClientTlsConfig,
    pub(crate) server: Arc<ServerConfig>,
    callers: Arc<dyn ClientCertVerifier>,
}

impl ClusterTls {
    pub fn new(credentials: Credentials) -> Result<Self, Error> {
        let from_secrets = |text: &str| Trust::new(&secret::credentials(text)?, Some(secret::NAME));
        Ok(Self(match credentials {
            Credentials::Secret(text) => {
                Rotating::fixed(from_secrets(&text).map_err(|cause| Error {
                    subject: "the cluster secret".into(),
                    cause: cause.to_string(),
                })?)
            }
            Credentials::SecretFile(path) => {
                Rotating::follow(vec![path], move |texts| from_secrets(&texts[0]))?
            }
            Credentials::Certificates { authority, certificate, key, name } => {
                Rotating::follow(vec![authority, certificate, key], move |pem| {
                    Trust::new(pem, name.as_deref())
                })?
            }
        }))
    }

    pub fn current(&self) -> Arc<Trust> {
        self.0.current()
    }

    /// For each call, since a connection may outlast the trust under which it was made.
    pub fn check_caller(&self, call: &Request<()>) -> Result<(), Status> {
        let Some(Peer(Some(chain))) = call.extensions().get() else {
            return Err(Status::unauthenticated(
                "it needs the cluster's secret or a certificate, and got neither",
            ));
        };
        let checked = self.current().check(chain);
        checked.map_err(|cause| Status::unauthenticated(format!("it no longer trusts the caller: {cause}")))
    }
}

impl Trust {
    /// `pem` holds the authorities, our certificate and our key.
    fn new(pem: &[String], name: Option<&str>) -> Result<Self, Cause> {
        let [authorities, certificate, key] = pem else { unreachable!("there are three files") };
        let mut roots = RootCertStore::empty();
        for authority in pem::certificates(authorities, "the authority's file")? {
            roots.add(authority)?;
        }
        let callers = WebPkiClientVerifier::builder_with_provider(roots.into(), pem::provider()).build()?;
        let server = Arc::new(pem::server_config(certificate, key, callers.clone(), "h2")?);
        let client = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authorities))
            .identity(Identity::from_pem(certificate, key));
        let client = name.into_iter().fold(client, ClientTlsConfig::domain_name);
        let trust = Self { client, server, callers };
        let own = trust.check(&pem::certificates(certificate, "the certificate's file")?);
        own.map_err(|cause| format!("workers would refuse the certificate as a client's: {cause}"))?;
        Ok(trust)
    }

    /// `chain` is not empty.
    fn check(&self, chain: &[CertificateDer<'_>]) -> Result<(), rustls::Error> {
        self.callers.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).map(drop)
    }
}
