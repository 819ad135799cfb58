//! TLS for clients, and how the processes of a cluster know one another.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use reprise_tls::{ClusterTls, Credentials, Listener};
use tokio::net::TcpListener;

/// It has no flag, since any user of the host can read a command line.
const SECRET_VARIABLE: &str = "REPRISE_CLUSTER_SECRET";

#[derive(Args)]
pub struct HttpsFlags {
    /// Serve HTTPS with this chain of certificates, in PEM form; it is read again when it changes
    #[arg(long, env = "REPRISE_TLS_CERT_FILE", value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// That certificate's private key, in PEM form
    #[arg(long, env = "REPRISE_TLS_KEY_FILE", value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
}

impl HttpsFlags {
    pub fn secure(&self, socket: TcpListener) -> Result<Listener> {
        Ok(match self.tls_cert_file.clone().zip(self.tls_key_file.clone()) {
            Some((certificate, key)) => Listener::https(socket, certificate, key)?,
            None => socket.into(),
        })
    }
}

#[derive(Args)]
pub struct TrustFlags {
    /// The authority that signed the server's certificate, in PEM form [default: those of the system]
    #[arg(long, env = "REPRISE_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl TrustFlags {
    /// In DER form.
    pub fn authorities(&self) -> Result<Option<Vec<Vec<u8>>>> {
        let authorities = self.ca_file.as_deref().map(reprise_tls::read_authorities).transpose()?;
        Ok(authorities.map(|all| all.iter().map(|one| one.to_vec()).collect()))
    }
}

#[derive(Args)]
pub struct ClusterFlags {
    /// Secrets that routers and workers share, one a line, or else one in REPRISE_CLUSTER_SECRET; beyond
    /// loopback, this or a certificate is needed
    #[arg(long, env = "REPRISE_CLUSTER_SECRET_FILE", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// In place of a secret, the authorities that sign routers' and workers' certificates, in PEM form
    #[arg(long, env = "REPRISE_CLUSTER_CA_FILE", value_name = "FILE", requires_all = ["cluster_cert_file", "cluster_key_file"])]
    cluster_ca_file: Option<PathBuf>,
    /// This process's certificate, in PEM form
    #[arg(long, env = "REPRISE_CLUSTER_CERT_FILE", value_name = "FILE", requires = "cluster_ca_file")]
    cluster_cert_file: Option<PathBuf>,
    /// That certificate's private key, in PEM form
    #[arg(long, env = "REPRISE_CLUSTER_KEY_FILE", value_name = "FILE", requires = "cluster_ca_file")]
    cluster_key_file: Option<PathBuf>,
    /// The name that workers' certificates are made out to [default: each one's advertised host]
    #[arg(long, env = "REPRISE_CLUSTER_SERVER_NAME", value_name = "NAME", requires = "cluster_ca_file")]
    cluster_server_name: Option<String>,
}

impl ClusterFlags {
    pub fn tls(self) -> Result<Option<ClusterTls>> {
        let given = || std::env::var(SECRET_VARIABLE).ok().filter(|secret| !secret.is_empty());
        let secret = self.cluster_secret_file.map(Credentials::SecretFile);
        let secret = secret.or_else(|| given().map(Credentials::Secret));
        let files = self.cluster_ca_file.zip(self.cluster_cert_file.zip(self.cluster_key_file));
        ensure!(secret.is_none() || files.is_none(), "give a cluster secret or --cluster-ca-file, not both");
        let name = self.cluster_server_name;
        let certificates = files.map(|(authority, (certificate, key))| Credentials::Certificates {
            authority,
            certificate,
            key,
            name,
        });
        Ok(secret.or(certificates).map(ClusterTls::new).transpose()?)
    }
}
